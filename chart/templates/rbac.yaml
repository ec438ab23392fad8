{{- if .Values.rbac.enable }}
{{- $grant := dict "root" . "component" "controller" "name" (include "recycler.fullname" .) "account" (include "recycler.serviceAccount" .) "namespace" .Release.Namespace }}
{{ include "recycler.grant" (set $grant "kind" "ClusterRole") }}
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [get, list, watch, patch, delete]}
  - {apiGroups: [""], resources: [pods], verbs: [list, watch, delete]}
  - {apiGroups: [""], resources: [pods/eviction], verbs: [create]}
  - {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [list]}
  - {apiGroups: [storage.k8s.io], resources: [volumeattachments], verbs: [list, watch]}
  - {apiGroups: [""], resources: [persistentvolumeclaims], verbs: [get]}
  - {apiGroups: [""], resources: [events], verbs: [create]}
{{ include "recycler.grant" (set $grant "kind" "Role") }}
rules:
  # RBAC cannot limit create to a name.
  - {apiGroups: [""], resources: [configmaps], verbs: [create]}
  - {apiGroups: [""], resources: [configmaps], resourceNames: [node-recycler], verbs: [get, list, watch, patch]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [node-recycler], verbs: [get, update]}
{{- end }}
