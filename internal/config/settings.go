package config

import (
	"strings"
	"time"

	"node-recycler/internal/alerts"
	"node-recycler/internal/input"
	"node-recycler/internal/plan"
)

// Group is a heading in help and in the reference.
type Group string

// The groups.
const (
	General  Group = "General"
	Calendar Group = "Calendar"
	Nodes    Group = "Nodes"
	Planning Group = "Planning"
	Alerts   Group = "Holding while alerts fire"
	Room     Group = "Room for pods"
	Draining Group = "Draining"
	Repair   Group = "Repair"
	Notices  Group = "Cloud notices"
	SQS      Group = "Queue"
	Clouds   Group = "Clouds"
	Webhooks Group = "Webhook"
	Cluster  Group = "Cluster"
	Process  Group = "Controller"
	Logging  Group = "Logs"
)

// Groups lists every group, in the order in which they are shown.
var Groups = []Group{General, Calendar, Nodes, Planning, Alerts, Room, Draining, Repair, Notices, SQS, Clouds, Webhooks, Cluster, Process, Logging}

// visibility says where a setting may be given, and who can see it.
type visibility int

const (
	global   visibility = iota // published by the controller
	perPool                    // published, and a pool may override it
	local                      // about this process alone, so never published
	secret                     // local, and never shown
	flagOnly                   // local, with a name too common for a variable
)

const (
	configFile = "CONFIG_FILE"
	whitelist  = "WHITELIST_HOURS"
	blacklist  = "BLACKLIST_HOURS"
	avoid      = "AVOID_HOURS"
	timezone   = "TIMEZONE"
	holdAlerts = "HOLD_ALERTS"

	day  = input.Day
	week = 7 * day
	year = 365 * day
)

type setting struct {
	name       string // of its variable
	short      string // its one-letter flag, if any
	group      Group
	visibility visibility
	def        string
	parser     parser
	help       string
}

func (s setting) flag() string {
	if s.name == configFile {
		return "config"
	}
	return strings.ToLower(strings.ReplaceAll(s.name, "_", "-"))
}

// key is the setting's name in the file.
func (s setting) key() string {
	words := strings.Split(strings.ToLower(s.name), "_")
	for i := 1; i < len(words); i++ {
		words[i] = strings.ToUpper(words[i][:1]) + words[i][1:]
	}
	return strings.Join(words, "")
}

func (s setting) published() bool { return s.visibility == global || s.visibility == perPool }

// builder is a Config, and the raw values from which derive works out the rest of it.
type builder struct {
	Config
	file                       string
	whitelist, blacklist, zone string
	avoid                      string
	onMissedWindow, eventStart string
	onMissedBudget             string
	estafetteFormat            string
	queueEnabled, checkTag     bool
	taintNode                  bool
	alertmanagerURL            string
	prometheusURL              string
	holdAlerts                 alerts.Matchers
}

