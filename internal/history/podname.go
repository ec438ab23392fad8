package history

import (
	"regexp"
	"strings"
)

const (
	// generated is one of the characters of which Kubernetes makes hashes and random suffixes. They spell no word.
	generated = `[bcdfghjklmnpqrstvwxz2456789]`
	// Kubernetes cuts a generated name at maxGeneratedName, of which the last randomLength characters are random.
	maxGeneratedName, randomLength = 63, 5
)

var (
	// podSuffix is what a controller adds to its own name and a dash, to name a pod.
	podSuffix = regexp.MustCompile(`^(` + strings.Join([]string{
		`[0-9]+`,                             // a StatefulSet
		generated + `{6,10}-[a-z0-9]{5}`,     // a Deployment
		`([0-9]+-){0,2}` + generated + `{5}`, // a ReplicaSet or a Job, with a CronJob's time and an Indexed Job's index
	}, "|") + `)$`)
	// cutHash is the start of a Deployment's hash.
	cutHash = regexp.MustCompile(`^` + generated + `{1,10}$`)
)

// NamesPod reports whether a name, after an optional namespace and a slash, is that of a pod or of its workload.
// pod is a namespace/name. A name that ends in a slash or a dash names every pod that starts with it.
//
// The history has only the names of pods, so the workload is found from the way in which Kubernetes names them.
func NamesPod(name, pod string) bool {
	podNamespace, podName, _ := strings.Cut(pod, "/")
	namespace, rest, hasNamespace := strings.Cut(name, "/")
	if hasNamespace {
		name = rest
	}
	switch {
	case hasNamespace && namespace != podNamespace:
		return false
	case name == "", strings.HasSuffix(name, "-"):
		return strings.HasPrefix(podName, name)
	}
	return podName == name || isPodOf(name, podName)
}

func isPodOf(workload, pod string) bool {
	prefix := workload + "-"
	suffix, hasPrefix := strings.CutPrefix(pod, prefix)
	if hasPrefix && podSuffix.MatchString(suffix) {
		return true
	}
	if len(pod) != maxGeneratedName {
		return false
	}
	kept := pod[:maxGeneratedName-randomLength]
	return strings.HasPrefix(prefix, kept) || hasPrefix && cutHash.MatchString(strings.TrimPrefix(kept, prefix))
}
