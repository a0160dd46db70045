# Patches and reboots each selected node, two at a time. It names no cloud group.
apiVersion: atlassian.com/v1
kind: CycleNodeRequest
metadata:
  name: new-kernel
  namespace: kube-system
spec:
  selector:
    matchLabels:
      node-group: workers
  cycleSettings:
    method: Drain
    concurrency: 2
    inPlace:
      work: work        # PodTemplates in the operator's --maintenance-namespace
      reboot: reboot
