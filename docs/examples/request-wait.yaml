# Waits up to 12 hours on each node for pods that have the annotation
# cyclops.atlassian.com/do-not-disrupt: "true", unless they are exempt below.
apiVersion: atlassian.com/v1
kind: CycleNodeRequest
metadata:
  name: after-the-jobs
  namespace: kube-system
spec:
  nodeGroupName: workers
  selector:
    matchLabels:
      node-group: workers
  cycleSettings:
    method: Wait
    concurrency: 6
    cyclingTimeout: 12h
    ignoreNamespaces: [sandbox]
    ignorePodsLabels:
      tier: [preview, test]
