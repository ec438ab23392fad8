package report

import (
	"fmt"
	"strconv"
	"time"

	"node-recycler/internal/fleet"
)

// clock words times for a reader in the configured zone, as of the plan's Now.
type clock struct{ now time.Time }

// moment is a time in words: "Sat 03:15" and "in 4 h 20 min".
type moment struct{ Stamp, Text, Relative string }

// moment returns nil for the zero time.
func (c clock) moment(t time.Time) *moment {
	if t.IsZero() {
		return nil
	}
	t = t.In(c.now.Location())
	away := t.Sub(c.now)
	layout := "Mon 15:04"
	switch {
	case t.Year() == c.now.Year() && t.YearDay() == c.now.YearDay():
		layout = "15:04"
	case away.Abs() > 300*24*time.Hour:
		layout = "2 Jan 2006"
	case away.Abs() > 5*24*time.Hour:
		layout = "2 Jan 15:04"
	}
	relative := "now"
	switch {
	case away >= time.Second:
		relative = "in " + length(away)
	case away <= -time.Second:
		relative = length(away.Abs()) + " ago"
	}
	return &moment{stamp(t), t.Format(layout), relative}
}

// length gives a duration in its two largest units, which never wrap apart.
func length(d time.Duration) string {
	two := func(large, small time.Duration, largeName, smallName string) string {
		text := fmt.Sprintf("%d\u00a0%s", d/large, largeName)
		if rest := d % large / small; rest > 0 {
			text += fmt.Sprintf("\u00a0%d\u00a0%s", rest, smallName)
		}
		return text
	}
	switch {
	case d < time.Minute:
		return two(time.Second, time.Second, "s", "")
	case d < 10*time.Minute:
		return two(time.Minute, time.Second, "min", "s")
	case d < time.Hour:
		return two(time.Minute, time.Minute, "min", "")
	case d < 48*time.Hour:
		return two(time.Hour, time.Minute, "h", "min")
	}
	return two(24*time.Hour, time.Hour, "d", "h")
}

// number groups the digits of a count: 5,000.
func number(n int) string {
	if n < 1000 {
		return strconv.Itoa(n)
	}
	return fmt.Sprintf("%s,%03d", number(n/1000), n%1000)
}

func kindTitle(k fleet.Kind) string {
	switch k {
	case "":
		return ""
	case fleet.ScheduledEvent:
		return "Maintenance"
	case fleet.Rebalance:
		return "Rebalance"
	case fleet.ASGLifecycle:
		return "ASG lifecycle"
	}
	return reasonTitle(fleet.Reason(k.Reason()))
}
