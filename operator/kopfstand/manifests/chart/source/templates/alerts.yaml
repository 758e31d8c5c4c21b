{{- $values := .Values.prometheusRule }}
{{- if $values.enabled }}
{{- $ours := include "OPERATOR.series" . }}
{{- $lease := .Values.settings.leaseName | default (include "OPERATOR.fullname" .) }}
{{- $alerts := .Files.Get "monitoring/alerts.yaml" | fromYaml }}
{{- if not .Values.settings.leaderElection }}
{{- $_ := set $alerts.KopfstandNoLeader "expr" "absent(up{SERIES} == 1)" }}
{{- end }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- $metadata := include "OPERATOR.metadata" (dict "root" .) | fromYaml }}
  {{- merge $metadata (dict "labels" ($values.labels | default dict)) | toYaml | nindent 2 }}
spec:
  groups:
    - name: {{ include "OPERATOR.clustername" . | quote }}
      rules:
        {{- range $name, $alert := $alerts }}
        {{- if not (has $name ($values.disabled | default list)) }}
        - alert: {{ $name }}
          expr: {{ $alert.expr | replace "LEASE" (quote $lease) | replace "SERIES" $ours | toJson }}
          for: {{ $alert.for }}
          labels:
            {{- $labels := dict "severity" $alert.severity "namespace" $.Release.Namespace "operator" (include "OPERATOR.fullname" $) }}
            {{- merge dict ($values.alertLabels | default dict) $labels | toYaml | nindent 12 }}
          annotations:
            {{- pick $alert "summary" "description" | toYaml | nindent 12 }}
        {{- end }}
        {{- end }}
{{- end }}
