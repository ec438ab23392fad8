package plan

import (
	"maps"
	"slices"
	"strings"

	"node-recycler/internal/fleet"
)

// This file has the hold while alerts fire, and the part of Forecast that warns of it.

const (
	endTheAlert    = "Resolve or silence the alert, or change HOLD_ALERTS"
	atLastSafeTime = "A node that has a cloud deadline goes at its last safe start all the same"
)

func alertIsFiring(s *Subject) *Hold {
	alerts, matchers := &s.Cluster.Alerts, s.Node.Policy.HoldAlerts
	switch {
	case !alerts.Hold(matchers):
		return nil
	case alerts.Pending:
		return &Hold{Why: "the alerts have not been read yet", Soft: true, Effect: DelaysBriefly}
	case len(alerts.Firing[matchers]) == 0:
		return &Hold{Why: "the alerts cannot be read", Fix: "The warning HeldByAlert says why", Soft: true}
	}
	return &Hold{Why: describeFiring(alerts.Firing[matchers]), Fix: endTheAlert, Soft: true}
}

func describeFiring(names []string) string {
	if len(names) == 1 {
		return "the alert " + names[0] + " is firing"
	}
	return "the alerts " + strings.Join(names, ", ") + " are firing"
}

// heldByAlert reports whether the alerts hold some node of a pool.
func (c *Cluster) heldByAlert(pool *Pool) bool {
	return !c.Alerts.Pending && pool.Managed > 0 && slices.ContainsFunc(pool.policies, func(p *Policy) bool { return c.Alerts.Hold(p.HoldAlerts) })
}

// warnOfAlerts gives one warning for all the pools that the same alerts hold.
func (f *forecaster) warnOfAlerts() {
	if f.Alerts.Failure != "" {
		f.warn(Warning{Reason: fleet.ReasonHeldByAlert, Cause: f.Alerts.Failure,
			Message: "Planned retirements wait, because the alerts cannot be read: " + f.Alerts.Failure + ". " + atLastSafeTime})
	}
	poolsByAlerts := map[string][]string{}
	for _, pool := range f.Pools {
		for _, policy := range pool.policies {
			if names := f.Alerts.Firing[policy.HoldAlerts]; len(names) > 0 && pool.Managed > 0 {
				firing := describeFiring(names)
				poolsByAlerts[firing] = append(poolsByAlerts[firing], poolName(pool.Name))
			}
		}
	}
	for _, firing := range slices.Sorted(maps.Keys(poolsByAlerts)) {
		pools := nameSome(slices.Compact(poolsByAlerts[firing]))
		f.warn(Warning{Reason: fleet.ReasonHeldByAlert, Cause: firing,
			Message: strings.Join([]string{"Planned retirements wait in " + pools + ", because " + firing, atLastSafeTime, endTheAlert}, ". ")})
	}
}
