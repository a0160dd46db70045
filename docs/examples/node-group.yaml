# Requests for this group leave the cluster autoscaler's annotation on new nodes alone.
apiVersion: atlassian.com/v1
kind: NodeGroup
metadata:
  name: workers
  annotations:
    cyclops.atlassian.com/disable-annotation-management: "true"
spec:
  nodeGroupName: workers
  nodeSelector:
    matchLabels:
      node-group: workers
  cycleSettings:
    method: Drain
    concurrency: 3
