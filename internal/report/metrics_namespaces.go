package report

import (
	"strings"
	"sync"

	"github.com/prometheus/client_golang/prometheus"

	"node-recycler/internal/fleet"
)

const (
	// maxNamespaces is how many namespaces get series of their own. Some clusters make one for every build.
	maxNamespaces = 200
	// otherNamespaces stands for the rest. No namespace can have this name.
	otherNamespaces = "_other"
	// namespaceLabel is not "namespace", which Prometheus sets to the namespace of our own pod.
	namespaceLabel = "workload_namespace"
)

// namespaceCounters count disruptions by the namespace of their workload.
type namespaceCounters struct {
	disruptions, downSeconds *prometheus.CounterVec

	mu    sync.Mutex
	known map[string]bool
}

func (c *namespaceCounters) record(e fleet.Event) {
	for _, d := range e.ForOwners() {
		namespace, _, _ := strings.Cut(d.Pod, "/")
		label := c.label(namespace)
		c.disruptions.WithLabelValues(label, string(d.Reason)).Inc()
		if d.IsOutage() {
			c.downSeconds.WithLabelValues(label).Add(float64(max(d.Seconds, 0)))
		}
	}
}

func (c *namespaceCounters) label(namespace string) string {
	namespace = truncate(namespace, maxLabel)
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.known[namespace] && len(c.known) >= maxNamespaces {
		return otherNamespaces
	}
	c.known[namespace] = true
	return namespace
}
