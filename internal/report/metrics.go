package report

import (
	"context"
	"errors"
	"maps"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"node-recycler/internal/fleet"
	"node-recycler/internal/plan"
)

const metricPrefix = "node_recycler_"

// The values that labels may have. Kinds and sources are read back from
// annotations, so anything else there becomes "other" and not a new series.
var (
	kinds   = fleet.Kinds()
	sources = slices.Concat(slices.Collect(maps.Values(usualSources))...)
	results = []fleet.Result{
		fleet.Recycled, fleet.Drained, fleet.Undrained, fleet.Cordoned, fleet.Cancelled, fleet.Failed, fleet.Vanished,
	}
	phases = []fleet.Phase{
		fleet.Idle, fleet.Planned, fleet.Draining, fleet.Detaching, fleet.Releasing, fleet.Waiting,
	}
	warningReasons = []fleet.Reason{
		fleet.ReasonRetrying, fleet.ReasonDrainBlocked, fleet.ReasonPodDeleted, fleet.ReasonMissedWindow,
		fleet.ReasonReplacementLate, fleet.ReasonRepairBlocked, fleet.ReasonPoolOverbooked, fleet.ReasonNodeProblem,
		fleet.ReasonLedgerDamaged, fleet.ReasonLimitedRole, fleet.ReasonEstafetteRunning, fleet.ReasonEnded,
		fleet.ReasonNoRoom, fleet.ReasonBudgetOverridden, fleet.ReasonGraceShortened, fleet.ReasonPodsNotDrained,
		fleet.ReasonNodeAtRisk, fleet.ReasonNodeLost, fleet.ReasonLocalData, fleet.ReasonWorkloadDown, fleet.ReasonJobInterrupted,
		fleet.ReasonHeldByAlert, fleet.ReasonAvoidHoursIgnored,
	}
)

func knownOrOther[T ~string](known []T, value T) string {
	if value == "" || slices.Contains(known, value) {
		return string(value)
	}
	return "other"
}

// usualSources are the sources whose series exist before the first retirement of a kind. Every
// source is listed at least once.
var usualSources = map[fleet.Kind][]fleet.Source{
	fleet.Expiry:         {fleet.SourceAge},
	fleet.Manual:         {fleet.SourceOperator},
	fleet.ExtraVM:        {fleet.SourceSurge},
	fleet.Unhealthy:      {fleet.SourceCondition},
	fleet.ScheduledEvent: {fleet.SourceCompute, fleet.SourceGKELabel, fleet.SourceGCEMetadata, fleet.SourceIMDS, fleet.SourceSQS},
	fleet.Rebalance:      {fleet.SourceIMDS, fleet.SourceSQS},
	fleet.SpotITN:        {fleet.SourceGCEMetadata, fleet.SourceIMDS, fleet.SourceSQS},
	fleet.StateChange:    {fleet.SourceSQS},
	fleet.ASGLifecycle:   {fleet.SourceIMDS, fleet.SourceSQS},
}

// Metrics counts what happens and serves it to Prometheus. Its methods are safe
// for concurrent use.
type Metrics struct {
	http.Handler // answers a scrape

	registry *prometheus.Registry
	leading  atomic.Bool
	latest   func() *plan.Result

	retirements, warnings, requests, messages, deliveries, estafette *prometheus.CounterVec
	drains                                                           *prometheus.HistogramVec
	queueNodes                                                       *prometheus.GaugeVec
	taken                                                            *takenCounters
	replaced, lost, moved, announced                                 *poolCounter
	namespaces                                                       namespaceCounters
}

