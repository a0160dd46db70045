# Replaces two nodes, one after the other, and passes over one that has gone already.
apiVersion: atlassian.com/v1
kind: CycleNodeRequest
metadata:
  name: two-nodes
  namespace: kube-system
spec:
  nodeGroupName: workers
  selector:
    matchLabels:
      node-group: workers
  nodeNames: [workers-2, workers-1]
  validationOptions:
    skipMissingNamedNodes: true
  cycleSettings:
    method: Drain
    concurrency: 1
