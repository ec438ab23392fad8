{{/*
The rights that RBAC cannot make narrow enough. Each is granted only together with the
admission policy that limits it. With rbac.enable false the chart still installs the
policies, which then limit the user's own roles.
*/}}

{{/*
Not empty if the cluster serves ValidatingAdmissionPolicy. Without a cluster,
as in "helm template", Helm knows no kinds, so the Kubernetes version decides.
*/}}
{{- define "recycler.servesPolicies" -}}
{{- $served := .Capabilities.APIVersions }}
{{- if $served.Has "admissionregistration.k8s.io/v1/ValidatingAdmissionPolicy" }}true
{{- else if and (not ($served.Has "apps/v1/Deployment")) (semverCompare ">=1.30.0-0" .Capabilities.KubeVersion.Version) }}true
{{- end }}
{{- end }}

{{/*
The placeholder pods, as YAML:
  image, priorityClass       what the controller is given; without a class it makes no placeholders
  mayCreate                  whether the controller gets the right to create pods
  createClass, createPolicy  whether the chart creates the class and the admission policy
  lacks                      "policy" or "class", if MAKE_ROOM is on and has to be skipped
*/}}
{{- define "recycler.placeholders" -}}
{{- $class := .Values.placeholders.priorityClass }}
{{- $name := include "recycler.setting" (list . "PLACEHOLDER_PRIORITY_CLASS") | default $class.name }}
{{- $createClass := ternary $class.create (and .Values.priorityClass.create (not $name)) (kindIs "bool" $class.create) }}
{{- $wantsPolicy := .Values.placeholders.admissionPolicy }}
{{- $mayCreate := false }}
{{- $lacks := "" }}
{{- if include "recycler.onAnywhere" (list . "MAKE_ROOM" "true") }}
{{- if and $wantsPolicy (not (include "recycler.servesPolicies" .)) }}
{{- $lacks = "policy" }}
{{- $name = "" }}
{{- else if not (or $name $createClass) }}
{{- $lacks = "class" }}
{{- else }}
{{- $mayCreate = true }}
{{- $name = $name | default (include "recycler.clusterWideName" (list . (print (include "recycler.fullname" .) "-placeholder"))) }}
{{- end }}
{{- end }}
{{- toYaml (dict
  "image" (include "recycler.setting" (list . "PLACEHOLDER_IMAGE") | default (include "recycler.image" .))
  "priorityClass" $name
  "mayCreate" $mayCreate
  "createClass" (and $mayCreate $createClass)
  "createPolicy" (and $mayCreate $wantsPolicy)
  "lacks" $lacks) }}
{{- end }}

{{/* Not empty if START_FIRST is on, at the top level or for some pool. */}}
{{- define "recycler.startFirst" -}}
{{ include "recycler.onAnywhere" (list . "START_FIRST" "true") }}
{{- end }}

{{/* Not empty if the controller and the cleanup Job get the right to patch pods. */}}
{{- define "recycler.mayPatchPods" -}}
{{- if include "recycler.servesPolicies" . }}{{ include "recycler.startFirst" . }}{{ end }}
{{- end }}
