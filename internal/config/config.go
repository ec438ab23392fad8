// Package config declares every setting once, and works out its value from
// flags, variables, a YAML file and the settings that a controller publishes.
// It must not contact anything, or put a secret into an error or a warning.
package config

import (
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/labels"

	"node-recycler/internal/alerts"
	"node-recycler/internal/fleet"
	"node-recycler/internal/input"
	"node-recycler/internal/plan"
)

// Config is the checked value of every setting. Make one with [Load].
type Config struct {
	Plan plan.Settings
	// Warnings are about settings that are valid but probably a mistake.
	// Those that depend on the date come from CalendarWarnings.
	Warnings []string

	// PoolLabel is the key of the label that names a node's pool; empty for the clouds' own labels.
	PoolLabel string

	Interval          time.Duration
	DryRun            bool
	LeaderElect       bool
	CleanShutdownPods bool

	// Kubeconfig is a path, or a list of them as in the KUBECONFIG variable.
	Kubeconfig   string
	Context      string
	Namespace    string // as asked for with --namespace
	PodNamespace string
	PodName      string
	NodeName     string

	MetricsAddress string
	MetricsPath    string
	// PublicStatusPage serves the page and /api to other pods too.
	PublicStatusPage bool

	LogFormat string // "text" or "json"
	LogLevel  string // "debug", "info", "warn" or "error"

	GCPEndpoint string
	AWSEndpoint string
	AWSRegion   string
	Queue       Queue
	Webhook     Webhook
	// Alerts are what this process would ask. What holds nodes is in Plan.
	Alerts alerts.Options

	Placeholders Placeholders

	filters  labels.Selector
	selector labels.Selector // nil for GKE's preemptible and Spot nodes
	given    layer           // from flags, variables and the file
	final    layer           // given, on top of what a controller has published

	// hasAlertsURL means that the controller has ALERTMANAGER_URL or PROMETHEUS_URL. It may be another process.
	hasAlertsURL bool
	// fromChartValues means that the settings were read from a values file of the chart.
	fromChartValues bool
}

// Placeholders says how the pods that hold room are made.
type Placeholders struct{ Image, PriorityClass string }

// Queue is the SQS source of notices.
type Queue struct {
	URL        string // empty if the queue is off
	Visibility time.Duration
	// ManagedTag is the tag that an instance must have; empty for no such check.
	ManagedTag string
	// DeleteUnknown deletes messages about instances that are not nodes of this cluster.
	DeleteUnknown bool
}

// Webhook says where notifications go. All but Format and Template are secret.
type Webhook struct {
	URL      string // empty for no notifications
	Proxy    string
	Headers  map[string]string
	Format   string // "auto", "slack", "teams" or "google-chat"
	Template string
}

// Scope applies the selectors to the labels of a node.
func (c *Config) Scope(nodeLabels map[string]string) fleet.Scope {
	set := labels.Set(nodeLabels)
	selected := set["cloud.google.com/gke-preemptible"] == "true" || set["cloud.google.com/gke-spot"] == "true"
	if c.selector != nil {
		selected = c.selector.Matches(set)
	}
	scope := fleet.Scope{Filtered: c.filters == nil || c.filters.Matches(set)}
	scope.Managed = scope.Filtered && selected
	if i := slices.IndexFunc(c.final.pools, func(p pool) bool { return p.selector.Matches(set) }); i >= 0 {
		scope.Override = c.final.pools[i].name
	}
	return scope
}

// Conditions returns the node conditions that repair watches in any pool,
// besides Ready False and Unknown.
func (c *Config) Conditions() (names []string) {
	for _, l := range append([]pool{{layer: c.final}}, c.final.pools...) {
		for _, t := range l.conditions {
			names = append(names, t.Condition)
		}
	}
	return slices.Compact(slices.Sorted(slices.Values(names)))
}

// Location is the zone of TIMEZONE, in which people read and type times.
func (c *Config) Location() *time.Location { return c.Plan.Default.Calendar.Location() }

// HasOwnCalendar reports whether hours or a file were given to this process.
func (c *Config) HasOwnCalendar() bool {
	return slices.ContainsFunc([]string{whitelist, blacklist, avoid, configFile}, func(name string) bool {
		_, given := c.given.values[name]
		return given
	})
}

// Origin says where the setting with this variable's name was given. It is empty for a variable or a default.
func (c *Config) Origin(name string) string { return c.final.values[name].origin }

// HasNodeSelector reports whether NODE_SELECTOR is set. Without it, only GKE's nodes can be managed.
func (c *Config) HasNodeSelector() bool { return c.selector != nil }

// TurnsOn reports whether someone has written true for a setting, for this process or for a pool. A default does not count.
func (c *Config) TurnsOn(name string) bool {
	isTrue := func(l layer) bool {
		on, err := input.Bool(l.values[name].text)
		return on && err == nil
	}
	return isTrue(c.given) || slices.ContainsFunc(c.final.pools, func(p pool) bool { return isTrue(p.layer) })
}

// Overrides returns the names of the file's pools, in the order that they are tried.
func (c *Config) Overrides() (names []string) {
	for _, p := range c.final.pools {
		names = append(names, p.name)
	}
	return names
}

// CalendarWarnings returns the warnings about each calendar, from now on.
func (c *Config) CalendarWarnings(now time.Time) []string {
	return c.perPolicy(func(p *plan.Policy) []string { return CalendarWarningsOf(p, now) })
}

// perPolicy gathers warnings, and leaves out those that a pool only inherits.
func (c *Config) perPolicy(warn func(*plan.Policy) []string) []string {
	global := warn(&c.Plan.Default)
	all := slices.Clone(global)
	for _, p := range c.final.pools {
		for _, w := range warn(c.Plan.Overrides[p.name]) {
			if !slices.Contains(global, w) {
				all = append(all, "pool "+p.name+": "+w)
			}
		}
	}
	return all
}
