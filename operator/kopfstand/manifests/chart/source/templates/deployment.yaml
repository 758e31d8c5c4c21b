{{- $operator := .Files.Get "operator.yaml" | fromYaml }}
{{- $fullname := include "OPERATOR.fullname" . }}
{{- $webhook := include "OPERATOR.hasWebhook" . }}
{{- $settings := deepCopy .Values.settings }}
{{- $_ := merge $settings (dict "leaseName" $fullname "leaseNamespace" .Release.Namespace "webhookCertDir" "/etc/webhook") }}
{{- if not $webhook }}
{{- $settings = omit $settings "webhookPort" "webhookCertDir" }}
{{- end }}
{{- if and (gt (int .Values.replicas) 1) (not $settings.leaderElection) }}
{{- fail "several replicas would each run every handler: set settings.leaderElection=true, or replicas=1" }}
{{- end }}
{{- if and (gt ($settings.shards | default $operator.shards | int) 1) (not $settings.leaderElection) }}
{{- fail "shards are held by Leases: set settings.leaderElection=true, or settings.shards=1" }}
{{- end }}
{{- if and .Values.hostNetwork $webhook (eq (int $settings.webhookPort) 10250) }}
{{- fail "on the node's network, port 10250 is the kubelet's: choose another settings.webhookPort" }}
{{- end }}
{{- $stopDelay := empty $webhook | ternary 0 (int .Values.webhook.shutdownDelaySeconds) }}
{{- /* The server refuses a repeated name, so ours give way. */}}
{{- $given := list }}
{{- range .Values.env }}{{ $given = append $given .name }}{{ end }}
{{- range .Values.volumeMounts }}{{ $given = append $given .mountPath }}{{ end }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "OPERATOR.metadata" (dict "root" .) | nindent 2 }}
spec:
  replicas: {{ .Values.replicas }}
  {{- /* Helm 4 removes only fields that it has stated, and Recreate is refused beside the server's default of 25%.
  So we state our own numbers. */}}
  strategy:
    {{- if and $settings.leaderElection .Values.hostNetwork }}
    # A further pod would need a further node, since it has the same ports.
    type: RollingUpdate
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
    {{- else if $settings.leaderElection }}
    type: RollingUpdate
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
    {{- else }}
    type: Recreate
    {{- end }}
  selector:
    matchLabels:
      {{- include "OPERATOR.selectorLabels" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- merge (include "OPERATOR.labels" . | fromYaml) (.Values.podLabels | default dict) | toYaml | nindent 8 }}
      {{- with .Values.podAnnotations }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: {{ include "OPERATOR.serviceAccountName" . | quote }}
      # A Service's variables could collide with our settings.
      enableServiceLinks: false
      {{- if .Values.hostNetwork }}
      hostNetwork: true
      dnsPolicy: ClusterFirstWithHostNet
      {{- end }}
      terminationGracePeriodSeconds: {{ dig "drainTimeout" $operator.drainTimeout $settings | ceil | add 10 $stopDelay }}
      securityContext:
        {{- toYaml .Values.podSecurityContext | nindent 8 }}
      {{- range $key := list "imagePullSecrets" "nodeSelector" "tolerations" "affinity" "topologySpreadConstraints" "priorityClassName" }}
      {{- with get $.Values $key }}
      {{- toYaml (dict $key .) | nindent 6 }}
      {{- end }}
      {{- end }}
      {{- if not .Values.affinity }}
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels:
                    {{- include "OPERATOR.selectorLabels" . | nindent 20 }}
      {{- end }}
      containers:
        - name: operator
          {{- with .Values.image }}
          {{- $tag := .tag | default $.Chart.AppVersion }}
          {{- /* A values file turns a tag of digits into a float. */}}
          {{- $tag = kindIs "float64" $tag | ternary (int64 $tag) $tag }}
          image: {{ .digest | empty | ternary (printf "%s:%v" .repository $tag) (printf "%s@%s" .repository .digest) | quote }}
          imagePullPolicy: {{ .pullPolicy }}
          {{- end }}
          command: [kopf, run]
          args:
            - --standalone
            - --log-format={{ .Values.logFormat }}
            {{- range .Values.namespaces }}
            - {{ printf "--namespace=%s" . | quote }}
            {{- else }}
            - --all-namespaces
            {{- end }}
            {{- toYaml $operator.arguments | nindent 12 }}
          env:
            # Without it kopf looks up the user, who need not have a name.
            - name: POD_ID
              valueFrom:
                fieldRef:
                  fieldPath: metadata.name
            {{- if not (or $settings.bindAddress (has "KOPFSTAND_BIND_ADDRESS" $given)) }}
            - name: KOPFSTAND_BIND_ADDRESS
              valueFrom:
                fieldRef:
                  fieldPath: status.podIP
            {{- end }}
            {{- range $name, $value := $settings }}
            {{- $variable := printf "KOPFSTAND_%s" (snakecase $name | upper) }}
            {{- if not (has $variable $given) }}
            - name: {{ $variable }}
              value: {{ toString $value | quote }}
            {{- end }}
            {{- end }}
            {{- with .Values.env }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          {{- with .Values.envFrom }}
          envFrom:
            {{- toYaml . | nindent 12 }}
          {{- end }}
          ports:
            - name: http
              containerPort: {{ $settings.httpPort }}
            {{- if $webhook }}
            - name: webhook
              containerPort: {{ $settings.webhookPort }}
            {{- end }}
          {{- range $probe, $path := dict "startup" "/healthz" "liveness" "/healthz" "readiness" "/readyz" }}
          {{ $probe }}Probe:
            httpGet: {path: {{ $path }}, port: http}
            {{- with get $.Values.probes $probe }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          {{- end }}
          {{- if $stopDelay }}
          # The API server goes on calling a pod until it hears that the pod has left the Service.
          lifecycle:
            preStop:
              {{- if semverCompare ">=1.30-0" .Capabilities.KubeVersion.Version }}
              sleep: {seconds: {{ $stopDelay }}}
              {{- else }}
              exec: {command: [sleep, {{ quote $stopDelay }}]}
              {{- end }}
          {{- end }}
          resources:
            {{- toYaml .Values.resources | nindent 12 }}
          securityContext:
            {{- toYaml .Values.securityContext | nindent 12 }}
          volumeMounts:
            {{- if not (has "/tmp" $given) }}
            - name: operator-tmp
              mountPath: /tmp
            {{- end }}
            {{- if $webhook }}
            - name: webhook-certificate
              mountPath: {{ $settings.webhookCertDir | quote }}
              readOnly: true
            {{- end }}
            {{- with .Values.volumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
      volumes:
        - name: operator-tmp
          emptyDir: {}
        {{- if $webhook }}
        - name: webhook-certificate
          secret:
            secretName: {{ .Values.webhook.existingSecret | default (printf "%s-webhook" $fullname) | quote }}
        {{- end }}
        {{- with .Values.volumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
