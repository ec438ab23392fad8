package admin

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"

	"node-recycler/internal/alerts"
	"node-recycler/internal/config"
	"node-recycler/internal/fleet"
	"node-recycler/internal/plan"
)

// CheckAlerts says whether the alerts can be read, and which of them would hold retirements now.
// It asks the server itself if this process has a URL, and it shows what the leader has published.
// inPod says that this process runs in a pod.
func (in *Installation) CheckAlerts(ctx context.Context, inPod bool) []fleet.Finding {
	client := alerts.New(in.Config.Alerts)
	holds := in.NotFound == nil && in.Settings.Any(func(p *plan.Policy) bool { return p.HoldAlerts != "" })
	if client == nil {
		if holds {
			return in.checkLeadersAlerts(ctx)
		}
		return nil
	}

	answer, server := client.Read(ctx), string(in.Config.Alerts.Server)
	if in.usesOwnPod(inPod) {
		findings := describeAlerts(server+" has answered this pod", "this pod", answer)
		// The leader may be another pod, with another problem.
		if leaders, err := in.leadersAlerts(ctx); holds && err == nil && leaders.Failure != "" && answer.Failure == "" {
			findings = append(findings, cannotReadAlerts("the leader", leaders))
		}
		return findings
	}

	findings := describeAlerts(server+" has answered this machine", "this machine", answer)
	if answer.Failure != "" {
		findings[0].Verdict = fleet.Warning
		findings[0].Fix = "the controller may have another network and other headers, so also run check in its pod"
	}
	if holds {
		return append(findings, in.checkLeadersAlerts(ctx)...)
	}
	if in.NotFound == nil {
		return append(findings, fleet.Finding{
			Verdict: fleet.Warning, Subject: "alerts", Detail: "the controller does not read alerts, so they hold nothing",
			Fix: "set the chart's value " + config.ChartValue(in.Config.Alerts.Server.Setting()),
		})
	}
	return findings
}

func (in *Installation) checkLeadersAlerts(ctx context.Context) []fleet.Finding {
	answer, err := in.leadersAlerts(ctx)
	if err != nil {
		return []fleet.Finding{{
			Verdict: fleet.Warning, Subject: "alerts", Detail: "the leader's last answer is not known: " + err.Error(),
			Fix: "to try the connection: " + in.checkInPod(),
		}}
	}
	return describeAlerts("the leader reports no failure to read them", "the leader", answer)
}

// leadersAlerts returns the answer that the leader has published, if there is a leader that publishes.
func (in *Installation) leadersAlerts(ctx context.Context) (fleet.Alerts, error) {
	if in.Leaderless() || in.DryRun != nil {
		return fleet.Alerts{}, errors.New("no replica is acting")
	}
	ledger, err := in.ReadLedger(ctx)
	if err == nil && ledger.Damage != "" {
		err = errors.New(ledger.Damage)
	}
	return ledger.Published.Alerts, err
}

// describeAlerts has one finding about the connection, and then one for each value of HOLD_ALERTS that an alert matches.
func describeAlerts(success, asker string, answer fleet.Alerts) []fleet.Finding {
	connection := fleet.Finding{Verdict: fleet.OK, Subject: "alerts", Detail: success}
	if answer.Failure != "" {
		connection = cannotReadAlerts(asker, answer)
	} else if len(answer.Firing) == 0 {
		connection.Detail += ", and no alert holds retirements now"
	}
	findings := []fleet.Finding{connection}
	for _, matchers := range slices.Sorted(maps.Keys(answer.Firing)) {
		findings = append(findings, fleet.Finding{
			Verdict: fleet.Warning, Subject: "alerts",
			Detail: "these match " + matchers + " and hold retirements now: " + strings.Join(answer.Firing[matchers], ", "),
			Fix:    "if one of them always fires, leave it out: set HOLD_ALERTS to " + matchers + `,alertname!~"NAME|NAME"`,
		})
	}
	return findings
}

func cannotReadAlerts(asker string, answer fleet.Alerts) fleet.Finding {
	return fleet.Finding{Verdict: fleet.Failure, Subject: "alerts", Detail: asker + " cannot read them: " + answer.Failure}
}
