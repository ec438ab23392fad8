package report

import (
	"fmt"
	"regexp"
	"strconv"
	"time"

	"node-recycler/internal/fleet"
	"node-recycler/internal/input"
)

// timeFormatter formats times in the configured zone, relative to the plan's Now.
type timeFormatter struct{ now time.Time }

// timeText is a time in words: "Sat 03:15" and "in 4h20m".
type timeText struct{ Stamp, Text, Relative string }

// format returns nil for the zero time.
func (c timeFormatter) format(t time.Time) *timeText {
	if t.IsZero() {
		return nil
	}
	t = t.In(c.now.Location())
	fromNow := t.Sub(c.now)
	layout := "Mon 15:04"
	switch {
	case t.Year() == c.now.Year() && t.YearDay() == c.now.YearDay():
		layout = "15:04"
	case fromNow.Abs() > 300*24*time.Hour:
		layout = "2 Jan 2006"
	case fromNow.Abs() > 5*24*time.Hour:
		layout = "2 Jan 15:04"
	}
	relative := "now"
	switch {
	case fromNow >= time.Second:
		relative = "in " + input.ShortDuration(fromNow)
	case fromNow <= -time.Second:
		relative = input.ShortDuration(fromNow.Abs()) + " ago"
	}
	return &timeText{rfc3339(t), t.Format(layout), relative}
}

// number groups the digits of a count: 5,000.
func number(n int) string {
	if n < 1000 {
		return strconv.Itoa(n)
	}
	return fmt.Sprintf("%s,%03d", number(n/1000), n%1000)
}

// textPart is plain text, and then a command. Either may be empty.
type textPart struct{ Plain, Code string }

var inBackticks = regexp.MustCompile("`[^`]+`")

// textParts splits a message at the commands that it has in backticks, so that the template can escape each part.
func textParts(message string) (parts []textPart) {
	from := 0
	for _, at := range inBackticks.FindAllStringIndex(message, -1) {
		parts, from = append(parts, textPart{message[from:at[0]], message[at[0]+1 : at[1]-1]}), at[1]
	}
	return append(parts, textPart{Plain: message[from:]})
}

func kindTitle(k fleet.Kind) string {
	switch k {
	case "":
		return ""
	case fleet.ScheduledEvent:
		return "Maintenance"
	case fleet.Rebalance:
		return "Rebalance"
	case fleet.ExtraVM:
		return "Extra VM"
	case fleet.ASGLifecycle:
		return "ASG lifecycle"
	}
	return reasonTitle(fleet.Reason(k.Reason()))
}
