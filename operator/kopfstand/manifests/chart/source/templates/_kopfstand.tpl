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
{{- $operator := .Files.Get "operator.yaml" | fromYaml }}
{{- /* Conversion cannot be turned off, since stored objects may be unreadable without it. */}}
{{- if or $operator.converts (and .Values.webhook.enabled $operator.webhooks) }}true{{ end }}
{{- end }}

{{- /* The data of the webhook's Secret. Each use of genCA makes another key, so the first is kept among the values. */}}
{{- define "OPERATOR.certificate" -}}
{{- if not (hasKey .Values.webhook "made") }}
{{- $name := printf "%s-webhook" (include "OPERATOR.fullname" .) }}
{{- $data := (lookup "v1" "Secret" .Release.Namespace $name).data | default dict }}
{{- if not (get $data "ca.crt") }}
{{- $ca := genCA $name 3650 }}
{{- $cert := genSignedCert $name nil (list (printf "%s.%s.svc" $name .Release.Namespace)) 3650 $ca }}
{{- $data = dict "ca.crt" (b64enc $ca.Cert) "tls.crt" (b64enc $cert.Cert) "tls.key" (b64enc $cert.Key) }}
{{- end }}
{{- $_ := set .Values.webhook "made" $data }}
{{- end }}
{{- toYaml .Values.webhook.made }}
{{- end }}

{{- /* How the API server reaches `path` on the webhook. */}}
{{- define "OPERATOR.clientConfig" -}}
service:
  name: {{ printf "%s-webhook" (include "OPERATOR.fullname" .root) | quote }}
  namespace: {{ .root.Release.Namespace | quote }}
  port: {{ .root.Values.settings.webhookPort }}
  path: {{ .path }}
{{- if not .root.Values.webhook.certManager.enabled }}
{{- if .root.Values.webhook.existingSecret }}
caBundle: {{ .root.Values.webhook.caBundle | required "webhook.existingSecret needs webhook.caBundle: the PEM of the CA that has signed it" | b64enc }}
{{- else }}
caBundle: {{ get (include "OPERATOR.certificate" .root | fromYaml) "ca.crt" }}
{{- end }}
{{- end }}
{{- end }}

{{- /* The annotation by which cert-manager fills in a caBundle. */}}
{{- define "OPERATOR.injection" -}}
{{- if .Values.webhook.certManager.enabled -}}
cert-manager.io/inject-ca-from: {{ .Release.Namespace }}/{{ include "OPERATOR.fullname" . }}-webhook
{{- end }}
{{- end }}

{{- define "OPERATOR.hasPatterns" -}}
{{ if regexMatch "[*?!,]" (join "" .Values.namespaces) }}true{{ end }}
{{- end }}

{{- /* The label matchers that pick this release's series. These are the labels that its ServiceMonitor gives. */}}
{{- define "OPERATOR.series" -}}
{{ .Values.metricsSelector | default (printf "namespace=%q, job=\"%s-metrics\"" .Release.Namespace (include "OPERATOR.fullname" .)) }}
{{- end }}
