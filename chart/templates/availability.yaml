{{- if .Values.podDisruptionBudget.enabled }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ include "recycler.fullname" . | quote }}
  namespace: {{ quote .Release.Namespace }}
  labels:
    {{- include "recycler.labels" (list . "controller") | nindent 4 }}
spec:
  # Neither a lone replica nor one that is not ready may hold up a drain.
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "recycler.selector" (list . "controller") | nindent 6 }}
{{- end }}
{{- if .Values.priorityClass.create }}
---
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: {{ include "recycler.priorityClass" . | quote }}
  labels:
    {{- include "recycler.labels" (list . "controller") | nindent 4 }}
value: {{ int .Values.priorityClass.value }}
description: node-recycler has to find room in a cluster that is losing nodes.
{{- end }}