// NewAgentMetrics returns metrics without the controller's series that start at zero, because
// there is an agent on every node.
func NewAgentMetrics(version string) *Metrics {
	m := &Metrics{registry: prometheus.NewRegistry(), latest: func() *plan.Result { return nil }}
	m.Handler = promhttp.HandlerFor(m.registry, promhttp.HandlerOpts{
		ErrorHandling:  promhttp.ContinueOnError, // one bad series must not make the whole scrape fail
		CoalesceGather: true,                     // any pod may ask, so scrapes at the same moment share one copy of the series
	})
	counter := func(name, help string, labels ...string) *prometheus.CounterVec {
		return promauto.With(m.registry).NewCounterVec(prometheus.CounterOpts{Name: name, Help: help}, labels)
	}
	m.retirements = counter(metricPrefix+"retirements_total", "Retirements that have ended.", "kind", "source", "result")
	m.warnings = counter(metricPrefix+"warnings_total", "Events that a person may have to look at.", "reason")
	m.requests = counter(metricPrefix+"api_requests_total", "Requests to Kubernetes and to the clouds.", "api", "result")
	m.messages = counter(metricPrefix+"queue_messages_total", "Messages taken from the SQS queue.", "result")
	m.deliveries = counter(metricPrefix+"webhook_deliveries_total", "Webhook messages, by how they ended.", "result")
	m.estafette = counter("estafette_gke_preemptible_killer_node_totals", "Nodes processed, as estafette counted them.", "status")
	m.namespaces = namespaceCounters{
		disruptions: counter(metricPrefix+"workload_disruptions_total", "Outages, and pods that could not be moved safely.", namespaceLabel, "reason"),
		downSeconds: counter(metricPrefix+"workload_down_seconds_total", "Time for which workloads had no Ready pod.", namespaceLabel),
		known:       map[string]bool{},
	}
	m.lost = m.newPoolCounter("nodes_lost_total", "Nodes that the cloud took undrained.", nil)
	m.moved = m.newPoolCounter("pods_moved_total", "Pods that a drain evicted or deleted.", nil)
	m.replaced = m.newPoolCounter("nodes_replaced_total", "Nodes whose VM we deleted, so that a new one takes its place.", nil)
	m.announced = m.newPoolCounter("evictions_planned_total", "Pods that were told of their eviction ahead of time.", nil)
	m.taken = m.newTakenCounters()
	m.drains = prometheus.NewHistogramVec(prometheus.HistogramOpts{
		Name: metricPrefix + "drain_duration_seconds", Help: "Time from the cordon until the last pod has left.",
		Buckets: []float64{5, 15, 30, 60, 120, 300, 600, 1800, 3600},
	}, []string{"kind"})

	m.registry.MustRegister(m.drains,
		prometheus.NewGaugeFunc(prometheus.GaugeOpts{
			Name: metricPrefix + "build_info", Help: "Always 1; the version is in the label.",
			ConstLabels: prometheus.Labels{"version": truncate(version, maxLabel)},
		}, func() float64 { return 1 }),
		collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	return m
}

// NewMetrics returns the controller's metrics. latest returns the current plan,
// or nil; its gauges are served only after SetLeader(true).
func NewMetrics(version string, latest func() *plan.Result) *Metrics {
	m := NewAgentMetrics(version)
	m.latest = latest
	m.queueNodes = promauto.With(m.registry).NewGaugeVec(prometheus.GaugeOpts{
		Name: metricPrefix + "queue_nodes", Help: "Nodes that pass FILTERS, by whether their instances have the tag that the queue requires.",
	}, []string{"tagged"})
	// This collector sends nothing before there is a plan, so the registry does not fix its series in advance.
	m.registry.MustRegister(prometheus.CollectorFunc(m.collectPlan), m.taken.ages)
	m.registry.MustRegister(prometheus.NewGaugeFunc(prometheus.GaugeOpts{
		Name: metricPrefix + "leader", Help: "1 on the replica that acts, 0 on a standby.",
	}, func() float64 { return float64(boolToInt(m.leading.Load())) }))

	// Start each series at zero, because increase() misses the first increment of a new series.
	for _, kind := range kinds {
		m.drains.WithLabelValues(string(kind))
		for _, source := range usualSources[kind] {
			startAtZero(m.retirements.MustCurryWith(prometheus.Labels{"kind": string(kind), "source": string(source)}), results...)
		}
	}
	for _, api := range []string{kubernetesAPI, "gce", "aws"} {
		startAtZero(m.requests.MustCurryWith(prometheus.Labels{"api": api}), "ok", "denied", "rate_limited", "error")
	}
	startAtZero(m.warnings, warningReasons...)
	startAtZero(m.deliveries, delivered, failed, dropped)
	startAtZero(m.messages, "stored", "ignored", "left", "dropped", "malformed", "error")
	startAtZero(m.estafette, "annotated", "skipped", "killed", "failed")
	return m
}

func startAtZero[T ~string](c *prometheus.CounterVec, values ...T) {
	for _, value := range values {
		c.WithLabelValues(string(value))
	}
}

// Record counts an Event.
func (m *Metrics) Record(e fleet.Event) {
	if e.Warning {
		m.warnings.WithLabelValues(string(e.Reason)).Inc()
	}
	m.namespaces.record(e)
	switch e.Reason {
	case fleet.ReasonDrained:
		m.drains.WithLabelValues(knownOrOther(kinds, e.Kind)).Observe(e.Took.Seconds())
	case fleet.ReasonEnded:
		m.retirements.WithLabelValues(knownOrOther(kinds, e.Kind), knownOrOther(sources, e.Source), knownOrOther(results, e.Result)).Inc()
	case fleet.ReasonNodeLost:
		m.lost.inc(poolOf(&e))
	case fleet.ReasonPodEviction:
		m.moved.inc(poolOf(&e))
	case fleet.ReasonEvictionPlanned:
		m.announced.inc(poolOf(&e))
	}
	if e.Node != nil {
		m.recordOutcome(e)
	}
	if status := estafetteStatus(&e); status != "" {
		m.estafette.WithLabelValues(status).Inc()
	}
}

func (m *Metrics) recordOutcome(e fleet.Event) {
	o, ok := e.Outcome()
	if !ok {
		return
	}
	if o.Replaced() {
		m.replaced.inc(o.Pool)
	}
	m.taken.record(o)
}

func estafetteStatus(e *fleet.Event) string {
	ended := e.Reason == fleet.ReasonEnded
	switch {
	case e.Reason == fleet.ReasonPlanned:
		return "annotated"
	case e.Reason == fleet.ReasonSkipped:
		return "skipped"
	case ended && e.Result == fleet.Recycled:
		return "killed"
	case ended && (e.Result == fleet.Failed || e.Result == fleet.Undrained), e.Reason == fleet.ReasonRetrying:
		return "failed"
	}
	return ""
}

// Observe counts a request to an API, unless we cancelled it.
func (m *Metrics) Observe(c fleet.Call) {
	result := "error"
	switch {
	case c.Err == nil:
		result = "ok"
	case errors.Is(c.Err, context.Canceled):
		return
	case errors.Is(c.Err, fleet.ErrDenied):
		result = "denied"
	case errors.Is(c.Err, fleet.ErrRateLimited):
		result = "rate_limited"
	}
	m.requests.WithLabelValues(c.API, result).Inc()
}

// SetLeader says whether this replica is the one that acts.
func (m *Metrics) SetLeader(leading bool) {
	m.leading.Store(leading)
	m.queueNodes.Reset()
}

// SetQueueNodes says how many nodes the queue drains, and how many it does not for lack of the tag.
func (m *Metrics) SetQueueNodes(tagged, untagged int) {
	m.queueNodes.WithLabelValues("true").Set(float64(tagged))
	m.queueNodes.WithLabelValues("false").Set(float64(untagged))
}

// CountQueueMessage counts a message from the queue. result is one of a few fixed values.
func (m *Metrics) CountQueueMessage(result string) { m.messages.WithLabelValues(result).Inc() }

// CountDelivery counts a webhook message. It can be used as WebhookOptions.Count.
func (m *Metrics) CountDelivery(result string) { m.deliveries.WithLabelValues(result).Inc() }

// maxLabel is the longest name that Kubernetes allows for a Node.
const maxLabel = 253

// poolCounter counts by pool. It has a series at zero for each pool of the plan, so that increase() sees
// the first increment. A standby has them too, because it may count as soon as it takes over.
type poolCounter struct {
	desc   *prometheus.Desc
	latest func() *plan.Result

	mu     sync.Mutex
	counts map[string]int
}

func (m *Metrics) newPoolCounter(name, help string, labels prometheus.Labels) *poolCounter {
	c := &poolCounter{
		desc:   prometheus.NewDesc(metricPrefix+name, help, []string{"pool"}, labels),
		latest: func() *plan.Result { return m.latest() }, counts: map[string]int{},
	}
	m.registry.MustRegister(prometheus.CollectorFunc(c.collect))
	return c
}

func (c *poolCounter) inc(pool string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.counts[truncate(pool, maxLabel)]++
}

func (c *poolCounter) collect(out chan<- prometheus.Metric) {
	counts := map[string]int{}
	if r := c.latest(); r != nil {
		for i := range r.Pools {
			counts[truncate(r.Pools[i].Name, maxLabel)] = 0
		}
	}
	c.mu.Lock()
	maps.Copy(counts, c.counts)
	c.mu.Unlock()
	for pool, count := range counts {
		out <- prometheus.MustNewConstMetric(c.desc, prometheus.CounterValue, float64(count), pool)
	}
}
