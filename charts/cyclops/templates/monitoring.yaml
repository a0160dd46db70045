{{- if .Values.alerts.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ include "cyclops.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- merge (include "cyclops.labels" . | fromYaml) (.Values.alerts.labels | default dict) | toYaml | nindent 4 }}
{{- /* One process leads all the release's controllers, so any of them tells whether there is a leader. */}}
{{- $led := has "cycle" .Values.controllers | ternary "cycle" (first .Values.controllers) }}
spec: {{- .Files.Get "files/alerts.yaml" | replace `controller="cycle"` (printf "controller=%q" $led) | nindent 2 }}
{{- end }}
{{- if .Values.dashboard.enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "cyclops.name" . }}-dashboard
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- merge (include "cyclops.labels" . | fromYaml) (.Values.dashboard.labels | default dict) | toYaml | nindent 4 }}
data:
  cyclops.json: {{ .Files.Get "files/dashboard.json" | quote }}
{{- end }}
