package kube

import "strings"

// argoOptions are the options that keep Argo CD away from a detached pod, by their annotation. With label tracking,
// Argo CD takes a pod that has no owner for a resource that is missing from Git, and prunes it.
//
// Each annotation is a list that is separated by commas. Our option always goes in front
// of the pod's own list, so that taking it away again leaves exactly what was there.
var argoOptions = map[string]string{
	"argocd.argoproj.io/sync-options":    "Prune=false",
	"argocd.argoproj.io/compare-options": "IgnoreExtraneous",
}

// argoAnnotations returns those of a pod's annotations that withArgoOptions reads. Most pods have none.
func argoAnnotations(annotations map[string]string) (kept map[string]string) {
	for key := range argoOptions {
		own, ok := annotations[key]
		if !ok {
			continue
		}
		if kept == nil {
			kept = map[string]string{}
		}
		kept[key] = own
	}
	return kept
}

// withArgoOptions returns the edits that add our options to a pod with these annotations.
func withArgoOptions(annotations map[string]string) edits {
	changes := edits{}
	for key, option := range argoOptions {
		if own, ok := annotations[key]; ok {
			option += "," + own
		}
		changes[key] = &option
	}
	return changes
}

// withoutArgoOptions returns the edits that undo withArgoOptions. It leaves an annotation that someone has replaced since.
func withoutArgoOptions(annotations map[string]string) edits {
	changes := edits{}
	for key, option := range argoOptions {
		if annotations[key] == option {
			changes[key] = nil
		} else if own, ok := strings.CutPrefix(annotations[key], option+","); ok {
			changes[key] = &own
		}
	}
	return changes
}
