package aws

import (
	"cmp"
	"slices"
	"time"

	"node-recycler/internal/fleet"
)

// withNotice returns a node's stored notices after one more word has been heard.
// Hearing the same words twice, or in another order, comes to the same.
func withNotice(n *fleet.Node, old []fleet.Notice, c fleet.Notice, now time.Time) []fleet.Notice {
	notices := slices.Clone(old)
	switch k := slices.IndexFunc(notices, func(o fleet.Notice) bool { return o.ID == c.ID }); {
	case k < 0:
		c.Seen, c.Instance, c.BootID = now, n.InstanceID, n.BootID
		notices = append(notices, c)
	case supersedes(c, notices[k]):
		c.Seen, c.Instance, c.BootID = notices[k].Seen, notices[k].Instance, notices[k].BootID
		notices[k] = c
	}
	notices = slices.DeleteFunc(notices, func(c fleet.Notice) bool { return forgettable(c, now) })
	if len(notices) > fleet.MaxNotices {
		slices.SortStableFunc(notices, func(a, b fleet.Notice) int {
			return cmp.Or(cmp.Compare(rank(a, now), rank(b, now)), a.Ends.Compare(b.Ends))
		})
		notices = notices[:fleet.MaxNotices]
	}
	return notices
}

// supersedes orders two words on one event. At the same instant, a cancellation
// has the last word.
func supersedes(c, old fleet.Notice) bool {
	return c.Issued.After(old.Issued) || c.Issued.Equal(old.Issued) && !old.Cancelled
}

// forgettable notices have ended, and can no longer be contradicted: an event
// that was brought forward must outlast any duplicate that has its old date.
func forgettable(c fleet.Notice, now time.Time) bool {
	if c.Kind == fleet.ScheduledEvent && now.Before(c.Issued.Add(maxRetention)) {
		return false
	}
	return !now.Before(c.Ends)
}

// rank is lower for the notices that matter more when not all fit.
func rank(c fleet.Notice, now time.Time) int {
	switch {
	case c.Cancelled || !now.Before(c.Ends):
		return 2
	case c.Kind.Immediate():
		return 0
	}
	return 1
}

// owes reports whether the ledger has this lifecycle action.
func owes(l *fleet.Ledger, hook fleet.Hook) bool {
	return slices.ContainsFunc(l.Hooks, func(h fleet.Hook) bool { return h.Key() == hook.Key() })
}

// remembers reports whether the ledger shows that an instance was ours, which it
// does for longer than the Node lasts.
func remembers(l *fleet.Ledger, instance string) bool {
	return slices.ContainsFunc(l.Replacements, func(r fleet.Replacement) bool { return r.Instance == instance }) ||
		slices.ContainsFunc(l.Hooks, func(h fleet.Hook) bool { return h.Instance == instance })
}
