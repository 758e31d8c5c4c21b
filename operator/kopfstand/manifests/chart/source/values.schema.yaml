# The top level stays open for the author's own values. `settings` is filled in from the Settings class.
$schema: http://json-schema.org/draft-07/schema#
type: object
properties:
  image:
    type: object
    additionalProperties: false
    properties:
      repository: {type: string, minLength: 1}
      tag: {type: [string, integer]}
      digest: &text {type: string}
      pullPolicy: {enum: [Always, IfNotPresent, Never]}
  imagePullSecrets: &objects {type: array, items: {type: object}}
  replicas: {type: integer, minimum: 0}
  namespaces:
    type: array
    uniqueItems: true
    items: {type: string, pattern: "^([a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?|[-a-z0-9*?!, ]*[*?!][-a-z0-9*?!, ]*)$"}
  crds:
    type: object
    additionalProperties: false
    properties:
      install: &flag {type: boolean}
  settings: {}
  logFormat: {enum: [json, full, plain]}
  resources: &object {type: object}
  env: *objects
  envFrom: *objects
  volumes: *objects
  volumeMounts: *objects
  labels: &texts {type: object, additionalProperties: {type: string}}
  podLabels: *texts
  podAnnotations: *texts
  nodeSelector: *texts
  tolerations: *objects
  affinity: *object
  topologySpreadConstraints: *objects
  priorityClassName: *text
  podSecurityContext: *object
  securityContext: *object
  serviceAccount:
    type: object
    additionalProperties: false
    properties: {create: *flag, name: *text, annotations: *texts}
  rbac:
    type: object
    additionalProperties: false
    properties: {create: *flag}
  podDisruptionBudget:
    type: object
    additionalProperties: false
    properties: {enabled: *flag, maxUnavailable: {type: [integer, string]}}
  serviceMonitor:
    type: object
    additionalProperties: false
    properties: {enabled: *flag, interval: *text, labels: *texts}
  prometheusRule:
    type: object
    additionalProperties: false
    properties: {enabled: *flag, labels: *texts, alertLabels: *texts, disabled: {type: array, items: {}}}
  grafanaDashboard:
    type: object
    additionalProperties: false
    properties: {enabled: *flag, labels: *texts}
  metricsSelector: *text
  networkPolicy:
    type: object
    additionalProperties: false
    properties: {enabled: *flag, metricsFrom: *objects, webhookFrom: *objects, egress: *objects}
  userRoles:
    type: object
    additionalProperties: false
    properties: {enabled: *flag}
  hostNetwork: *flag
  probes:
    type: object
    additionalProperties: false
    properties:
      startup: &probe
        type: object
        additionalProperties: false
        properties:
          initialDelaySeconds: {type: integer, minimum: 0}
          periodSeconds: &positive {type: integer, minimum: 1}
          timeoutSeconds: *positive
          failureThreshold: *positive
      liveness: *probe
      readiness: *probe
  webhook:
    type: object
    additionalProperties: false
    # A value that is missing would silently count as false or as zero.
    required: [exemptSystem, shutdownDelaySeconds]
    properties:
      enabled: *flag
      failurePolicy: {enum: [Fail, Ignore]}
      timeoutSeconds: {type: integer, minimum: 1, maximum: 30}
      namespaceSelector: &selector
        type: object
        additionalProperties: false
        properties: {matchLabels: *object, matchExpressions: *objects}
      objectSelector: *selector
      exemptSystem: *flag
      annotations: *texts
      existingSecret: *text
      caBundle: *text
      shutdownDelaySeconds: {type: integer, minimum: 0}
      certManager:
        type: object
        additionalProperties: false
        properties: {enabled: *flag, issuerRef: *object}
  nameOverride: *text
  fullnameOverride: *text
