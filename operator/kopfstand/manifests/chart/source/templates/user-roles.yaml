{{- if .Values.userRoles.enabled }}
{{- range $role, $rules := (.Files.Get "operator.yaml" | fromYaml).userRules }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ printf "%s.%s" (include "OPERATOR.clustername" $) $role | quote }}
  labels:
    {{- include "OPERATOR.labels" $ | nindent 4 }}
    rbac.authorization.k8s.io/aggregate-to-{{ $role }}: "true"
rules:
  {{- toYaml $rules | nindent 2 }}
{{- end }}
{{- end }}