// settings is the one declaration of every setting. Its parsers fill in b.
func (b *builder) settings() []setting {
	p, n := &b.Plan.Default, &b.Plan.Notices
	return []setting{
		{configFile, "", General, local, "", text(&b.file, "file"),
			"YAML file of settings, pool overrides and repair conditions"},

		// The rules are checked later, as a calendar, together with the zone.
		{whitelist, "w", Calendar, perPool, "", text(&b.whitelist, rulesShape),
			`when nodes may be retired, such as "Mon-Fri 22:00-06:00; Sat, Sun"; unset is always`},
		{blacklist, "b", Calendar, perPool, "", text(&b.blacklist, rulesShape),
			"when nodes may not be retired; it overrides the whitelist"},
		{avoid, "", Calendar, perPool, "", text(&b.avoid, rulesShape),
			"when nodes are retired only if the cloud would otherwise take them"},
		{timezone, "", Calendar, perPool, "UTC", text(&b.zone, "zone"),
			"IANA zone of the rules, and of times shown and typed"},

		{"NODE_SELECTOR", "", Nodes, global, "", parserFor(&b.selector, selectorShape, parseSelector),
			"label selector of the nodes whose VMs may be deleted; unset is GKE's preemptible and Spot nodes"},
		{"FILTERS", "f", Nodes, global, "", parserFor(&b.filters, filtersShape, parseFilters),
			`labels that a node must have before anything is done to it: "key: a, b; other: c" is (a or b) and c`},
		{"POOL_LABEL", "", Nodes, global, "", parserFor(&b.PoolLabel, "key", parseLabelKey),
			"label whose value names a node's pool; a node without it is in the pool that GKE's, EKS's or Karpenter's label names, or else its VM's group"},

		{"MAX_AGE", "", Planning, perPool, "", optional(duration(&p.MaxAge, 0, year)),
			"retire managed nodes by this age, even if the cloud sets no deadline"},
		{"MIN_AGE", "", Planning, perPool, "10m", duration(&p.MinAge, 0, year),
			"no node is retired for its age before it is this old"},
		{"SAFETY_MARGIN", "", Planning, perPool, "5m", duration(&p.SafetyMargin, 0, week),
			"plan a drain to end this long before its deadline"},
		{"MIN_GAP", "", Planning, perPool, "30m", duration(&p.MinGap, 0, 30*day),
			"time between starts in one pool; it shrinks as far as needed to fit"},
		{"MAX_UNAVAILABLE", "", Planning, perPool, "10%", parserFor(&p.MaxUnavailable, "n|n%", parseShare),
			"most nodes of a pool that may be unavailable at once: a count, or a percentage rounded up"},
		{"REPLACEMENT_TIMEOUT", "", Planning, perPool, "15m", duration(&p.ReplacementTimeout, time.Second, week),
			"a replacement later than this halts its pool's voluntary work"},
		{"ON_MISSED_WINDOW", "", Planning, perPool, "wait", choice(&b.onMissedWindow, "wait", "recycle"),
			"with no allowed start before the deadline: leave the node to the cloud, or recycle it outside the window"},
		{"ON_MISSED_BUDGET", "", Planning, perPool, "wait", choice(&b.onMissedBudget, "wait", "recycle"),
			"with the pool's budget used up at a node's last safe start: keep waiting, or recycle it over budget"},
		{"CLUSTER_MAX_UNAVAILABLE", "", Planning, global, "", parserFor(&b.Plan.ClusterMaxUnavailable, "n|n%", parseShare),
			"most retirements at once across all pools, except at a node's last safe start; unset is 10%, or the largest pool's budget if more"},

		{"ALERTMANAGER_URL", "", Alerts, secret, "", parserFor(&b.alertmanagerURL, "url", parseAlertsURL),
			"Alertmanager to ask which alerts fire; silenced and inhibited alerts do not hold"},
		{"PROMETHEUS_URL", "", Alerts, secret, "", parserFor(&b.prometheusURL, "url", parseAlertsURL),
			"Prometheus, Thanos or Mimir to ask if ALERTMANAGER_URL is unset; it knows no silences"},
		{holdAlerts, "", Alerts, perPool, `severity="critical"`, parserFor(&b.holdAlerts, matchersShape, parseHoldAlerts),
			"label matchers of the alerts that hold voluntary retirements, or none; it needs one of the two URLs"},
		{"ALERTS_HEADERS", "", Alerts, secret, "", parserFor(&b.Alerts.Headers, headersShape, parseHeaders),
			"headers of each request for the alerts, as a JSON object"},

		{"MAKE_ROOM", "", Room, perPool, "true", boolean(&p.MakeRoom),
			"before a drain, get room on other nodes with a placeholder pod for each pod that will move"},
		{"ROOM_TIMEOUT", "", Room, perPool, "10m", duration(&p.RoomTimeout, time.Second, day),
			"longest wait for room, before the drain and during it"},
		{"SURGE", "", Room, perPool, "false", boolean(&p.Surge),
			"if there is no room, add one VM to the node's group for the retirement; for GKE pools with no autoscaler"},
		{"START_FIRST", "", Room, perPool, "true", boolean(&p.StartFirst),
			"start a copy of a Deployment's pod before evicting it, as a rollout would; needs the right to patch pods"},
		{"PREPARE_AHEAD", "", Room, perPool, "1h", duration(&p.PrepareAhead, 0, day),
			"from this long before its start, give a node a PreferNoSchedule taint, and look at its pods for long or blocked drains; 0 is off"},
		{"CORDON_AHEAD", "", Room, perPool, "0s", duration(&p.CordonAhead, 0, week),
			"for pools of long jobs: cordon a node this long before its start, even outside a window, and evict nothing until then; 0 is off"},
		{"PLACEHOLDER_IMAGE", "", Room, local, "registry.k8s.io/pause:3.10", parserFor(&b.Placeholders.Image, "image", parseImage),
			"image of the placeholder pods; the chart sets its own"},
		{"PLACEHOLDER_PRIORITY_CLASS", "", Room, local, "", parserFor(&b.Placeholders.PriorityClass, "name", parseObjectName),
			"their PriorityClass, with the value -10 and preemptionPolicy Never; without one there are no placeholders; the chart sets its own"},

		{"DRAIN_TIMEOUT", "", Draining, perPool, "5m", duration(&p.DrainTimeout, time.Second, week),
			"how long a Job may take to finish, and how long a pod may block a drain that can be tried again. A planned start leaves this much time"},
		{"ON_DRAIN_TIMEOUT", "", Draining, perPool, "auto", choice(&p.OnDrainTimeout, plan.Auto, plan.Force, plan.Abort),
			"which drains override PDBs. auto: repairs, and the last attempt before a cloud deadline. force: all drains. abort: as auto, but never a voluntary drain or a terminate hook"},
		{"FORCE_WITHIN", "", Draining, perPool, "1h", duration(&p.ForceWithin, 0, 30*day),
			"a drain may override PDBs, and a VM with a local volume may be deleted, when the cloud will take the VM within this time"},
		{"EXCLUDE_FROM_LOAD_BALANCERS", "", Draining, perPool, "true", boolean(&p.ExcludeFromLoadBalancers),
			"take a node out of external load balancers when it is cordoned"},
		{"LOAD_BALANCER_DELAY", "", Draining, perPool, "0s", duration(&p.LoadBalancerDelay, 0, week),
			"wait between the cordon and the first eviction; part of DRAIN_TIMEOUT"},
		{"VOLUME_DETACH_TIMEOUT", "", Draining, perPool, "1m", duration(&p.VolumeDetachTimeout, 0, time.Hour),
			"longest wait for volumes to detach before the VM is deleted"},

		{"REPAIR", "", Repair, perPool, "false", boolean(&p.Repair.Enabled),
			"replace managed nodes that stay unhealthy"},
		{"REPAIR_AFTER", "", Repair, perPool, "30m", duration(&p.Repair.After, time.Second, 30*day),
			"how long Ready may be False or Unknown"},
		{"REPAIR_MAX_UNHEALTHY", "", Repair, perPool, "20%", parserFor(&p.Repair.MaxUnhealthy, "n|n%", parseShare),
			"repair nothing in a pool with more unhealthy nodes than this"},
		{"REPAIR_KEEP_WINDOWS", "", Repair, perPool, "false", boolean(&p.Repair.KeepWindows),
			"repair only in allowed time"},

		{"ENABLE_SPOT_INTERRUPTION_DRAINING", "", Notices, global, "true", boolean(&n.Spot),
			"drain on a spot interruption or a preemption"},
		{"ENABLE_SCHEDULED_EVENT_DRAINING", "", Notices, global, "true", boolean(&n.Scheduled),
			"drain ahead of scheduled maintenance"},
		{"SCHEDULED_EVENT_START", "", Notices, global, "late", choice(&b.eventStart, "late", "early"),
			"drain for maintenance at the last allowed time before it, or at the first"},
		{"ENABLE_ASG_LIFECYCLE_DRAINING", "", Notices, global, "true", boolean(&n.Lifecycle),
			"drain when an Auto Scaling group terminates an instance"},
		{"ENABLE_REBALANCE_DRAINING", "", Notices, global, "false", boolean(&n.Rebalance),
			"drain on a rebalance recommendation, within calendar and budget"},
		{"ENABLE_REBALANCE_MONITORING", "", Notices, global, "false", boolean(&n.RebalanceCordon),
			"cordon on a rebalance recommendation"},
		{"CORDON_ONLY", "", Notices, global, "false", boolean(&n.CordonOnly),
			"on a cloud notice, cordon the node but evict no pod"},
		{"TAINT_NODE", "", Notices, global, "false", boolean(&b.taintNode),
			"on a cloud notice, also add aws-node-termination-handler's taint for its kind"},
		{"TAINT_EFFECT", "", Notices, global, "NoSchedule", choice(&n.TaintEffect, "NoSchedule", "PreferNoSchedule", "NoExecute"),
			"effect of that taint; with NoExecute, Kubernetes deletes pods at once, whatever their PDBs say"},
		{"ENABLE_OUT_OF_SERVICE_TAINT", "", Notices, global, "false", boolean(&n.OutOfService),
			"after the drain of a VM that is about to stop, add the taint node.kubernetes.io/out-of-service"},
		{"NODE_TERMINATION_GRACE_PERIOD", "", Notices, global, "", optional(duration(&n.DrainTimeout, time.Second, week)),
			"drain timeout for cloud notices; unset is DRAIN_TIMEOUT"},
		{"POD_TERMINATION_GRACE_PERIOD", "", Notices, global, "", optional(grace(&n.PodGrace)),
			"grace period of every pod on a cloud notice, at least 1s; unset is the pod's own"},

		{"QUEUE_URL", "", SQS, global, "", parserFor(&b.Queue.URL, "url", parseQueueURL),
			"SQS queue to read AWS notices from"},
		{"ENABLE_SQS_TERMINATION_DRAINING", "", SQS, global, "", boolean(&b.queueEnabled),
			"false ignores QUEUE_URL; true drains on its spot, maintenance and lifecycle notices even if their own settings are false"},
		{"CHECK_TAG_BEFORE_DRAINING", "", SQS, global, "true", boolean(&b.checkTag),
			"act on messages only for instances that have MANAGED_TAG"},
		{"MANAGED_TAG", "", SQS, global, "aws-node-termination-handler/managed", text(&b.Queue.ManagedTag, "key"),
			"key of that instance tag"},
		{"DELETE_SQS_MSG_IF_NODE_NOT_FOUND", "", SQS, global, "false", boolean(&b.Queue.DeleteUnknown),
			"delete messages about instances that are not nodes at once, and not after 5 minutes"},
		{"SQS_MSG_VISIBILITY_TIMEOUT_SEC", "", SQS, global, "20s", duration(&b.Queue.Visibility, time.Second, 12*time.Hour),
			"how long a received message is hidden from other readers"},
		{"COMPLETE_LIFECYCLE_ACTION_DELAY_SECONDS", "", SQS, global, "", optional(duration(&n.HookDelay, 0, 2*day)),
			"wait between the end of a drain and completing its lifecycle action"},
		{"HEARTBEAT_INTERVAL", "", SQS, global, "20s", optional(duration(&n.HeartbeatInterval, time.Second, time.Hour)),
			"time between heartbeats for a lifecycle action"},
		{"HEARTBEAT_UNTIL", "", SQS, global, "", optional(duration(&n.HeartbeatUntil, time.Second, 2*day)),
			"stop heartbeats after this long. If it is unset, a blocked pod gets 15 minutes more than the drain timeout, and every pod gets its grace period"},

		// Endpoints are local. Otherwise whoever can write the controller's ConfigMap
		// could choose where an operator's credentials are sent.
		{"GCP_ENDPOINT", "", Clouds, local, "", parserFor(&b.GCPEndpoint, "url", parseGCPEndpoint),
			"scheme and host of the Compute API; plain http only on loopback, and then without credentials"},
		{"AWS_ENDPOINT", "", Clouds, local, "", parserFor(&b.AWSEndpoint, "url", parseAWSEndpoint),
			"URL of the AWS APIs"},
		{"AWS_REGION", "", Clouds, global, "", parserFor(&b.AWSRegion, "name", parseRegion),
			"AWS region; unset is that of each node's zone, and of the queue's URL"},

		{"WEBHOOK_URL", "", Webhooks, secret, "", secretURL(&b.Webhook.URL, "https", "http"),
			"where to post when a retirement starts, ends or needs attention"},
		{"WEBHOOK_HEADERS", "", Webhooks, secret, "", parserFor(&b.Webhook.Headers, headersShape, parseHeaders),
			"headers of each post, as a JSON object"},
		{"WEBHOOK_FORMAT", "", Webhooks, local, "auto", webhookFormat(&b.Webhook.Format),
			"which service the body is written for; auto chooses by the host of WEBHOOK_URL, and is slack for a host that it does not know"},
		{"WEBHOOK_TEMPLATE", "", Webhooks, local, "", text(&b.Webhook.Template, "template"),
			"Go template of the body, in place of WEBHOOK_FORMAT"},
		{"WEBHOOK_PROXY", "", Webhooks, secret, "", secretURL(&b.Webhook.Proxy, "http", "https", "socks5", "socks5h", "tcp"),
			"proxy for the posts"},

		{"KUBECONFIG", "", Cluster, local, "", text(&b.Kubeconfig, "file"),
			"kubeconfig to use; unset is ~/.kube/config, or the pod's ServiceAccount"},
		{"CONTEXT", "", Cluster, flagOnly, "", text(&b.Context, "name"),
			"context of the kubeconfig"},
		{"NAMESPACE", "n", Cluster, flagOnly, "", parserFor(&b.Namespace, "name", parseNamespace),
			"namespace of the controller"},

		{"INTERVAL", "i", Process, global, "10m", duration(&b.Interval, time.Second, day),
			"time between full reconciles; starts and notices do not wait for one"},
		{"DRY_RUN", "", Process, local, "false", boolean(&b.DryRun),
			"say what would be done, and change nothing"},
		{"LEADER_ELECT", "", Process, local, "true", boolean(&b.LeaderElect),
			"act only while holding the lease, so that replicas can stand by"},
		{"CLEAN_SHUTDOWN_PODS", "", Process, global, "false", boolean(&b.CleanShutdownPods),
			"delete the dead pod objects that node shutdowns leave behind"},
		{"METRICS_LISTEN_ADDRESS", "", Process, local, ":9001", parserFor(&b.MetricsAddress, "host:port", parseAddress),
			"where to serve metrics, health checks and the status page"},
		{"METRICS_PATH", "", Process, local, "/metrics", parserFor(&b.MetricsPath, "path", parseMetricsPath),
			"path of the metrics"},
		{"PUBLIC_STATUS_PAGE", "", Process, local, "false", boolean(&b.PublicStatusPage),
			"serve the status page and /api to whoever reaches the port, with no login; otherwise only to kubectl port-forward and commands in the pod"},
		{"POD_NAME", "", Process, local, "", text(&b.PodName, "name"),
			"this pod, which is evicted last"},
		{"POD_NAMESPACE", "", Process, local, "", parserFor(&b.PodNamespace, "name", parseNamespace),
			"this pod's namespace, where state is kept"},
		{"NODE_NAME", "", Process, local, "", text(&b.NodeName, "name"),
			"the node that an agent reports on"},

		{"LOG_FORMAT", "", Logging, local, "text", logFormat(&b.LogFormat),
			"how to write logs"},
		{"LOG_LEVEL", "", Logging, local, "info", logLevel(&b.LogLevel),
			"least severe level to log"},
		{"ESTAFETTE_LOG_FORMAT", "", Logging, local, "", logFormat(&b.estafetteFormat),
			"used if LOG_FORMAT is unset: plaintext and console are text; stackdriver and v3 are json"},
	}
}

// allSettings returns the settings, for a caller that does not need their values.
func allSettings() []setting { return new(builder).settings() }
