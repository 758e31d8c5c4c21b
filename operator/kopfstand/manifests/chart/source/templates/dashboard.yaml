{{- $values := .Values.grafanaDashboard }}
{{- if $values.enabled }}
{{- $uses := (.Files.Get "operator.yaml" | fromYaml).uses }}
{{- $has := merge (dict "leases" .Values.settings.leaderElection "webhooks" (include "OPERATOR.hasWebhook" .)) $uses }}
{{- $source := dict "type" "prometheus" "uid" "${datasource}" }}
{{- $panels := list }}
{{- range (.Files.Get "monitoring/panels.yaml" | fromYaml).panels }}
{{- if or (not .needs) (get $has (.needs | default "")) }}
{{- $at := len $panels }}
{{- $target := dict "refId" "A" "expr" (replace "SERIES" (include "OPERATOR.series" $) .expr) "legendFormat" .legend }}
{{- $panel := dict "id" (add1 $at) "type" "timeseries" "title" .title "datasource" $source "targets" (list $target) }}
{{- $_ := set $panel "gridPos" (dict "w" 8 "h" 8 "x" (mod $at 3 | mul 8) "y" (div $at 3 | mul 8)) }}
{{- $_ := set $panel "fieldConfig" (dict "defaults" (dict "unit" .unit "min" 0) "overrides" list) }}
{{- $panels = append $panels $panel }}
{{- end }}
{{- end }}
{{- $name := include "OPERATOR.clustername" . }}
{{- $dashboard := dict "uid" (sha256sum $name | trunc 16) "title" $name "tags" (list "kopfstand") "schemaVersion" 39 "panels" $panels }}
{{- $_ := set $dashboard "time" (dict "from" "now-6h" "to" "now") }}
{{- $_ := set $dashboard "templating" (dict "list" (list (dict "name" "datasource" "type" "datasource" "query" "prometheus"))) }}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- $metadata := include "OPERATOR.metadata" (dict "root" . "suffix" "-grafana") | fromYaml }}
  {{- merge $metadata (dict "labels" ($values.labels | default (dict "grafana_dashboard" "1"))) | toYaml | nindent 2 }}
data:
  {{ printf "%s.json" $name | quote }}: {{ toJson $dashboard | toJson }}
{{- end }}
