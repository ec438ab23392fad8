{{- include "recycler.checks" . }}
{{- $selector := include "recycler.selector" (list . "controller") | fromYaml }}
{{- /* The cleanup Job finds a controller by its component label, its container's name and "run". It ignores a dry run, which owns nothing. */}}
{{- $controller := dict "app.kubernetes.io/component" "controller" }}
{{- if include "recycler.dryRun" . }}{{ $_ := set $controller "node-recycler/dry-run" "true" }}{{ end }}
{{- $config := include "recycler.config" . }}
{{- $key := include "recycler.keySecret" . | fromYaml }}
{{- $placeholders := include "recycler.placeholders" . | fromYaml }}

{{- $env := dict
  "WHITELIST_HOURS" .Values.whitelistHours
  "BLACKLIST_HOURS" .Values.blacklistHours
  "AVOID_HOURS" .Values.avoidHours
  "TIMEZONE" .Values.timezone
  "DRY_RUN" (.Values.dryRun | default "")
  "DRAIN_TIMEOUT" .Values.drainTimeout
  "INTERVAL" .Values.interval
  "PLACEHOLDER_IMAGE" $placeholders.image
  "PLACEHOLDER_PRIORITY_CLASS" $placeholders.priorityClass
  "QUEUE_URL" .Values.queueURL
  "WEBHOOK_TEMPLATE" .Values.webhook.template }}
{{- $env = merge $env (include "recycler.logFormat" . | fromYaml) }}
{{- if $config }}{{ $_ := set $env "CONFIG_FILE" "/etc/node-recycler/config.yaml" }}{{ end }}
{{- if $key }}{{ $_ := set $env "GOOGLE_APPLICATION_CREDENTIALS" "/var/run/secrets/google/key.json" }}{{ end }}

{{- /* Settings are read at start, so a change to them has to restart the pods. */}}
{{- $annotations := dict "checksum/settings" (list $config (include "recycler.keyFile" .) .Values.webhook .Values.alerts .Values.secret.workloadIdentityServiceAccount .Values.serviceAccount.annotations | toJson | sha256sum) }}
{{- if not .Values.serviceMonitor.enabled }}
{{- $annotations = merge $annotations (dict "prometheus.io/scrape" "true" "prometheus.io/port" (include "recycler.port" .) "prometheus.io/path" (include "recycler.metricsPath" .)) }}
{{- end }}
{{- range $name, $value := .Values.extraPodAnnotations }}{{ $_ := set $annotations $name $value }}{{ end -}}

apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "recycler.fullname" . | quote }}
  namespace: {{ quote .Release.Namespace }}
  labels:
    {{- include "recycler.labels" (list . "controller" $controller) | nindent 4 }}
spec:
  replicas: {{ int .Values.replicaCount }}
  {{- /* With a lease, the old leader may act until a new pod is ready. Without, two would act at once. */}}
  {{- if include "recycler.noLeaderElection" . }}
  strategy: {type: Recreate}
  {{- else }}
  strategy: {type: RollingUpdate, rollingUpdate: {maxSurge: 1, maxUnavailable: 0}}
  {{- end }}
  selector:
    matchLabels: {{ toJson $selector }}
  template:
    metadata:
      labels:
        {{- include "recycler.podLabels" (list . "controller" $controller) | nindent 8 }}
      annotations:
        {{- include "recycler.strings" $annotations | nindent 8 }}
    spec:
      serviceAccountName: {{ include "recycler.serviceAccount" . | quote }}
      {{- with include "recycler.priorityClass" . }}
      priorityClassName: {{ quote . }}
      {{- end }}
      {{- include "recycler.pod" (list . .Values) | nindent 6 }}
      affinity:
        {{- with .Values.affinity }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
        {{- if not (hasKey (.Values.affinity | default dict) "nodeAffinity") }}
        nodeAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              preference:
                matchExpressions:
                  - {key: cloud.google.com/gke-preemptible, operator: NotIn, values: ["true"]}
                  - {key: cloud.google.com/gke-spot, operator: NotIn, values: ["true"]}
                  - {key: eks.amazonaws.com/capacityType, operator: NotIn, values: [SPOT]}
                  - {key: karpenter.sh/capacity-type, operator: NotIn, values: [spot]}
        {{- end }}
      topologySpreadConstraints:
        {{- with .Values.topologySpreadConstraints }}
        {{- toYaml . | nindent 8 }}
        {{- else }}
        {{- range list "kubernetes.io/hostname" "topology.kubernetes.io/zone" }}
        - topologyKey: {{ . }}
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{ toJson $selector }}
          matchLabelKeys: [pod-template-hash]
        {{- end }}
        {{- end }}
      containers:
        - name: controller
          {{- include "recycler.container" (list . .Values.resources) | nindent 10 }}
          args:
            - run
            {{- range .Values.extraArgs }}
            - {{ include "recycler.text" . | toJson }}
            {{- end }}
          env:
            {{- include "recycler.env" (list $env .Values.extraEnv .Values.resources) | nindent 12 }}
            {{- if or .Values.webhook.url .Values.webhook.existingSecret }}
            {{- range list "url" "headers" "proxy" }}
            - name: WEBHOOK_{{ upper . }}
              valueFrom:
                secretKeyRef:
                  name: {{ $.Values.webhook.existingSecret | default (include "recycler.suffixedName" (list $ "webhook")) | quote }}
                  key: {{ . }}
                  optional: {{ ne . "url" }}
            {{- end }}
            {{- end }}
            {{- with .Values.alerts }}
            {{- $ours := include "recycler.suffixedName" (list $ "alerts") }}
            {{- if or .alertmanagerURL .prometheusURL }}
            - name: {{ if .alertmanagerURL }}ALERTMANAGER_URL{{ else }}PROMETHEUS_URL{{ end }}
              valueFrom:
                secretKeyRef: {name: {{ quote $ours }}, key: url}
            {{- end }}
            {{- if or .headers .existingSecret }}
            - name: ALERTS_HEADERS
              valueFrom:
                secretKeyRef: {name: {{ .existingSecret | default $ours | quote }}, key: headers}
            {{- end }}
            {{- end }}
          ports:
            - {name: http, containerPort: {{ include "recycler.port" . }}}
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            timeoutSeconds: 5
            periodSeconds: 5
          {{- if or $config $key }}
          volumeMounts:
            {{- if $config }}
            - {name: config, mountPath: /etc/node-recycler, readOnly: true}
            {{- end }}
            {{- if $key }}
            - {name: google-key, mountPath: /var/run/secrets/google, readOnly: true}
            {{- end }}
      volumes:
        {{- if $config }}
        - name: config
          configMap:
            name: {{ include "recycler.suffixedName" (list . "config") | quote }}
        {{- end }}
        {{- with $key }}
        - name: google-key
          secret:
            secretName: {{ quote .name }}
            items:
              - {key: {{ quote .key }}, path: key.json}
        {{- end }}
          {{- end }}
