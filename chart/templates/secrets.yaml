{{- $key := include "recycler.keySecret" . | fromYaml }}
{{- if $key.ours }}
---
apiVersion: v1
kind: Secret
metadata:
  name: {{ quote $key.name }}
  namespace: {{ quote .Release.Namespace }}
  labels:
    {{- include "recycler.labels" (list . "controller") | nindent 4 }}
{{- if .Values.secret.useGcpServiceAccountAnnotation }}
  annotations:
    estafette.io/gcp-service-account: "true"
    estafette.io/gcp-service-account-name: {{ quote $key.name }}
{{- else }}
data:
  {{ $key.key }}: {{ include "recycler.keyFile" . | b64enc | quote }}
{{- end }}
type: Opaque
{{- end }}
{{- $alerts := .Values.alerts | default dict }}
{{- $servers := dict "webhook" .Values.webhook "alerts" (dict "url" (or $alerts.alertmanagerURL $alerts.prometheusURL) "headers" $alerts.headers) }}
{{- range $suffix, $server := $servers }}
{{- if $server.url }}
---
apiVersion: v1
kind: Secret
metadata:
  name: {{ include "recycler.suffixedName" (list $ $suffix) | quote }}
  namespace: {{ quote $.Release.Namespace }}
  labels:
    {{- include "recycler.labels" (list $ "controller") | nindent 4 }}
type: Opaque
data:
  url: {{ b64enc $server.url | quote }}
  {{- with $server.headers }}
  headers: {{ include "recycler.strings" . | fromYaml | toJson | b64enc | quote }}
  {{- end }}
  {{- with $server.proxy }}
  proxy: {{ b64enc . | quote }}
  {{- end }}
{{- end }}
{{- end }}
