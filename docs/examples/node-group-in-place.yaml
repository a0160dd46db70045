# Has the observer reboot each node that the chart's sentinel has labelled, on weekday nights.
apiVersion: atlassian.com/v1
kind: NodeGroup
metadata:
  name: reboots
spec:
  nodeSelector:
    matchLabels:
      kubernetes.io/os: linux
  maintainWhen:
    labels: [cyclops.atlassian.com/reboot-required]
  cycleSettings:
    method: Drain
    inPlace:
      reboot: reboot
    schedule:
      timeZone: UTC
      windows:
        - days: [Mon, Tue, Wed, Thu]
          start: "22:00"
          end: "05:00"
