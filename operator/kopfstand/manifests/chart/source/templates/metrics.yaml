apiVersion: v1
kind: Service
metadata:
  {{- include "OPERATOR.metadata" (dict "root" . "suffix" "-metrics") | nindent 2 }}
spec:
  clusterIP: None
  # An unready replica is the one whose metrics are wanted.
  publishNotReadyAddresses: true
  selector:
    {{- include "OPERATOR.selectorLabels" . | nindent 4 }}
  ports:
    - name: http
      port: {{ .Values.settings.httpPort }}
      targetPort: http
{{- if .Values.serviceMonitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- $metadata := include "OPERATOR.metadata" (dict "root" .) | fromYaml }}
  {{- merge $metadata (dict "labels" .Values.serviceMonitor.labels) | toYaml | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "OPERATOR.selectorLabels" . | nindent 6 }}
  endpoints:
    - port: http
      path: /metrics
      interval: {{ .Values.serviceMonitor.interval | quote }}
{{- end }}
