# Replaces every node of the group, three at a time.
apiVersion: atlassian.com/v1
kind: CycleNodeRequest
metadata:
  name: new-image
  namespace: kube-system
spec:
  nodeGroupName: workers
  selector:
    matchLabels:
      node-group: workers
  cycleSettings:
    method: Drain
    concurrency: 3
