# Every key that estafette's chart takes, at its default or as its users set it.
drainTimeout: 300
interval: 300
logFormat: stackdriver
replicaCount: 1
secret:
  valuesAreBase64Encoded: false
  useGcpServiceAccountAnnotation: false
  workloadIdentityServiceAccount: ""
  googleServiceAccountKeyfileJson: '{"type": "service_account"}'
  googleServiceAccountSecret: {name: "", key: ""}
image:
  repository: estafette/estafette-gke-preemptible-killer
  tag:
  pullPolicy: IfNotPresent
imagePullSecrets: []
nameOverride: ""
fullnameOverride: ""
serviceAccount:
  create: true
  name:
rbac: {enable: true}
podSecurityContext: {}
securityContext: {}
resources:
  requests: {cpu: 10m, memory: 15Mi}
  limits: {cpu: 25m, memory: 50Mi}
nodeSelector: {}
tolerations: []
affinity:
  nodeAffinity:
    preferredDuringSchedulingIgnoredDuringExecution:
      - weight: 10
        preference:
          matchExpressions:
            - {key: cloud.google.com/gke-preemptible, operator: In, values: ["true"]}
extraArgs: [-b, "10:00 - 11:00"]
extraEnv:
  WHITELIST_HOURS: 09:00 - 12:00, 13:00 - 18:00
  # Its chart pastes values into YAML, so these need quotes twice over.
  FILTERS: '"cloud.google.com/gke-nodepool: batch"'
  DRAIN_TIMEOUT: '"600"'
extraLabels: {team: platform}
extraPodLabels: {team: platform}
extraPodAnnotations: {}
