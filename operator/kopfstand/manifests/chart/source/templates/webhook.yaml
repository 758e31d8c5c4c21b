{{- if include "OPERATOR.hasWebhook" . }}
{{- $metadata := include "OPERATOR.metadata" (dict "root" . "suffix" "-webhook") }}
{{- $name := ($metadata | fromYaml).name }}
{{- $host := printf "%s.%s.svc" $name .Release.Namespace }}
{{- $certManager := .Values.webhook.certManager }}
{{- $issuer := (include "OPERATOR.metadata" (dict "root" . "suffix" "-ca") | fromYaml).name }}
{{- if and $certManager.enabled .Values.webhook.existingSecret }}
{{- fail "the certificate has two sources: set either webhook.certManager.enabled or webhook.existingSecret" }}
{{- end }}
apiVersion: v1
kind: Service
metadata:
  {{- $metadata | nindent 2 }}
spec:
  selector:
    {{- include "OPERATOR.selectorLabels" . | nindent 4 }}
  ports:
    - name: webhook
      port: {{ .Values.settings.webhookPort }}
      targetPort: webhook
{{- if $certManager.enabled }}
{{- if not $certManager.issuerRef }}
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  {{- $metadata | nindent 2 }}
spec:
  selfSigned: {}
---
# A CA that outlives the serving certificate, so that the old and the new one are both trusted while pods change over.
{{- $authority := include "OPERATOR.metadata" (dict "root" . "suffix" "-ca") }}
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  {{- $authority | nindent 2 }}
spec:
  isCA: true
  commonName: {{ $issuer | quote }}
  secretName: {{ $issuer | quote }}
  duration: 87600h
  privateKey:
    rotationPolicy: Never
  issuerRef:
    kind: Issuer
    name: {{ $name | quote }}
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  {{- $authority | nindent 2 }}
spec:
  ca:
    secretName: {{ $issuer | quote }}
{{- end }}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  {{- $metadata | nindent 2 }}
spec:
  secretName: {{ $name | quote }}
  dnsNames: [{{ $host | quote }}]
  issuerRef:
    {{- $certManager.issuerRef | default (dict "kind" "Issuer" "name" $issuer) | toYaml | nindent 4 }}
{{- else if not .Values.webhook.existingSecret }}
---
# Only Helm itself can keep this Secret. A tool that renders without the cluster, as Argo CD does, gets another key
# each time: there, set webhook.existingSecret and webhook.caBundle, or webhook.certManager.enabled.
apiVersion: v1
kind: Secret
metadata:
  {{- $metadata | nindent 2 }}
type: kubernetes.io/tls
data:
  {{- include "OPERATOR.certificate" . | nindent 2 }}
{{- end }}
{{- range $kind, $webhooks := .Values.webhook.enabled | ternary (.Files.Get "operator.yaml" | fromYaml).webhooks dict }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: {{ $kind }}
metadata:
  name: {{ include "OPERATOR.clustername" $ | quote }}
  labels:
    {{- include "OPERATOR.labels" $ | nindent 4 }}
  {{- with merge (include "OPERATOR.injection" $ | fromYaml) ($.Values.webhook.annotations | default dict) }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
{{- $live := lookup "admissionregistration.k8s.io/v1" $kind "" (include "OPERATOR.clustername" $) }}
webhooks:
  {{- range $webhooks }}
  {{- /* A platform that edits a namespaceSelector, as AKS does, takes the whole field, and Helm 4 stops at that conflict.
  So such an entry is replaced by one under another name, which the platform edits again. */}}
  {{- $entry := .name }}
  {{- $key := printf "k:{\"name\":%q}" .name }}
  {{- range dig "metadata" "managedFields" list $live }}
  {{- $owned := dig "fieldsV1" "f:webhooks" $key dict . }}
  {{- if and (hasKey $owned "f:namespaceSelector") (not (hasKey $owned "f:rules")) }}
  {{- $entry = printf "renewed.%s" (trimPrefix "renewed." $entry) }}
  {{- end }}
  {{- end }}
  - name: {{ $entry }}
    admissionReviewVersions: [v1]
    sideEffects: None
    failurePolicy: {{ $.Values.webhook.failurePolicy }}
    timeoutSeconds: {{ $.Values.webhook.timeoutSeconds }}
    clientConfig:
      {{- include "OPERATOR.clientConfig" (dict "root" $ "path" .path) | nindent 6 }}
    {{- $selector := deepCopy ($.Values.webhook.namespaceSelector | default dict) }}
    {{- $expressions := $selector.matchExpressions | default list }}
    {{- with include "OPERATOR.hasPatterns" $ | empty | ternary $.Values.namespaces list }}
    {{- $expressions = append $expressions (dict "key" "kubernetes.io/metadata.name" "operator" "In" "values" .) }}
    {{- end }}
    {{- $exempt := and .foreign $.Values.webhook.exemptSystem }}
    {{- if $exempt }}
    {{- $system := list "kube-system" "kube-node-lease" $.Release.Namespace | uniq }}
    {{- $expressions = append $expressions (dict "key" "kubernetes.io/metadata.name" "operator" "NotIn" "values" $system) }}
    {{- end }}
    {{- if $expressions }}
    {{- $_ := set $selector "matchExpressions" $expressions }}
    {{- end }}
    {{- with $selector }}
    namespaceSelector:
      {{- toYaml . | nindent 6 }}
    {{- end }}
    {{- with $.Values.webhook.objectSelector }}
    objectSelector:
      {{- toYaml . | nindent 6 }}
    {{- end }}
    {{- $shielded := and $exempt (eq .foreign "Cluster") }}
    {{- if or $shielded .matchConditions }}
    matchConditions:
    {{- end }}
      {{- with .matchConditions }}
      {{- toYaml . | nindent 6 }}
      {{- end }}
    {{- if $shielded }}
      # No namespace shields these objects, and a node must be able to join while the operator is down.
      - name: not-the-cluster-itself
        expression: >-
          !request.userInfo.username.startsWith('system:kube-') && request.userInfo.username != 'system:apiserver'
          && !request.userInfo.groups.exists(g, g in ['system:nodes', 'system:serviceaccounts:kube-system'])
    {{- end }}
    rules:
      {{- toYaml .rules | nindent 6 }}
  {{- end }}
{{- end }}
{{- end }}
