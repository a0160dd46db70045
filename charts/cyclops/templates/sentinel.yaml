{{- if ((.Values.maintenance).sentinel).enabled }}
{{- $sentinel := .Values.maintenance.sentinel }}
{{- $namespace := required "maintenance.sentinel needs maintenance.namespace" .Values.maintenance.namespace }}
{{- $name := print (include "cyclops.name" .) "-sentinel" }}
{{- $labels := merge (dict "app.kubernetes.io/name" "cyclops-sentinel") (include "cyclops.labels" . | fromYaml) }}
{{- $metadata := dict "name" $name "labels" $labels }}
apiVersion: v1
kind: ServiceAccount
metadata: {{- merge (dict "namespace" $namespace) $metadata | toYaml | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {{- toYaml $metadata | nindent 2 }}
rules:
  - apiGroups: [""]
    resources: [nodes]
    verbs: [patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {{- toYaml $metadata | nindent 2 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: {{ $name }}
subjects:
  - kind: ServiceAccount
    name: {{ $name }}
    namespace: {{ $namespace }}
---
{{- /* Every node has the account's token, and RBAC cannot limit it to one label of one Node. */}}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {{- toYaml $metadata | nindent 2 }}
spec:
  matchConstraints:
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        operations: [UPDATE]
        resources: [nodes]
  matchConditions:
    - name: sentinel
      expression: request.userInfo.username == 'system:serviceaccount:{{ $namespace }}:{{ $name }}'
  variables:
    - name: label
      expression: "'cyclops.atlassian.com/reboot-required'"
    - name: before
      expression: oldObject.metadata.?labels.orValue({})
    - name: after
      expression: object.metadata.?labels.orValue({})
  validations:
    - message: a sentinel may label only its own node
      expression: >-
        request.userInfo.?extra[?'authentication.kubernetes.io/node-name'].orValue([]) == [request.name]
    - message: a sentinel may change only its label
      expression: >-
        object.?spec == oldObject.?spec &&
        object.metadata.?annotations == oldObject.metadata.?annotations &&
        object.metadata.?finalizers == oldObject.metadata.?finalizers &&
        object.metadata.?ownerReferences == oldObject.metadata.?ownerReferences &&
        variables.before.all(key, key == variables.label || key in variables.after) &&
        variables.after.all(key, key == variables.label || variables.before[?key] == variables.after[?key])
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {{- toYaml $metadata | nindent 2 }}
spec:
  policyName: {{ $name }}
  validationActions: [Deny]
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {{- merge (dict "namespace" $namespace) $metadata | toYaml | nindent 2 }}
spec:
  selector:
    matchLabels: {{- omit $labels "app.kubernetes.io/version" | toYaml | nindent 6 }}
  updateStrategy:
    rollingUpdate:
      maxUnavailable: 25%
  template:
    metadata:
      labels: {{- toYaml $labels | nindent 8 }}
    spec:
      serviceAccountName: {{ $name }}
      enableServiceLinks: false
      {{- with .Values.imagePullSecrets }}
      imagePullSecrets: {{- toYaml . | nindent 8 }}
      {{- end }}
      nodeSelector: {{- toYaml $sentinel.nodeSelector | nindent 8 }}
      tolerations:
        - operator: Exists
      securityContext:
        runAsNonRoot: true
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: sentinel
          image: {{ include "cyclops.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          command: [sentinel]
          args:
            - --node=$(NODE_NAME)
            - {{ base $sentinel.file | print "--file=/host/" | quote }}
            - {{ print "--period=" $sentinel.period | quote }}
          env:
            - name: NODE_NAME
              valueFrom:
                fieldRef:
                  fieldPath: spec.nodeName
          resources: {{- toYaml $sentinel.resources | nindent 12 }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - name: host
              mountPath: /host
              readOnly: true
      volumes:
        - name: host
          hostPath:
            path: {{ dir $sentinel.file | quote }}
            type: Directory
{{- end }}
