# The default values of release 0.1.0.
whitelistHours: ""
blacklistHours: ""
timezone: ""
dryRun: false
drainTimeout: ""
interval: ""
logFormat: ""
config:
image:
  repository: node-recycler
  tag: ""
  digest: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []
secret:
  workloadIdentityServiceAccount: ""
  existingSecret: ""
  existingSecretKey: service-account-key.json
  googleServiceAccountKeyfileJson: ""
  valuesAreBase64Encoded: false
  useGcpServiceAccountAnnotation: false
serviceAccount:
  create: true
  name: ""
  annotations: {}
rbac:
  enable: true
queueURL: ""
webhook:
  url: ""
  headers: {}
  proxy: ""
  existingSecret: ""
  template: ""
agent:
  enabled: false
  namespace: ""
  port: 19001
  resources:
    requests: {cpu: 5m, memory: 16Mi}
    limits: {memory: 64Mi}
  nodeSelector:
    kubernetes.io/os: linux
  tolerations:
    - operator: Exists
  affinity: {}
  extraEnv: {}
cleanup:
  enabled: true
serviceMonitor:
  enabled: false
  interval: 30s
  labels: {}
prometheusRule:
  enabled: false
  labels: {}
  alertLabels: {}
  disabled: []
  stuckAfterMinutes: 30
  pauseForgottenAfterMinutes: 360
dashboard:
  enabled: false
  labels:
    grafana_dashboard: "1"
replicaCount: 2
podDisruptionBudget:
  enabled: true
priorityClass:
  create: true
  name: ""
  value: 1000000
resources:
  requests: {cpu: 20m, memory: 48Mi}
  limits: {memory: 128Mi}
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  seccompProfile:
    type: RuntimeDefault
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities:
    drop: [ALL]
nodeSelector:
  kubernetes.io/os: linux
tolerations: []
affinity: {}
topologySpreadConstraints: []
nameOverride: ""
fullnameOverride: ""
extraArgs: []
extraEnv: {}
extraLabels: {}
extraPodLabels: {}
extraPodAnnotations: {}
