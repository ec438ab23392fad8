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
{{- if .Values.webhook.url }}
---
apiVersion: v1
kind: Secret
metadata:
  name: {{ include "recycler.suffixedName" (list . "webhook") | quote }}
  namespace: {{ quote .Release.Namespace }}
  labels:
    {{- include "recycler.labels" (list . "controller") | nindent 4 }}
type: Opaque
data:
  url: {{ b64enc .Values.webhook.url | quote }}
  {{- with .Values.webhook.headers }}
  headers: {{ include "recycler.strings" . | fromYaml | toJson | b64enc | quote }}
  {{- end }}
  {{- with .Values.webhook.proxy }}
  proxy: {{ b64enc . | quote }}
  {{- end }}
{{- end }}
