# One pool on an Auto Scaling group, rolled a quarter at a time and repaired when a node stays down.
apiVersion: cyclops.atlassian.com/v1alpha1
kind: MachinePoolSet
metadata:
  name: main
  namespace: kube-system
spec:
  etcdClusterRef: { name: store }
  rkeConfig:
    machinePools:
      - name: workers
        machineConfigRef: { kind: AutoScalingGroup, name: workers }
        workerRole: true
        quantity: 12
        labels: { example.com/tier: general }
        taints:
          - { key: example.com/general, effect: PreferNoSchedule }
        drainBeforeDelete: true
        rollingUpdate: { maxSurge: 25%, maxUnavailable: 0 }
        unhealthyNodeTimeout: 10m
        nodeStartupTimeout: 15m
        maxUnhealthy: 40%
    upgradeStrategy:
      workerConcurrency: "3"
      workerDrainOptions: { enabled: true, deleteEmptyDirData: true, gracePeriod: -1 }
    etcd:
      snapshotScheduleCron: 0 */4 * * *
      snapshotRetention: 12
      s3: { bucket: snapshots, region: us-east-1, cloudCredentialName: snapshot-writer }
