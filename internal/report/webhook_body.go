package report

import (
	"encoding/json"
	"fmt"
	"net/url"
	"slices"
	"strings"

	"node-recycler/internal/fleet"
)

const maxMessage = 2000

// headline is empty for the Events that are not posted, which include all that come once for each pod that moves.
func headline(e *fleet.Event) string {
	switch e.Reason {
	case fleet.ReasonStarted:
		return "Retirement started"
	case fleet.ReasonEnded:
		return "Retirement ended (" + string(e.Result) + ")"
	case fleet.ReasonDrainBlocked, fleet.ReasonMissedWindow, fleet.ReasonReplacementLate, fleet.ReasonRepairBlocked,
		fleet.ReasonPoolOverbooked, fleet.ReasonEstafetteRunning, fleet.ReasonLedgerDamaged, fleet.ReasonNodeProblem,
		fleet.ReasonNoRoom, fleet.ReasonBudgetOverridden, fleet.ReasonPodsNotDrained, fleet.ReasonNodeAtRisk, fleet.ReasonNodeLost,
		fleet.ReasonLocalData, fleet.ReasonWorkloadDown, fleet.ReasonJobInterrupted, fleet.ReasonHeldByAlert, fleet.ReasonAvoidHoursIgnored:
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
	PodsUnknown bool               `json:"podsUnknown,omitempty"`
	ID          string             `json:"id,omitempty"`
}

func defaultBody(e *fleet.Event) ([]byte, error) {
	f := fieldsOf(e)
	return json.Marshal(messageJSON{
		Text: slackText(chatText(e)), Time: rfc3339(e.Time), Reason: f.Reason, Warning: e.Warning, Message: f.Description,
		Node: orNull(f.NodeName), Pool: orNull(f.Pool), Instance: orNull(f.InstanceID),
		Kind: orNull(f.Kind), Source: orNull(f.Source), Result: orNull(f.Result),
		Start: orNull(rfc3339(e.Start)), Deadline: orNull(rfc3339(e.Deadline)), Seconds: f.Took.Seconds(), Pods: f.NamespacedPods,
		Disruptions: e.Disruptions, PodsUnknown: e.PodsUnknown, ID: e.OutcomeID,
	})
}

// bodyFormats are the values of WEBHOOK_FORMAT, each with the domains for which it is the default.
var bodyFormats = []struct {
	name    string
	render  func(*fleet.Event) ([]byte, error)
	domains []string
}{
	{"slack", defaultBody, nil},
	{"google-chat", googleChatBody, []string{"chat.googleapis.com"}},
	{"teams", teamsBody, []string{
		"webhook.office.com", "logic.azure.com", "api.powerplatform.com",
		// The US government's clouds: GCC, GCC High and DoD.
		"webhook.office365.us", "logic.azure.us", "powerplatform.microsoft.us", "api.appsplatform.us",
		// The cloud in China.
		"logic.azure.cn", "api.powerplatform.partner.microsoftonline.cn",
	}},
}

// bodyFor returns the body of the named format, or else of the service that the URL belongs to.
// A Teams workflow answers 202 to a body that it cannot post, so a wrong format causes no error here.
func bodyFor(format, webhookURL string) func(*fleet.Event) ([]byte, error) {
	for _, f := range bodyFormats {
		if f.name == format {
			return f.render
		}
	}
	u, err := url.Parse(webhookURL)
	if err != nil {
		return defaultBody
	}
	host := "." + strings.TrimSuffix(strings.ToLower(u.Hostname()), ".")
	for _, f := range bodyFormats {
		if slices.ContainsFunc(f.domains, func(domain string) bool { return strings.HasSuffix(host, "."+domain) }) {
			return f.render
		}
	}
	return defaultBody
}

func chatText(e *fleet.Event) string {
	if e.Warning {
		return "⚠️ " + summary(e)
	}
	return summary(e)
}

// googleChatBody has no angle brackets, which Google Chat reads as a mention or a link and cannot escape.
func googleChatBody(e *fleet.Event) ([]byte, error) {
	return json.Marshal(struct {
		Text string `json:"text"`
	}{strings.NewReplacer("<", "‹", ">", "›").Replace(chatText(e))})
}

// teamsBody is an Adaptive Card. Its text is a TextRun, which is not read as Markdown.
func teamsBody(e *fleet.Event) ([]byte, error) {
	text, err := json.Marshal(chatText(e))
	return fmt.Appendf(nil, `{"type":"message","attachments":[{"contentType":"application/vnd.microsoft.card.adaptive","content":`+
		`{"type":"AdaptiveCard","version":"1.2","body":[{"type":"RichTextBlock","inlines":[{"type":"TextRun","text":%s}]}]}}]}`, text), err
}
