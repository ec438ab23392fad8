package agent

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"node-recycler/internal/fleet"
)

// longestWarning is the most that a cloud gives without stating a time: Google's
// hour before it stops a VM with its host.
const longestWarning = time.Hour

// word is the last good report of one feed.
type word struct {
	feed    string
	heard   bool // false until there has been one
	notices []fleet.Notice
}

func (w word) owns(c fleet.Notice) bool { return c.ID == w.feed || strings.HasPrefix(c.ID, w.feed+"/") }

// mirror returns the notices that the Node should hold, given those that it does.
func mirror(n *fleet.Node, old []fleet.Notice, words []word, now time.Time) []fleet.Notice {
	var notices []fleet.Notice
	for _, w := range words {
		if w.heard {
			for _, c := range w.notices {
				notices = append(notices, stamp(n, old, c, now))
			}
			continue
		}
		// Silence ends nothing: what an earlier agent stored stays, unless a reboot has
		// ended it. Only a scheduled event can outlast one, and Notice.Live says if it has.
		for _, c := range old {
			if w.owns(c) && (ofThisBoot(n, c) || c.Kind == fleet.ScheduledEvent && c.Instance == n.InstanceID) {
				notices = append(notices, c)
			}
		}
	}
	// The most urgent come first, so that they are never the ones left out.
	slices.SortFunc(notices, func(a, b fleet.Notice) int {
		return cmp.Or(cmp.Compare(rank(a), rank(b)), a.Deadline.Compare(b.Deadline), cmp.Compare(a.ID, b.ID))
	})
	return notices[:min(len(notices), fleet.MaxNotices)]
}

// stamp ties a notice to the machine as it was when the notice was first stored.
func stamp(n *fleet.Node, old []fleet.Notice, c fleet.Notice, now time.Time) fleet.Notice {
	c.Deadline, c.Ends, c.Issued = c.Deadline.UTC(), c.Ends.UTC(), c.Issued.UTC()
	first, found := find(old, c.ID)
	if !found || first.Kind != c.Kind || !ofThisBoot(n, first) && !tookPlace(n, first, c, now) {
		c.Seen, c.Instance, c.BootID = now, n.InstanceID, n.BootID
		return c
	}
	c.Seen, c.Instance, c.BootID = first.Seen, first.Instance, first.BootID
	if countsDown(c, now) && !first.Deadline.IsZero() && !c.Deadline.Before(first.Deadline) {
		c.Deadline, c.Ends, c.Issued = first.Deadline, first.Ends, first.Issued
	}
	return c
}

// countsDown recognises a last warning. It states no time, so a feed may count
// its deadline from when it first looked, which a restart of the agent resets.
func countsDown(c fleet.Notice, now time.Time) bool {
	return c.Kind.Immediate() || c.Ends.IsZero() && c.Deadline.Sub(now) <= longestWarning
}

// tookPlace recognises a scheduled event that has rebooted the machine and is
// still listed. Tying it to the new boot would drain the node a second time.
func tookPlace(n *fleet.Node, first, c fleet.Notice, now time.Time) bool {
	return c.Kind == fleet.ScheduledEvent && first.Instance == n.InstanceID &&
		c.Deadline.Equal(first.Deadline) && !now.Before(c.Deadline)
}

func ofThisBoot(n *fleet.Node, c fleet.Notice) bool {
	return c.BootID == n.BootID && c.Instance == n.InstanceID
}

func urgent(notice fleet.Notice) bool { return notice.Kind.Immediate() }

func rank(c fleet.Notice) int {
	if urgent(c) {
		return 0
	}
	return 1
}

func find(notices []fleet.Notice, id string) (fleet.Notice, bool) {
	for _, c := range notices {
		if c.ID == id {
			return c, true
		}
	}
	return fleet.Notice{}, false
}
