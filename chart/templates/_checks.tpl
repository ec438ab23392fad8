{{/*
Mistakes that the schema cannot see, or cannot explain. "node-recycler check --values"
runs this template too, so every "fail" of the chart belongs here.
*/}}
{{- define "recycler.checks" -}}
{{- /* Helm does not render a subchart that its condition turns off. */}}
{{- if and (kindIs "bool" .Values.enabled) (not .Values.enabled) }}
{{- fail (printf "enabled is false, but the chart would still be installed. In the parent chart, add \"condition: %s.enabled\" to this dependency." .Chart.Name) }}
{{- end }}
{{- $repository := .Values.image.repository | default "" }}
{{- if not $repository }}
{{- fail "image.repository is empty. No image is published: build and push your own (docs/install.md), and set image.repository to it." }}
{{- end }}
{{- if contains "estafette-gke-preemptible-killer" (base $repository) }}
{{- fail (printf "image.repository is %s, which is estafette's image and not node-recycler. Build and push your own (docs/install.md), then add --set image.repository=REPOSITORY --set-string image.tag=TAG. Your other values can stay." $repository) }}
{{- end }}
{{- if regexMatch "[:@]" (base $repository) }}
{{- fail (printf "image.repository %s has a tag or a digest in it. Move that to image.tag or image.digest." $repository) }}
{{- end }}
{{- if kindIs "float64" .Values.image.tag }}
{{- fail "image.tag was read as a number, which makes 1.1 of 1.10. Put it in quotes." }}
{{- end }}
{{- if and (kindIs "string" .Values.config) (regexMatch `^([\s\pZ\pC]|---|null|Null|NULL|~)*$` (toString .Values.config)) }}
{{- fail "config is an empty text, as after a failed export. Write the settings again, or leave config out to use the defaults." }}
{{- end }}

{{- range $name, $value := dict "WEBHOOK_URL" "url" "WEBHOOK_HEADERS" "headers" "WEBHOOK_PROXY" "proxy" }}
{{- if include "recycler.setting" (list $ $name) }}
{{- fail (printf "%s is a secret, and config, extraEnv and extraArgs are not. Set webhook.%s or webhook.existingSecret instead." $name $value) }}
{{- end }}
{{- end }}
{{- with .Values.webhook }}
{{- if and .existingSecret (or .url .headers .proxy) }}
{{- fail "webhook.existingSecret is set, and so is webhook.url, webhook.headers or webhook.proxy. Put those in the Secret, or unset it." }}
{{- end }}
{{- if and (or .headers .proxy) (not .url) }}
{{- fail "webhook.headers and webhook.proxy do nothing without webhook.url. Set it." }}
{{- end }}
{{- end }}

{{- range $name, $value := dict "ALERTMANAGER_URL" "alerts.alertmanagerURL" "PROMETHEUS_URL" "alerts.prometheusURL" "ALERTS_HEADERS" "alerts.headers or alerts.existingSecret" }}
{{- if include "recycler.setting" (list $ $name) }}
{{- fail (printf "%s may have a secret in it, and config, extraEnv and extraArgs are not secret. Set %s instead." $name $value) }}
{{- end }}
{{- end }}
{{- with .Values.alerts }}
{{- if and .alertmanagerURL .prometheusURL }}
{{- fail "alerts.alertmanagerURL is set, and so is alerts.prometheusURL. Keep one. Only Alertmanager knows which alerts are silenced." }}
{{- end }}
{{- if and .existingSecret .headers }}
{{- fail "alerts.existingSecret is set, and so is alerts.headers. Put the headers in the Secret, or unset it." }}
{{- end }}
{{- if and (or .headers .existingSecret) (not (or .alertmanagerURL .prometheusURL)) }}
{{- fail "alerts.headers and alerts.existingSecret do nothing without alerts.alertmanagerURL or alerts.prometheusURL. Set one of those. The URL is not read from your Secret, so leave any password out of it: a password belongs in an Authorization header." }}
{{- end }}
{{- end }}

{{- range $name, $value := dict "WHITELIST_HOURS" "whitelistHours" "BLACKLIST_HOURS" "blacklistHours" "AVOID_HOURS" "avoidHours" "TIMEZONE" "timezone" "DRY_RUN" "dryRun" "QUEUE_URL" "queueURL" }}
{{- if and (get $.Values $value) (include "recycler.setting" (list $ $name)) }}
{{- fail (printf "%s is set, and so is %s in config, extraEnv or extraArgs. One would silently replace the other: keep one." $value $name) }}
{{- end }}
{{- end }}
{{- if and .Values.placeholders.priorityClass.name (include "recycler.setting" (list . "PLACEHOLDER_PRIORITY_CLASS")) }}
{{- fail "placeholders.priorityClass.name is set, and so is PLACEHOLDER_PRIORITY_CLASS in config, extraEnv or extraArgs. One would silently replace the other: keep one." }}
{{- end }}

{{- if and (gt (int .Values.replicaCount) 1) (include "recycler.noLeaderElection" .) }}
{{- fail "With LEADER_ELECT false, every replica would retire nodes. Remove it, or set replicaCount to 1." }}
{{- end }}

{{- if and (include "recycler.keySecret" . | fromYaml).ours (not .Values.secret.useGcpServiceAccountAnnotation) }}
{{- if not (include "recycler.keyFile" . | fromJson).type }}
{{- fail "secret.googleServiceAccountKeyfileJson is not a JSON key file. Give its content with --set-file, and set secret.valuesAreBase64Encoded only if that is in base64." }}
{{- end }}
{{- end }}
{{- if and .Values.agent.enabled (not (include "recycler.servesPolicies" .)) }}
{{- fail "The agent needs Kubernetes 1.30, for the admission policy that keeps it from changing other Nodes. Upgrade the cluster, or set agent.enabled to false. With helm template, give the cluster's version in --kube-version." }}
{{- end }}
{{- if and .Values.serviceAccount.annotations (not .Values.serviceAccount.create) }}
{{- fail "serviceAccount.annotations do nothing while serviceAccount.create is false. Annotate your own ServiceAccount instead." }}
{{- end }}
{{- end }}
