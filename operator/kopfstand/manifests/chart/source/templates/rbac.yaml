{{- define "OPERATOR.role" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ .kind }}
metadata:
  {{- include "OPERATOR.roleMetadata" . | nindent 2 }}
rules:
  {{- toYaml .rules | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ .kind }}Binding
metadata:
  {{- include "OPERATOR.roleMetadata" . | nindent 2 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ .kind }}
  name: {{ .name | quote }}
subjects:
  - kind: ServiceAccount
    name: {{ include "OPERATOR.serviceAccountName" .root | quote }}
    namespace: {{ .root.Release.Namespace | quote }}
{{- end }}

{{- define "OPERATOR.roleMetadata" -}}
name: {{ .name | quote }}
{{- with .namespace }}
namespace: {{ quote . }}
{{- end }}
labels:
  {{- include "OPERATOR.labels" .root | nindent 2 }}
{{- end }}

{{- if .Values.serviceAccount.create }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ include "OPERATOR.serviceAccountName" . | quote }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "OPERATOR.labels" . | nindent 4 }}
  {{- with .Values.serviceAccount.annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
{{- end }}

{{- if .Values.rbac.create }}
{{- $operator := .Files.Get "operator.yaml" | fromYaml }}
{{- $rules := $operator.rules }}
{{- $name := include "OPERATOR.clustername" . }}
{{- /* A namespace that a pattern will match tomorrow cannot be given a Role today. */}}
{{- $patterns := include "OPERATOR.hasPatterns" . }}
{{- $named := $patterns | empty | ternary .Values.namespaces list }}
{{- $everywhere := empty $named | ternary (concat $rules.namespaced $rules.cluster) $rules.cluster }}
{{- if or $patterns .Values.settings.namespaceSelector }}
{{- $everywhere = append $everywhere (dict "apiGroups" (list "") "resources" (list "namespaces") "verbs" (list "list" "watch")) }}
{{- end }}
{{- with $everywhere }}
{{- include "OPERATOR.role" (dict "root" $ "kind" "ClusterRole" "name" $name "rules" .) }}
{{- end }}
{{- range $namespace := $named }}
{{- with $rules.namespaced }}
{{- include "OPERATOR.role" (dict "root" $ "kind" "Role" "name" $name "namespace" $namespace "rules" .) }}
{{- end }}
{{- end }}
{{- /* A policy is cluster-scoped, so it is left to those installers who may make CRDs. */}}
{{- $hasPolicies := .Capabilities.APIVersions.Has "admissionregistration.k8s.io/v1/ValidatingAdmissionPolicy" }}
{{- if and $named $hasPolicies .Values.crds.install }}
{{- range $operator.rightsGuard }}
---
{{ toYaml . | replace "ROLE" $name }}
{{- end }}
{{- end }}
{{- range $namespace, $granted := $rules.elsewhere }}
{{- include "OPERATOR.role" (dict "root" $ "kind" "Role" "name" (printf "%s.children" $name) "namespace" $namespace "rules" $granted) }}
{{- end }}

{{- with $rules.home }}
{{- include "OPERATOR.role" (dict "root" $ "kind" "Role" "name" (printf "%s.records" $name) "namespace" $.Release.Namespace "rules" .) }}
{{- end }}

{{- if .Values.settings.leaderElection }}
{{- $fullname := include "OPERATOR.fullname" . }}
{{- $leases := dict "apiGroups" (list "coordination.k8s.io") "resources" (list "leases") }}
{{- /* RBAC cannot limit `create` to a name. */}}
{{- $create := merge (dict "verbs" (list "create")) $leases }}
{{- $lease := .Values.settings.leaseName | default $fullname }}
{{- $names := list $lease }}
{{- $shards := .Values.settings.shards | default $operator.shards | int }}
{{- range until (gt $shards 1 | ternary $shards 0) }}
{{- $names = append $names (printf "%s-shard-%d" $lease .) }}
{{- end }}
{{- $namespace := .Values.settings.leaseNamespace | default .Release.Namespace }}
{{- $role := printf "%s.lease" $name }}
{{- /* When shards become fewer, the old replicas need their Leases until the rollout has ended. */}}
{{- if .Release.IsUpgrade }}
{{- range (lookup "rbac.authorization.k8s.io/v1" "Role" $namespace $role).rules }}
{{- range .resourceNames }}
{{- if hasPrefix (printf "%s-shard-" $lease) . }}{{ $names = append $names . }}{{ end }}
{{- end }}
{{- end }}
{{- end }}
{{- $hold := merge (dict "verbs" (list "get" "update") "resourceNames" (uniq $names)) $leases }}
{{- include "OPERATOR.role" (dict "root" $ "kind" "Role" "name" $role "namespace" $namespace "rules" (list $create $hold)) }}
{{- end }}
{{- end }}
