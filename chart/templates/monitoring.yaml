{{- if .Values.serviceMonitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ include "recycler.fullname" . | quote }}
  namespace: {{ quote .Release.Namespace }}
  labels:
    {{- include "recycler.labels" (list . "controller" .Values.serviceMonitor.labels) | nindent 4 }}
spec:
  selector:
    matchLabels:
      {{- pick (include "recycler.labels" (list . "controller") | fromYaml) "app.kubernetes.io/name" "app.kubernetes.io/instance" | toYaml | nindent 6 }}
  endpoints:
    - port: http
      path: {{ include "recycler.metricsPath" . | quote }}
      interval: {{ .Values.serviceMonitor.interval | default "30s" | quote }}
{{- end }}
{{- if .Values.prometheusRule.enabled }}
{{- $values := .Values.prometheusRule }}
{{- $text := .Files.Get "files/alerts.yaml"
  | replace "AGENT_NAMESPACE" (.Values.agent.namespace | default .Release.Namespace)
  | replace "AGENT_NAME" (include "recycler.suffixedName" (list . "agent"))
  | replace "NAMESPACE" .Release.Namespace
  | replace "STUCK_MINUTES" (include "recycler.text" $values.stuckAfterMinutes)
  | replace "PAUSE_MINUTES" (include "recycler.text" $values.pauseForgottenAfterMinutes) }}
{{- $disabled := $values.disabled | default list }}
{{- /* A dry run takes no lease. It also drains nothing, so every preemptible node reaches its deadline. */}}
{{- if include "recycler.dryRun" . }}{{ $disabled = concat $disabled (list "NodeRecyclerNoLeader" "NodeRecyclerDeadlineNear") }}{{ end }}
{{- if not .Values.agent.enabled }}{{ $disabled = append $disabled "NodeRecyclerAgentBlind" }}{{ end }}
{{- $rules := list }}
{{- range ($text | fromYaml).rules }}
{{- if not (has .alert $disabled) }}
{{- $_ := set .annotations "runbook_url" (print ($values.runbookURL | default "docs/alerts.md") "#" (lower .alert)) }}
{{- $rules = append $rules (set . "labels" (merge (include "recycler.strings" $values.alertLabels | fromYaml) .labels)) }}
{{- end }}
{{- end }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ include "recycler.fullname" . | quote }}
  namespace: {{ quote .Release.Namespace }}
  labels:
    {{- include "recycler.labels" (list . "controller" $values.labels) | nindent 4 }}
spec:
  groups:
    - name: node-recycler
      rules:
        {{- toYaml $rules | nindent 8 }}
{{- end }}
{{- if .Values.dashboard.enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "recycler.suffixedName" (list . "grafana") | quote }}
  namespace: {{ quote .Release.Namespace }}
  labels:
    {{- include "recycler.labels" (list . "controller" .Values.dashboard.labels) | nindent 4 }}
data:
  node-recycler.json: |
    {{- .Files.Get "files/dashboard.json" | nindent 4 }}
{{- end }}
