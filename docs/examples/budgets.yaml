# At most one disruption at a time on the nodes that hold the store's pods or its local volumes.
apiVersion: nodedisruption.criteo.com/v1alpha1
kind: ApplicationDisruptionBudget
metadata:
  name: store
  namespace: default
spec:
  maxDisruptions: 1
  podSelector:
    matchLabels: { app: store }
  pvcSelector:
    matchLabels: { app: store }
  healthHook:
    url: http://store-hook.default.svc:8080/
  supportedNodeDisruptionTypes: [decommission]
---
# No worker may be disturbed until the freeze is lifted. After that, three at once.
apiVersion: nodedisruption.criteo.com/v1alpha1
kind: NodeDisruptionBudget
metadata:
  name: workers
spec:
  maxDisruptedNodes: 3
  minUndisruptedNodes: 6
  nodeSelector:
    matchLabels: { node-group: workers }
  freeze:
    enabled: true
    reason: end-of-year sale
---
# Asks for one node, and keeps asking until the deadline.
apiVersion: nodedisruption.criteo.com/v1alpha1
kind: NodeDisruption
metadata:
  name: new-disk
spec:
  type: decommission
  nodeSelector:
    matchLabels: { kubernetes.io/hostname: workers-1 }
  startDate: "2030-01-07T09:00:00Z"
  duration: 45m
  retry:
    enabled: true
    deadline: "2030-01-07T17:00:00Z"
