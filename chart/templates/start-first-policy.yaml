{{- if include "recycler.mayPatchPods" . }}
{{- $name := print (include "recycler.fullname" .) "-start-first" }}
{{ include "recycler.startFirstPolicy" (dict "root" . "component" "controller" "name" $name "account" (include "recycler.serviceAccount" .)) }}
{{- end }}

{{- /*
RBAC can only let us patch all of a pod or none of it, and a patch can replace
a pod's image. This allows only detaching a pod from its ReplicaSet, and undoing that.
It takes the dict of recycler.policy, with the account that it limits.
*/}}
{{- define "recycler.startFirstPolicy" -}}
{{ include "recycler.policy" . }}
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [UPDATE]}
  matchConditions:
    - name: is-the-{{ .component }}
      expression: request.userInfo.username == "system:serviceaccount:{{ .root.Release.Namespace }}:{{ .account }}"
  variables:
    - name: oldLabels
      expression: oldObject.metadata.?labels.orValue({})
    - name: labels
      expression: object.metadata.?labels.orValue({})
    - name: oldAnnotations
      expression: oldObject.metadata.?annotations.orValue({})
    - name: annotations
      expression: object.metadata.?annotations.orValue({})
    # Each of these four is a list of one hash, or is empty.
    - name: oldHash
      expression: variables.oldLabels.filter(key, key == "pod-template-hash").map(key, variables.oldLabels[key])
    - name: hash
      expression: variables.labels.filter(key, key == "pod-template-hash").map(key, variables.labels[key])
    - name: oldSaved
      expression: variables.oldAnnotations.filter(key, key == "node-recycler/pod-template-hash").map(key, variables.oldAnnotations[key])
    - name: saved
      expression: variables.annotations.filter(key, key == "node-recycler/pod-template-hash").map(key, variables.annotations[key])
    - name: wasDetached
      expression: '"node-recycler/detached" in variables.oldLabels'
    - name: detached
      expression: '"node-recycler/detached" in variables.labels'
    # These options keep Argo CD from pruning a detached pod.
    - name: argoOptions
      expression: '{"argocd.argoproj.io/sync-options": "Prune=false", "argocd.argoproj.io/compare-options": "IgnoreExtraneous"}'
    - name: whileDetached
      expression: 'variables.detached ? variables.annotations : variables.oldAnnotations'
    - name: whileAttached
      expression: 'variables.detached ? variables.oldAnnotations : variables.annotations'
  validations:
    - expression: >-
        object.?spec == oldObject.?spec &&
        object.?status == oldObject.?status &&
        object.metadata.?finalizers == oldObject.metadata.?finalizers &&
        object.metadata.?ownerReferences == oldObject.metadata.?ownerReferences &&
        object.metadata.?generateName == oldObject.metadata.?generateName &&
        [variables.oldLabels, variables.labels].all(labels, labels.all(key,
          key in ["pod-template-hash", "node-recycler/detached"] || variables.oldLabels[?key] == variables.labels[?key])) &&
        [variables.oldAnnotations, variables.annotations].all(annotations, annotations.all(key,
          key == "node-recycler/pod-template-hash" || key in variables.argoOptions ||
          variables.oldAnnotations[?key] == variables.annotations[?key]))
      reason: Forbidden
      message: node-recycler may change only the labels pod-template-hash and node-recycler/detached, the annotation node-recycler/pod-template-hash, and two options of Argo CD
    # A detach may put our option in front of the pod's own list, and giving the pod back may take it away.
    - expression: >-
        variables.argoOptions.all(key,
          variables.oldAnnotations[?key] == variables.annotations[?key] ||
          variables.detached != variables.wasDetached &&
            variables.whileDetached[?key].orValue("") ==
              variables.argoOptions[key] + (key in variables.whileAttached ? "," + variables.whileAttached[key] : ""))
      reason: Forbidden
      message: node-recycler may only add Prune=false and IgnoreExtraneous to the options of Argo CD when it detaches a pod, and remove them when it gives the pod back
    # A pod without the label has its hash in the annotation. No patch may change or lose a pod's hash, or invent a saved one.
    - expression: >-
        (size(variables.hash) > 0 ? variables.hash : variables.saved) ==
          (size(variables.oldHash) > 0 ? variables.oldHash : variables.oldSaved) &&
        (size(variables.hash) == 0 || size(variables.saved) == 0 || variables.saved == variables.oldSaved)
      reason: Forbidden
      message: node-recycler may change only where a pod's hash is kept, in the label pod-template-hash or in the annotation node-recycler/pod-template-hash
{{- end }}
