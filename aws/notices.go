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
	// spotNoticeLife is how long after its deadline a spot notice ends.
	spotNoticeLife = 10 * time.Minute
	// maxDetail keeps a notice small, whatever a source writes.
	maxDetail = 200
)

// spotNotice and scheduledNotice are shared, so that IMDS and SQS give the same notice for one event.
func spotNotice(id string, source fleet.Source, action string, deadline time.Time) fleet.Notice {
	return fleet.Notice{
		ID: id, Kind: fleet.SpotITN, Source: source, Detail: truncate(action),
		Deadline: deadline, Ends: deadline.Add(spotNoticeLife),
	}
}

func scheduledNotice(id string, source fleet.Source, code, start, end string) (fleet.Notice, error) {
	notice := fleet.Notice{ID: id, Kind: fleet.ScheduledEvent, Source: source, Detail: truncate(code)}
	var err error
	notice.Deadline, err = parseTime(start)
	if err != nil {
		return notice, fmt.Errorf("its start: %w", err)
	}
	// An invalid end time must not cause the event to be missed.
	if ends, err := parseTime(end); err == nil && ends.After(notice.Deadline) {
		notice.Ends = ends
	}
	return notice, nil
}

// effectOf reads the code of a scheduled event, as IMDS or AWS Health writes it.
func effectOf(code string) fleet.Effect {
	has := func(word string) bool { return strings.Contains(strings.ToLower(code), word) }
	switch {
	case has("retirement"), has("stop"):
		return fleet.Failing
	case has("reboot"), has("maintenance"):
		return fleet.Reboots
	}
	return 0
}

// parseTime reads each of the ways in which AWS writes a time.
func parseTime(text string) (time.Time, error) {
	for _, layout := range []string{time.RFC3339, "2 Jan 2006 15:04:05 GMT", "Mon, 2 Jan 2006 15:04:05 GMT"} {
		// Limit the year, so that the time can still be stored as JSON after a duration is added.
		if t, err := time.Parse(layout, strings.TrimSpace(text)); err == nil && t.Year() >= 1970 && t.Year() < 9000 {
			return t.UTC(), nil
		}
	}
	return time.Time{}, fmt.Errorf("%q is not a time", truncate(text))
}

func truncate(text string) string {
	if len(text) <= maxDetail {
		return text
	}
	return strings.ToValidUTF8(text[:maxDetail], "") + "..."
}

// withNotice returns a node's stored notices with one added or updated. The result is the same
// if notices arrive twice or in another order.
func withNotice(n *fleet.Node, old []fleet.Notice, notice fleet.Notice, now time.Time) []fleet.Notice {
	notices := slices.Clone(old)
	switch k := slices.IndexFunc(notices, func(o fleet.Notice) bool { return o.ID == notice.ID }); {
	case k < 0:
		notice.Seen, notice.Instance, notice.BootID = now, n.InstanceID, n.BootID
		notices = append(notices, notice)
	case supersedes(notice, notices[k]):
		notice.Seen, notice.Instance, notice.BootID = notices[k].Seen, notices[k].Instance, notices[k].BootID
		notices[k] = notice
	}
	notices = slices.DeleteFunc(notices, func(notice fleet.Notice) bool { return canBeDropped(notice, now) })
	if len(notices) > fleet.MaxNotices {
		slices.SortStableFunc(notices, func(a, b fleet.Notice) int {
			return cmp.Or(cmp.Compare(rank(a, now), rank(b, now)), a.Ends.Compare(b.Ends))
		})
		notices = notices[:fleet.MaxNotices]
	}
	return notices
}

// supersedes compares two notices about one event. If their times are equal, a cancellation wins.
func supersedes(notice, old fleet.Notice) bool {
	return notice.Issued.After(old.Issued) || notice.Issued.Equal(old.Issued) && !old.Cancelled
}

// canBeDropped reports whether a notice has ended and no older message about it can still
// arrive. An event that was moved earlier is kept, so that a late duplicate cannot restore its
// old date.
func canBeDropped(notice fleet.Notice, now time.Time) bool {
	if notice.Kind == fleet.ScheduledEvent && now.Before(notice.Issued.Add(maxRetention)) {
		return false
	}
	return !now.Before(notice.Ends)
}

// rank is lower for the notices to keep if there are too many.
func rank(notice fleet.Notice, now time.Time) int {
	switch {
	case notice.Cancelled || !now.Before(notice.Ends):
		return 2
	case notice.Kind.Immediate():
		return 0
	}
	return 1
}
