{{/* What the controller, the agent and the cleanup Job have in common. */}}

{{/* (list $ placement), where placement has a nodeSelector and tolerations. */}}
{{- define "recycler.pod" -}}
{{- $ := first . -}}
automountServiceAccountToken: true
enableServiceLinks: false
securityContext: {{ toJson ($.Values.podSecurityContext | default dict) }}
{{- with $.Values.imagePullSecrets }}
imagePullSecrets: {{ toJson . }}
{{- end }}
{{- with (last .).nodeSelector }}
nodeSelector:
  {{- include "recycler.strings" . | nindent 2 }}
{{- end }}
{{- with (last .).tolerations }}
tolerations: {{ toJson . }}
{{- end }}
{{- end }}

{{/* (list $ resources) */}}
{{- define "recycler.container" -}}
{{- $ := first . -}}
image: {{ include "recycler.image" $ | toJson }}
imagePullPolicy: {{ $.Values.image.pullPolicy | default "IfNotPresent" }}
terminationMessagePolicy: FallbackToLogsOnError
securityContext: {{ toJson ($.Values.securityContext | default dict) }}
resources: {{ toJson (last . | default dict) }}
{{- end }}
