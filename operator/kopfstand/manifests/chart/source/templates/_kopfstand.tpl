{{- define "OPERATOR.name" -}}
{{ .Values.nameOverride | default .Chart.Name | trunc 63 | trimSuffix "-" }}
{{- end }}

{{- /* Short enough to take a suffix. */}}
{{- define "OPERATOR.fullname" -}}
{{- $name := include "OPERATOR.name" . }}
{{- $joined := contains $name .Release.Name | ternary .Release.Name (printf "%s-%s" .Release.Name $name) }}
{{- /* A Service's name cannot start with a digit. */}}
{{- $joined = regexMatch "^[0-9]" $joined | ternary (printf "%s-%s" $name .Release.Name) $joined }}
{{- .Values.fullnameOverride | default $joined | replace "." "-" | trunc 54 | trimSuffix "-" }}
{{- end }}

{{- /* For objects outside the release's namespace, which two releases of one name must not share. */}}
{{- define "OPERATOR.clustername" -}}
{{ include "OPERATOR.fullname" . }}.{{ .Release.Namespace }}
{{- end }}

{{- define "OPERATOR.serviceAccountName" -}}
{{ .Values.serviceAccount.name | default (include "OPERATOR.fullname" .) }}
{{- end }}

{{- define "OPERATOR.selectorLabels" -}}
app.kubernetes.io/name: {{ include "OPERATOR.name" . | quote }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "OPERATOR.labels" -}}
{{- $version := dict "app.kubernetes.io/version" (.Chart.AppVersion | replace "+" "_") }}
{{- merge (include "OPERATOR.selectorLabels" . | fromYaml) (.Values.labels | default dict) $version | toYaml }}
{{- end }}

{{- /* The name is `suffix` after the full name. */}}
{{- define "OPERATOR.metadata" -}}
name: {{ printf "%s%s" (include "OPERATOR.fullname" .root) (.suffix | default "") | quote }}
namespace: {{ .root.Release.Namespace | quote }}
labels:
  {{- include "OPERATOR.labels" .root | nindent 2 }}
{{- end }}

{{- define "OPERATOR.hasWebhook" -}}
{{ if and .Values.webhook.enabled (.Files.Get "operator.yaml" | fromYaml).webhooks }}true{{ end }}
{{- end }}

{{- define "OPERATOR.hasPatterns" -}}
{{ if regexMatch "[*?!,]" (join "" .Values.namespaces) }}true{{ end }}
{{- end }}
