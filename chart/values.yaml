# docs/install.md has the values for a first installation, and docs/chart.md explains the others.
# If a value is empty, its setting comes from `config`, or else has its default.
# Quote anything that YAML could take for a number or a boolean.

# When nodes may be retired, and when they may not. The blacklist overrides the whitelist.
# Try rules out first with `node-recycler windows`.
whitelistHours: "" # "Mon-Fri 22:00-06:00; Sat, Sun"; empty is always
blacklistHours: "" # "Mon-Fri 08:00-18:00"
avoidHours: "" # "2026-12-24..2027-01-02"; used only if the cloud would otherwise take a node
timezone: "" # "Europe/Amsterdam"; empty is UTC

# Plan and log, and change nothing.
dryRun: false

drainTimeout: "" # seconds, or such as "5m"
interval: ""
logFormat: "" # text or json

# The content of the settings file: every other setting, pool overrides and
# repair conditions. A map, or the file's text (--set-file config=FILE).
config:
#   maxUnavailable: 20%
#   startFirst: false # starts no copy of a pod first, and withdraws the right to patch pods
#   pools:
#     - name: batch
#       selector: cloud.google.com/gke-nodepool=batch
#       whitelistHours: Sat, Sun

# No image is published. Build and push your own, and name it here.
image:
  repository: node-recycler
  tag: "" # empty is the chart's appVersion
  digest: "" # "sha256:..."
  pullPolicy: IfNotPresent
imagePullSecrets: []

# Google credentials. Set at most one kind. With none, the pod's own identity is used.
secret:
  # The Google service account to act as, through Workload Identity.
  workloadIdentityServiceAccount: ""
  # A Secret of yours that holds a key file, and the key that it is under.
  existingSecret: ""
  existingSecretKey: service-account-key.json
  # The content of a key file, which you can give with --set-file, and whether it is in base64.
  googleServiceAccountKeyfileJson: ""
  valuesAreBase64Encoded: false
  # An empty Secret, for estafette-gcp-service-account to fill.
  useGcpServiceAccountAnnotation: false

serviceAccount:
  create: true
  name: ""
  # For IRSA: eks.amazonaws.com/role-arn.
  annotations: {}

# With false you write the roles. The chart still installs the admission policies that limit them.
rbac:
  enable: true

# Placeholders are pods that reserve room on other nodes before a drain. config.makeRoom: false turns them off.
placeholders:
  priorityClass:
    create: # true or false; empty means false if there is a name, and otherwise the same as priorityClass.create
    name: "" # an existing class with preemptionPolicy Never; with no class, no placeholders are made
  # The policy lets the controller create only placeholders. It also refuses a placeholder
  # to which a webhook adds a container, a volume or a variable. With false, the controller
  # may create any pod in its namespace. Before Kubernetes 1.30, placeholders need false.
  admissionPolicy: true

# The SQS queue to read AWS notices from.
queueURL: ""

# Notifications. The chart puts the URL, the headers and the proxy in a Secret.
# Or name a Secret of your own in existingSecret, with the keys url, headers and proxy.
webhook:
  url: ""
  headers: {}
  proxy: ""
  existingSecret: ""
  template: "" # a Go template of the body; empty follows config.webhookFormat

# While a critical alert fires, no planned retirement starts. See docs/holding.md.
# Set one of the two URLs. config.holdAlerts chooses other alerts.
# The URL and the headers reach the pod only through a Secret.
alerts:
  alertmanagerURL: "" # "http://alertmanager-operated.monitoring.svc:9093"
  prometheusURL: "" # Prometheus does not know which alerts are silenced
  headers: {}
  existingSecret: "" # in place of headers: a Secret of yours, with a JSON object under the key headers

# The agent is a pod on every node. It reports when the cloud announces a preemption,
# a spot interruption or maintenance for that node. It needs Kubernetes 1.30.
agent:
  enabled: false
  # It uses the host's network, which the baseline and restricted Pod Security
  # levels forbid. Name a namespace that allows it; empty is the release's.
  namespace: ""
  # A free port on each node's loopback, for its health checks.
  port: 19001
  resources:
    requests: {cpu: 5m, memory: 16Mi}
    limits: {memory: 64Mi}
  nodeSelector:
    kubernetes.io/os: linux
  tolerations:
    - operator: Exists
  affinity: {} # empty keeps it off Fargate, EKS Hybrid Nodes and Autopilot nodes
  extraEnv: {}

# After an uninstall, a Job undoes the controller's cordons, taints, labels and annotations.
# It does nothing while the controller is installed, and leaves other installations' nodes alone.
cleanup:
  enabled: true

# These two need the Prometheus Operator.
serviceMonitor:
  enabled: false
  interval: 30s
  labels: {}
prometheusRule:
  enabled: false
  labels: {}
  alertLabels: {} # added to every alert
  disabled: [] # names of alerts to leave out
  runbookURL: "" # the URL of your copy of docs/alerts.md; if it is empty, the alerts link to that path
  stuckAfterMinutes: 30 # keep it well above drainTimeout
  pauseForgottenAfterMinutes: 360

# A ConfigMap for Grafana's dashboard sidecar.
dashboard:
  enabled: false
  labels:
    grafana_dashboard: "1"

# One replica leads, and the others are standbys.
replicaCount: 2
podDisruptionBudget:
  enabled: true
priorityClass:
  create: true
  name: "" # with create false, an existing class; empty for none
  value: 1000000

# Enough for 5,000 nodes at rest: see docs/performance.md.
# GOMEMLIMIT is set to three quarters of the memory limit. A CPU limit would
# slow evictions when a preempted node has only seconds left.
resources:
  requests: {cpu: 25m, memory: 64Mi}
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
affinity: {} # without a nodeAffinity, on-demand nodes are preferred
topologySpreadConstraints: [] # empty spreads replicas over nodes and zones

nameOverride: ""
fullnameOverride: ""
extraArgs: []
extraEnv: {} # NAME: value
extraLabels: {}
extraPodLabels: {}
extraPodAnnotations: {}
