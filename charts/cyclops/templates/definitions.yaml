{{- /*
The definitions of the controllers that are on. One that exists, and that this release did not
make, may be another operator's and is left as it is.
*/}}
{{- $groupOf := dict "cycle" "atlassian.com" "observer" "atlassian.com" "budgets" "nodedisruption.criteo.com" "pools" "cyclops.atlassian.com" "etcd" "etcd.database.coreos.com" }}
{{- $groups := list }}
{{- range .Values.controllers }}{{ $groups = append $groups (get $groupOf .) }}{{ end }}
{{- /* An upgrade with --reuse-values may lack this value. */}}
{{- if dig "definitions" "install" true .Values.AsMap }}
{{- range .Files.Get "files/definitions.json" | fromJsonArray }}
{{- if has .spec.group $groups }}
{{- $stored := lookup .apiVersion .kind "" .metadata.name }}
{{- $release := dig "metadata" "annotations" "meta.helm.sh/release-name" "" $stored }}
{{- $namespace := dig "metadata" "annotations" "meta.helm.sh/release-namespace" "" $stored }}
{{- if or (empty $stored) (and (eq $release $.Release.Name) (eq $namespace $.Release.Namespace)) }}
---
{{ toYaml . }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}
