package kube

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"
	"unicode"

	corev1 "k8s.io/api/core/v1"

	"node-recycler/internal/fleet"
	"node-recycler/internal/input"
)

const (
	karpenterDoNotDisrupt = "karpenter.sh/do-not-disrupt"
	autoscalerSafeToEvict = "cluster-autoscaler.kubernetes.io/safe-to-evict"
)

var doNotDisruptKeys = [...]string{fleet.DoNotDisrupt, karpenterDoNotDisrupt}

// readDoNotDisrupt reads the value of a do-not-disrupt mark. One that cannot be read
// protects for ever, because whoever wrote it most likely wanted protection.
func (r Reader) readDoNotDisrupt(value string) (forever bool, limited fleet.Postponement, err error) {
	if yes, err := input.Bool(value); err == nil {
		return yes, limited, nil
	}
	// A duration needs a unit, because "24" is more likely to mean hours than seconds.
	if d, err := input.Duration(value); err == nil && strings.ContainsFunc(value, unicode.IsLetter) {
		return false, fleet.Postponement{For: d}, nil
	}
	// With the zero time as now, a time that has no date, such as "tomorrow", is refused.
	if at, err := input.Time(value, time.Time{}, cmp.Or(r.Location, time.UTC)); err == nil {
		return false, fleet.Postponement{Until: at}, nil
	}
	return true, limited, fmt.Errorf(`%s cannot be read and counts as "true"; write "true", "false", a duration such as "2h", or a time such as "2027-03-01T22:00:00Z"`, input.Quote(value))
}

// readNodeProtection returns a sentence for each mark that it cannot read. Of several marks, the longest applies.
func (r Reader) readNodeProtection(n *fleet.Node, what string, marks map[string]string) (damage []string) {
	for _, key := range doNotDisruptKeys {
		value, ok := marks[key]
		if !ok {
			continue
		}
		forever, limited, err := r.readDoNotDisrupt(value)
		if err != nil {
			damage = append(damage, fmt.Sprintf("%s %s: %v", what, key, err))
		}
		n.DoNotDisrupt = n.DoNotDisrupt || forever
		n.Postponed.For = max(n.Postponed.For, limited.For)
		if limited.Until.After(n.Postponed.Until) {
			n.Postponed.Until = limited.Until
		}
	}
	return damage
}

// hasRun reports whether any container of the pod has started. Until then, the pod has no work that a mark could protect.
func hasRun(pod *corev1.Pod) bool {
	started := func(c corev1.ContainerStatus) bool {
		return c.State.Running != nil || c.State.Terminated != nil || c.LastTerminationState.Terminated != nil
	}
	return pod.Status.Phase == corev1.PodRunning ||
		slices.ContainsFunc(pod.Status.InitContainerStatuses, started) || slices.ContainsFunc(pod.Status.ContainerStatuses, started)
}

// podProtection returns the annotation that protects the pod for longest, and when
// that ends, if it does.
func (r Reader) podProtection(pod *corev1.Pod) (by string, until time.Time) {
	for _, key := range doNotDisruptKeys {
		value, ok := pod.Annotations[key]
		if !ok {
			continue
		}
		forever, limited, err := r.readDoNotDisrupt(value)
		switch started := pod.Status.StartTime; {
		case err != nil:
			return fmt.Sprintf("%s (%v)", key, err), time.Time{}
		case forever, limited.For > 0 && started == nil: // A duration counts from the pod's start.
			return key, time.Time{}
		case limited.For > 0:
			limited.Until = started.UTC().Add(limited.For)
		}
		if limited.Until.After(until) {
			by, until = key, limited.Until
		}
	}
	value, ok := pod.Annotations[autoscalerSafeToEvict]
	switch safe, err := input.Bool(value); {
	case !ok || safe:
		return by, until
	case err == nil:
		return autoscalerSafeToEvict + "=false", time.Time{}
	case strings.EqualFold(input.Trim(value), "on-completion"):
		return autoscalerSafeToEvict + "=on-completion", time.Time{}
	}
	return fmt.Sprintf(`%s (%s cannot be read and counts as "false"; write "true", "false" or "on-completion")`, autoscalerSafeToEvict, input.Quote(value)), time.Time{}
}
