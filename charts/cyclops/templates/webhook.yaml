{{- if .Values.webhook.enabled }}
{{- $name := include "cyclops.name" . }}
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}-webhook
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "cyclops.labels" . | nindent 4 }}
spec:
  selector: {{- include "cyclops.selector" . | nindent 4 }}
  ports:
    - name: webhook
      port: 443
      targetPort: webhook
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  name: {{ $name }}
  labels: {{- include "cyclops.labels" . | nindent 4 }}
  {{- if .Values.webhook.certManager.enabled }}
  annotations:
    cert-manager.io/inject-ca-from: {{ .Release.Namespace }}/{{ $name }}-webhook
  {{- end }}
webhooks:
  - name: validate.cyclops.atlassian.com
    admissionReviewVersions: [v1]
    sideEffects: None
    failurePolicy: {{ .Values.webhook.failurePolicy }}
    timeoutSeconds: {{ .Values.webhook.timeoutSeconds }}
    # No caBundle: the replicas or cert-manager write it, and an upgrade must not undo that.
    clientConfig:
      service:
        name: {{ $name }}-webhook
        namespace: {{ .Release.Namespace | quote }}
        path: /validate
    rules:
      {{- range .Files.Get "files/definitions.json" | fromJsonArray }}
      {{- $crd := .spec }}
      - apiGroups: [{{ $crd.group }}]
        apiVersions: [{{ (first $crd.versions).name }}]
        resources: [{{ $crd.names.plural }}]
        operations: [CREATE, UPDATE]
      {{- end }}
{{- end }}
