{{- with include "recycler.config" . }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "recycler.suffixedName" (list $ "config") | quote }}
  namespace: {{ quote $.Release.Namespace }}
  labels:
    {{- include "recycler.labels" (list $ "controller") | nindent 4 }}
data:
  {{- toYaml (dict "config.yaml" .) | nindent 2 }}
{{- end }}
