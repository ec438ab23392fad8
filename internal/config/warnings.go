package config

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"node-recycler/internal/fleet"
	"node-recycler/internal/input"
	"node-recycler/internal/plan"
)

// conflicts refuses settings that are each valid but contradict each other.
func (b *builder) conflicts(l layer) error {
	p := &b.Plan.Default
	var errs []error
	if p.MaxAge != 0 && p.MaxAge <= p.MinAge {
		errs = append(errs, fmt.Errorf(`%s: %s is not above MIN_AGE, %s; raise it (a bare number is seconds: write "12h" or "7d") or lower MIN_AGE`,
			l.label("MAX_AGE"), input.FormatDuration(p.MaxAge), input.FormatDuration(p.MinAge)))
	}
	if p.LoadBalancerDelay >= p.DrainTimeout {
		errs = append(errs, fmt.Errorf("%s: %s is not below DRAIN_TIMEOUT, %s, so pods would have no time to leave; lower it or raise DRAIN_TIMEOUT",
			l.label("LOAD_BALANCER_DELAY"), input.FormatDuration(p.LoadBalancerDelay), input.FormatDuration(p.DrainTimeout)))
	}
	if b.Plan.Notices.QueueAlways && b.Queue.URL == "" {
		errs = append(errs, fmt.Errorf("%s: true needs a queue; set QUEUE_URL", l.label("ENABLE_SQS_TERMINATION_DRAINING")))
	}
	return errors.Join(errs...)
}

func (b *builder) warnings() []string {
	var warnings []string
	w := b.Webhook
	if w.URL == "" && (w.Template != "" || w.Proxy != "" || w.Headers != nil || w.Format != "auto") {
		warnings = append(warnings, "WEBHOOK_URL is unset, so the other WEBHOOK_ settings do nothing")
	}
	if w.Template != "" && w.Format != "auto" {
		warnings = append(warnings, "WEBHOOK_FORMAT does nothing, because WEBHOOK_TEMPLATE gives the body; keep one")
	}
	if b.final.values["QUEUE_URL"].text != "" && b.Queue.URL == "" {
		warnings = append(warnings, "QUEUE_URL is not read, because ENABLE_SQS_TERMINATION_DRAINING is false; unset that to read the queue")
	}
	if n := b.Plan.Notices; n.HeartbeatUntil != 0 && n.HeartbeatUntil < n.HeartbeatInterval {
		warnings = append(warnings, "HEARTBEAT_UNTIL is shorter than HEARTBEAT_INTERVAL, so heartbeats keep no lifecycle action alive")
	}
	if n := b.Plan.Notices; n.HeartbeatInterval >= usualHookTimeout {
		warnings = append(warnings, "HEARTBEAT_INTERVAL is "+input.FormatDuration(n.HeartbeatInterval)+", so a lifecycle hook with a shorter timeout ends during the drain; check the hooks' timeouts")
	}
	if strings.Contains(b.Webhook.Template, ".AccountId") {
		warnings = append(warnings, "WEBHOOK_TEMPLATE uses .AccountId, which is always empty; write the account into the template")
	}
	if b.Plan.Notices.TaintEffect == "NoExecute" {
		warnings = append(warnings, "TAINT_EFFECT is NoExecute, so on every cloud notice Kubernetes deletes the node's pods at once, whatever their PDBs say")
	}
	return warnings
}

// usualHookTimeout is the heartbeat timeout that most guides give a terminate hook.
const usualHookTimeout = 5 * time.Minute

// tinyMaxAge is the MAX_AGE below which its unit was probably forgotten.
const tinyMaxAge = time.Hour

// ageLimit is an age at which a node must be gone. The settings ask for its start to be reserve before that, and life is its age at the real start.
type ageLimit struct {
	age, reserve, life   time.Duration
	ageText, reserveText string
}

// firstLimit is MAX_AGE if that starts a preemptible node before the cloud's limit does.
func firstLimit(p *plan.Policy) ageLimit {
	if p.MaxAge != 0 && p.AgeAtStartForMaxAge() < p.AgeAtLastSafeStart() {
		return ageLimit{p.MaxAge, p.DrainTimeout, p.AgeAtStartForMaxAge(), "MAX_AGE", "DRAIN_TIMEOUT"}
	}
	return ageLimit{fleet.PreemptibleLife, p.SafetyMargin + p.DrainTimeout, p.AgeAtLastSafeStart(), "a preemptible VM's 24h", "SAFETY_MARGIN plus DRAIN_TIMEOUT"}
}

