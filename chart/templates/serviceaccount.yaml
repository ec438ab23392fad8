{{- if .Values.serviceAccount.create }}
{{- $annotations := deepCopy (.Values.serviceAccount.annotations | default dict) }}
{{- with .Values.secret.workloadIdentityServiceAccount }}
{{- $_ := set $annotations "iam.gke.io/gcp-service-account" . }}
{{- end }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ include "recycler.serviceAccount" . | quote }}
  namespace: {{ quote .Release.Namespace }}
  labels:
    {{- include "recycler.labels" (list . "controller") | nindent 4 }}
  {{- with $annotations }}
  annotations:
    {{- include "recycler.strings" . | nindent 4 }}
  {{- end }}
{{- end }}
