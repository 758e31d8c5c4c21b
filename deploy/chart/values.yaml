image:
  repository: kopfstand-ingress
  # By default, the chart's appVersion.
  tag: ""
  # Takes the place of the tag.
  digest: ""
  pullPolicy: IfNotPresent

imagePullSecrets: []

# One leads, and the others keep warm caches and serve admission. With settings.shards, all of them work.
replicas: 2

# The namespaces to serve, each with a Role. Empty is the whole cluster. A pattern, like team-*, takes a
# ClusterRole. To choose them by their labels, set settings.namespaceSelector.
namespaces: []

# Whether this chart installs and upgrades the CRDs. Uninstalling keeps them either way.
crds:
  install: true

# Any of the operator's settings, in camelCase: workers, shards, labelSelector, passTimeout, ...
settings:
  leaderElection: true
  httpPort: 8080
  webhookPort: 9443

# json, full or plain.
logFormat: json

resources:
  requests:
    cpu: 50m
    memory: 192Mi
  limits:
    memory: 512Mi

env: []

envFrom: []

volumes: []

volumeMounts: []

# On every object of the chart.
labels: {}

podLabels: {}

podAnnotations: {}

nodeSelector: {}

tolerations: []

# By default, replicas prefer different nodes.
affinity: {}

topologySpreadConstraints: []

priorityClassName: ""

# Any of a probe's times: initialDelaySeconds, periodSeconds, timeoutSeconds and failureThreshold.
probes:
  startup: {periodSeconds: 2, failureThreshold: 60}
  liveness: {timeoutSeconds: 5}
  readiness: {periodSeconds: 5, timeoutSeconds: 5}

podSecurityContext:
  runAsNonRoot: true
  seccompProfile:
    type: RuntimeDefault

securityContext:
  runAsGroup: 65532
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities:
    drop: [ALL]

serviceAccount:
  create: true
  name: ""
  annotations: {}

rbac:
  create: true

podDisruptionBudget:
  enabled: true
  maxUnavailable: 1

# Needs the Prometheus Operator's CRDs.
serviceMonitor:
  enabled: false
  interval: 30s
  labels: {}

# Has an effect only if the operator declares admission handlers or converters.
webhook:
  # For admission. Conversion is always served.
  enabled: true
  failurePolicy: Fail
  timeoutSeconds: 10
  namespaceSelector: {}
  objectSelector: {}
  # For kinds that are not the operator's own, such as Pods: leave out kube-system, kube-node-lease and the
  # release's namespace. Without this, the operator's own pod may be unable to start.
  exemptSystem: true
  # How long a pod that is told to stop goes on answering.
  shutdownDelaySeconds: 5
  # Otherwise the chart makes a certificate on install, and keeps it across upgrades.
  certManager:
    enabled: false
    # By default, a CA of our own.
    issuerRef: {}

nameOverride: ""

fullnameOverride: ""

# Alerts, each with what to do about it. They need the Prometheus Operator's CRDs.
prometheusRule:
  enabled: false
  # On the object, and on each alert.
  labels: {}
  alertLabels: {}
  # The names of the alerts to leave out.
  disabled: []

# A ConfigMap for Grafana's sidecar. Without labels of your own, it has grafana_dashboard: "1".
grafanaDashboard:
  enabled: true
  labels: {}

# The label matchers by which the alerts and the dashboard find this release, like job="mine". By default, those that
# the ServiceMonitor gives.
metricsSelector: ""

networkPolicy:
  enabled: false
  # Who may reach the metrics, by default any pod, and the webhook, by default anyone.
  metricsFrom: []
  webhookFrom: []
  # With any rules here, the operator can reach nothing else. They must allow the API server.
  egress: []

# Lets everyone who has Kubernetes' view, edit or admin role do the same with this operator's kinds.
userRoles:
  enabled: false

# For a cluster whose API server cannot reach pods, such as EKS with another CNI. The ports must be free on the node.
hostNetwork: false
