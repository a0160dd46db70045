# Three members on three nodes, each with a volume, and mutual TLS throughout.
apiVersion: etcd.database.coreos.com/v1beta2
kind: EtcdCluster
metadata:
  name: store
  namespace: default
spec:
  size: 3
  version: "3.4.16"
  pod:
    antiAffinity: true
    ClusterDomain: .cluster.local
    DNSTimeoutInSecond: 120
    etcdEnv:
      - { name: ETCD_AUTO_COMPACTION_RETENTION, value: 1h }
    resources:
      requests: { cpu: 500m, memory: 1Gi }
    persistentVolumeClaimSpec:
      accessModes: [ReadWriteOnce]
      resources:
        requests: { storage: 8Gi }
  TLS:
    static:
      operatorSecret: store-client
      member:
        peerSecret: store-peer
        serverSecret: store-server
