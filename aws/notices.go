package aws

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"node-recycler/internal/fleet"
)

const (
	// spotWarning is how long before an interruption EC2 announces it.
	spotWarning = 2 * time.Minute
	// spotOverdue is how long past its deadline an interruption is still expected.
	spotOverdue = 10 * time.Minute
	// eventLength stands in for the end of a scheduled event that states none.
	eventLength = 6 * time.Hour
	// maxDetail keeps a notice small, whatever a source writes.
	maxDetail = 200
)

// spotNotice and scheduledNotice make both sources say the same of one event.
func spotNotice(id string, source fleet.Source, action string, deadline time.Time) fleet.Notice {
	return fleet.Notice{
		ID: id, Kind: fleet.SpotITN, Source: source, Detail: clip(action),
		Deadline: deadline, Ends: deadline.Add(spotOverdue),
	}
}

func scheduledNotice(id string, source fleet.Source, code, start, end string) (fleet.Notice, error) {
	c := fleet.Notice{ID: id, Kind: fleet.ScheduledEvent, Source: source, Detail: clip(code)}
	var err error
	if c.Deadline, err = parseTime(start); err != nil {
		return c, fmt.Errorf("its start: %w", err)
	}
	// An end that cannot be read is no reason to miss the start.
	if c.Ends, err = parseTime(end); err != nil || !c.Ends.After(c.Deadline) {
		c.Ends = c.Deadline.Add(eventLength)
	}
	return c, nil
}

// parseTime reads each of the ways in which AWS writes a time.
func parseTime(text string) (time.Time, error) {
	for _, layout := range []string{time.RFC3339, "2 Jan 2006 15:04:05 GMT", "Mon, 2 Jan 2006 15:04:05 GMT"} {
		// The range keeps every sum with a duration fit to store.
		if t, err := time.Parse(layout, strings.TrimSpace(text)); err == nil && t.Year() >= 1970 && t.Year() < 9000 {
			return t.UTC(), nil
		}
	}
	return time.Time{}, fmt.Errorf("%q is not a time", clip(text))
}

func clip(text string) string {
	if len(text) <= maxDetail {
		return text
	}
	return strings.ToValidUTF8(text[:maxDetail], "") + "..."
}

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
