package sim

import (
	"context"
	"slices"

	"node-recycler/internal/fleet"
)

// SetAlerts replaces the alerts that fire. Each of them matches every value of HOLD_ALERTS.
func (w *World) SetAlerts(names ...string) { w.alerts = slices.Sorted(slices.Values(names)) }

// alertReader returns nil if no alert can hold a node.
func (c *controller) alertReader() func(context.Context) fleet.Alerts {
	var matchers []string
	for _, policy := range c.Settings.Policies() {
		if policy.HoldAlerts != "" {
			matchers = append(matchers, policy.HoldAlerts)
		}
	}
	if len(matchers) == 0 {
		return nil
	}
	return func(context.Context) fleet.Alerts {
		if c.now.Before(c.faults.alertsDownUntil) {
			return fleet.Alerts{Failure: "Alertmanager refuses the connection"}
		}
		answer := fleet.Alerts{Firing: map[string][]string{}}
		for _, key := range matchers {
			if len(c.alerts) > 0 {
				answer.Firing[key] = c.alerts
			}
		}
		return answer
	}
}
