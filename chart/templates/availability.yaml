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
  # A single replica, or one that is not ready, must not block a drain.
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
description: node-recycler must be scheduled even in a cluster that is losing nodes.
{{- end }}
