{{- $maintenance := .Values.maintenance }}
{{- if include "cyclops.maintenanceNamespace" . }}
{{- if not $maintenance.reboot }}
{{- fail "the defaults under maintenance are missing: upgrade with --reset-then-reuse-values, not --reuse-values" }}
{{- end }}
{{- if $maintenance.createNamespace }}
---
apiVersion: v1
kind: Namespace
metadata:
  name: {{ $maintenance.namespace }}
  labels:
    {{- include "cyclops.labels" . | nindent 4 }}
    pod-security.kubernetes.io/enforce: privileged
  annotations:
    # Your own templates are in it too.
    helm.sh/resource-policy: keep
{{- end }}
{{- if $maintenance.reboot.enabled }}
---
apiVersion: v1
kind: PodTemplate
metadata:
  name: reboot
  namespace: {{ $maintenance.namespace }}
  labels: {{- include "cyclops.labels" . | nindent 4 }}
template:
  spec:
    hostPID: true
    automountServiceAccountToken: false
    {{- with .Values.imagePullSecrets }}
    imagePullSecrets: {{- toYaml . | nindent 6 }}
    {{- end }}
    containers:
      - name: reboot
        image: {{ $maintenance.reboot.image | quote }}
        # A kubelet may start this pod again after the reboot. The boot ID makes that run harmless.
        command:
          - sh
          - -ec
          - |
            boot=$(cat /proc/1/root/proc/sys/kernel/random/boot_id)
            [ "$boot" = "$CYCLOPS_BOOT_ID" ] || exit 0
            exec nsenter -t 1 -m -- "$@"
          - reboot
        args: {{- toYaml $maintenance.reboot.command | nindent 10 }}
        securityContext:
          privileged: true
{{- end }}
{{- end }}
