{{/* Short enough that a Service's name, with its suffix, stays within 63 characters. */}}
{{- define "cyclops.name" -}}
{{ contains "cyclops" .Release.Name | ternary .Release.Name (print .Release.Name "-cyclops") | trunc 55 | trimSuffix "-" }}
{{- end }}

{{- define "cyclops.serviceAccount" -}}
{{ .Values.serviceAccount.name | default (include "cyclops.name" .) }}
{{- end }}

{{- define "cyclops.requestNamespace" -}}
{{ .Values.requestNamespace | default .Release.Namespace }}
{{- end }}

{{- define "cyclops.image" -}}
{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}
{{- end }}

{{/* An upgrade with --reuse-values has none of the values that are newer than the release. */}}
{{- define "cyclops.maintenanceNamespace" -}}
{{ (.Values.maintenance).namespace | default "" }}
{{- end }}

{{- define "cyclops.selector" -}}
app.kubernetes.io/name: cyclops
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "cyclops.labels" -}}
{{ include "cyclops.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
{{- end }}

{{/*
A binding to the ServiceAccount, then its role up to the rules, which the caller adds.
Takes the root context, a suffix for the name, and a namespace, or "" for the whole cluster.
*/}}
{{- define "cyclops.grant" -}}
{{- $root := index . 0 }}
{{- $name := print (include "cyclops.name" $root) "-" (index . 1) }}
{{- $namespace := index . 2 }}
{{- $kind := empty $namespace | ternary "ClusterRole" "Role" }}
{{- $metadata := dict "name" $name "labels" (include "cyclops.labels" $root | fromYaml) }}
{{- if $namespace }}{{ $metadata = set $metadata "namespace" $namespace }}{{ end -}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata: {{- toYaml $metadata | nindent 2 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ $kind }}
  name: {{ $name }}
subjects:
  - kind: ServiceAccount
    name: {{ include "cyclops.serviceAccount" $root | quote }}
    namespace: {{ $root.Release.Namespace | quote }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata: {{- toYaml $metadata | nindent 2 }}
{{- end }}
