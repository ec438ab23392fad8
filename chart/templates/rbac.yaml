{{- if .Values.rbac.enable }}
{{- $grant := dict "root" . "component" "controller" "name" (include "recycler.fullname" .) "account" (include "recycler.serviceAccount" .) "namespace" .Release.Namespace }}
{{ include "recycler.grant" (set $grant "kind" "ClusterRole") }}
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [get, list, watch, patch, delete]}
  - {apiGroups: [""], resources: [pods], verbs: [list, watch, delete]}
  - {apiGroups: [""], resources: [pods/eviction], verbs: [create]}
  - {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [list, watch]}
  - {apiGroups: [storage.k8s.io], resources: [volumeattachments], verbs: [list, watch]}
  - {apiGroups: [""], resources: [persistentvolumeclaims], verbs: [get]}
  - {apiGroups: [""], resources: [persistentvolumes], verbs: [get]}
  - {apiGroups: [""], resources: [namespaces], verbs: [list, watch]}
  - {apiGroups: [""], resources: [services], verbs: [list, watch]}
  - {apiGroups: [apps], resources: [deployments], verbs: [list, watch]}
  - {apiGroups: [apps], resources: [statefulsets], verbs: [list, watch]}
  - {apiGroups: [admissionregistration.k8s.io], resources: [mutatingwebhookconfigurations], verbs: [list, watch]}
  - {apiGroups: [admissionregistration.k8s.io], resources: [validatingwebhookconfigurations], verbs: [list, watch]}
  - {apiGroups: [""], resources: [events], verbs: [create]}
  {{- if include "recycler.startFirst" . }}
  - {apiGroups: [apps], resources: [replicasets], verbs: [get]}
  {{- end }}
  {{- if include "recycler.mayPatchPods" . }}
  # START_FIRST. An admission policy limits what a patch may change.
  - {apiGroups: [""], resources: [pods], verbs: [patch]}
  {{- end }}
{{ include "recycler.grant" (set $grant "kind" "Role") }}
rules:
  # RBAC cannot limit create to a name.
  - {apiGroups: [""], resources: [configmaps], verbs: [create]}
  - {apiGroups: [""], resources: [configmaps], resourceNames: [node-recycler], verbs: [get, list, watch, patch]}
  - {apiGroups: [""], resources: [configmaps], resourceNames: [node-recycler-history], verbs: [get, update]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [node-recycler], verbs: [get, update]}
  {{- if (include "recycler.placeholders" . | fromYaml).mayCreate }}
  # MAKE_ROOM. An admission policy limits this to placeholders.
  - {apiGroups: [""], resources: [pods], verbs: [create]}
  {{- end }}
{{- end }}