func policyWarnings(p *plan.Policy) []string {
	var warnings []string
	limit := firstLimit(p)
	if limit.age < tinyMaxAge {
		warnings = append(warnings, fmt.Sprintf(`MAX_AGE is only %s, so nodes are replaced all the time; a bare number is seconds: write "12h" or "7d"`, input.FormatDuration(p.MaxAge)))
	} else if limit.life > limit.age-limit.reserve {
		warnings = append(warnings, fmt.Sprintf(
			"%s is %s, more than half of %s, so that time is not reserved: a node starts as long before its deadline as the pool's retirements really take, at least 1h and at most half of its life; lower it",
			limit.reserveText, input.FormatDuration(limit.reserve), limit.ageText))
	}
	if p.MinAge >= p.AgeAtLastSafeStart() {
		warnings = append(warnings, "MIN_AGE, DRAIN_TIMEOUT and SAFETY_MARGIN add up to 24h or more, so no preemptible node can be retired as planned")
	}
	if p.CordonAhead > limit.age/4 {
		warnings = append(warnings, fmt.Sprintf(
			"CORDON_AHEAD is %s, more than a quarter of %s: a node takes no new pods for that long, and may be recycled that much earlier if it empties; lower it to the length of the longest job",
			input.FormatDuration(p.CordonAhead), limit.ageText))
	}
	if len(p.Repair.Conditions) > 0 && !p.Repair.Enabled {
		warnings = append(warnings, "repairConditions do nothing while REPAIR is false")
	}
	return warnings
}

// ignoredVariables warns about each variable of aws-node-termination-handler that is
// set and has no effect here.
func ignoredVariables(getenv func(string) string) []string {
	var warnings []string
	for _, v := range handlerVariables {
		for _, name := range v.names {
			if input.Trim(getenv(name)) != "" {
				warnings = append(warnings, name+" is aws-node-termination-handler's and is ignored: "+v.instead)
			}
		}
	}
	return warnings
}

var handlerVariables = []struct {
	names   []string
	instead string
}{
	{[]string{"IGNORE_DAEMON_SETS"}, "DaemonSet pods always stay until the node goes"},
	{[]string{"DELETE_LOCAL_DATA"}, "pods with emptyDir volumes are always evicted"},
	{[]string{"USE_PROVIDER_ID"}, "nodes are always matched by providerID"},
	{[]string{"EMIT_KUBERNETES_EVENTS", "KUBERNETES_EVENTS_EXTRA_ANNOTATIONS"}, "Events are always written, without extra annotations"},
	{[]string{"ENABLE_PROMETHEUS_SERVER", "PROMETHEUS_SERVER_PORT"}, "metrics are always served, at METRICS_LISTEN_ADDRESS"},
	{[]string{"ENABLE_PROBES_SERVER", "PROBES_SERVER_PORT", "PROBES_SERVER_ENDPOINT"}, "/healthz and /readyz are always served, at METRICS_LISTEN_ADDRESS"},
	{[]string{"JSON_LOGGING", "LOG_FORMAT_VERSION"}, "set LOG_FORMAT"},
	{[]string{"WORKERS"}, "all nodes that are due drain at once"},
	{[]string{"METADATA_TRIES"}, "the agent never stops trying"},
	{[]string{"INSTANCE_METADATA_URL"}, "set AWS_EC2_METADATA_SERVICE_ENDPOINT"},
	{[]string{"GRACE_PERIOD"}, "set POD_TERMINATION_GRACE_PERIOD"},
	{[]string{"KUBE_API_QPS", "KUBE_API_BURST"}, "the requests in flight are limited instead"},
	{[]string{"WEBHOOK_TEMPLATE_FILE"}, "set WEBHOOK_TEMPLATE, or webhookTemplate in the file"},
	{[]string{"UPTIME_FROM_FILE"}, "a reboot is detected from the Node's boot id"},
	{[]string{"USE_APISERVER_CACHE"}, "Nodes are always watched and cached"},
}
