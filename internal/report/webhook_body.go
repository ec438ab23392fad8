package report

import (
	"cmp"
	"encoding/json"
	"strings"
	"time"

	"node-recycler/internal/fleet"
)

const maxMessage = 2000

// headline is empty for the Events that are not posted.
func headline(e *fleet.Event) string {
	switch e.Reason {
	case fleet.ReasonStarted:
		return "Retirement started"
	case fleet.ReasonEnded:
		return "Retirement ended (" + string(e.Result) + ")"
	case fleet.ReasonDrainBlocked, fleet.ReasonMissedWindow, fleet.ReasonReplacementLate, fleet.ReasonRepairBlocked,
		fleet.ReasonPoolOverbooked, fleet.ReasonEstafetteRunning, fleet.ReasonLedgerDamaged, fleet.ReasonNodeProblem,
		fleet.ReasonNoRoom, fleet.ReasonBudgetOverridden, fleet.ReasonPodsNotDrained, fleet.ReasonNodeAtRisk, fleet.ReasonNodeLost:
		return reasonTitle(e.Reason)
	}
	return ""
}

// reasonTitle turns "MissedWindow" into "Missed window".
func reasonTitle(reason fleet.Reason) string {
	var b strings.Builder
	for i, r := range reason {
		if i > 0 && 'A' <= r && r <= 'Z' {
			b.WriteByte(' ')
			r += 'a' - 'A'
		}
		b.WriteRune(r)
	}
	return b.String()
}

// summary is an Event in one line, for a chat.
func summary(e *fleet.Event) string {
	text := headline(e)
	if e.Node != nil {
		text += " on " + e.Node.Name
	}
	if pool := poolOf(e); pool != "" {
		text += " in pool " + pool
	}
	if e.Kind != "" {
		text += " [" + string(e.Kind) + "]"
	}
	if e.Message != "" {
		text += ": " + e.Message
	}
	return OneLine(truncate(text, maxMessage))
}

// slackText escapes text, so that Slack does not read it as a mention or a link.
func slackText(s string) string {
	return strings.NewReplacer("&", "&amp;", "<", "&lt;", ">", "&gt;").Replace(s)
}

type messageJSON struct {
	Text     string   `json:"text"`
	Time     string   `json:"time"`
	Reason   string   `json:"reason"`
	Warning  bool     `json:"warning"`
	Message  string   `json:"message"`
	Node     *string  `json:"node"`
	Pool     *string  `json:"pool"`
	Instance *string  `json:"instance"`
	Kind     *string  `json:"kind"`
	Source   *string  `json:"source"`
	Result   *string  `json:"result"`
	Start    *string  `json:"start"`
	Deadline *string  `json:"deadline"`
	Seconds  float64  `json:"seconds"`
	Pods     []string `json:"pods"`

	Disruptions []fleet.Disruption `json:"disruptions,omitempty"`
}

func defaultBody(e *fleet.Event) ([]byte, error) {
	f := fieldsOf(e)
	text := slackText(f.Summary)
	if e.Warning {
		text = "⚠️ " + text
	}
	return json.Marshal(messageJSON{
		Text: text, Time: rfc3339(e.Time), Reason: f.Reason, Warning: e.Warning, Message: f.Description,
		Node: orNull(f.NodeName), Pool: orNull(f.Pool), Instance: orNull(f.InstanceID),
		Kind: orNull(f.Kind), Source: orNull(f.Source), Result: orNull(f.Result),
		Start: orNull(rfc3339(e.Start)), Deadline: orNull(rfc3339(e.Deadline)), Seconds: f.Took.Seconds(), Pods: f.Pods,
		Disruptions: e.Disruptions,
	})
}

// templateFields are what WEBHOOK_TEMPLATE can name.
type templateFields struct {
	Summary, Reason, Pool, Source, Result string
	Warning                               bool
	Time, Start, Deadline                 time.Time
	Took                                  time.Duration
	Disruptions                           []fleet.Disruption

	// These are aws-node-termination-handler's, so that its templates work.
	EventID, Kind, Monitor, Description, State string
	NodeName, InstanceID, ProviderID           string
	AutoScalingGroupName, InstanceLifeCycle    string
	AvailabilityZone, Region                   string
	Pods                                       []string
	StartTime, EndTime                         time.Time
	IsManaged, InProgress, NodeProcessed       bool

	// These are also aws-node-termination-handler's. They are always empty, because we do not keep them.
	NodeLabels                                       map[string]string
	InstanceType                                     string
	PublicHostname, PublicIP, LocalHostname, LocalIP string
	AccountId                                        string //nolint:revive // templates spell it so
}

// TimeUntilEvent is how long after the message the cloud acts.
func (f *templateFields) TimeUntilEvent() time.Duration { return f.StartTime.Sub(f.Time) }

func fieldsOf(e *fleet.Event) *templateFields {
	ended := e.Reason == fleet.ReasonEnded
	f := &templateFields{
		Summary: summary(e), Reason: string(e.Reason), Pool: poolOf(e), Source: string(e.Source), Result: string(e.Result),
		Warning: e.Warning, Time: e.Time.UTC(), Start: e.Start.UTC(), Deadline: e.Deadline.UTC(), Took: e.Took.Round(time.Second),
		Disruptions: append([]fleet.Disruption{}, e.Disruptions...),

		EventID: e.NoticeID, Kind: string(e.Kind), Monitor: string(e.Source), Description: truncate(e.Message, maxMessage),
		State: string(e.Reason), Pods: append([]string{}, e.Pods...), NodeLabels: map[string]string{},
		InProgress: e.Reason == fleet.ReasonStarted || e.Reason == fleet.ReasonDrainBlocked, NodeProcessed: ended,
	}
	f.StartTime = cmp.Or(f.Deadline, f.Start, f.Time).Truncate(time.Second)
	if ended {
		f.EndTime = f.Time.Truncate(time.Second)
	}
	if e.Node != nil {
		f.describe(e.Node)
	}
	return f
}

func (f *templateFields) describe(n *fleet.Node) {
	vm := n.State.VM
	f.NodeName, f.ProviderID, f.IsManaged = n.Name, n.ProviderID, n.Scope.Managed
	f.InstanceID = cmp.Or(vm.ID, n.InstanceID)
	f.InstanceLifeCycle = string(cmp.Or(vm.Class, n.Class, "on-demand"))
	f.AutoScalingGroupName = vm.Group[strings.LastIndex(vm.Group, "/")+1:]
	f.AvailabilityZone = n.Zone
	// us-east-1a and europe-west1-b both end their region at the last digit.
	f.Region = n.Zone[:strings.LastIndexAny(n.Zone, "0123456789")+1]
}
