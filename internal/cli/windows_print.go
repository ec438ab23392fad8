package cli

import (
	"fmt"
	"io"
	"strings"
	"time"
	"unicode"

	"node-recycler/internal/config"
	"node-recycler/internal/input"
	"node-recycler/internal/plan"
	"node-recycler/windows"
)

const (
	// maxWindowsRange bounds the spans held in memory, and the search for the next change.
	maxWindowsRange   = 3660 * input.Day
	maxWindowsInRange = 100_000
	maxGridRows       = 31
	maxListedWindows  = 5
	windowsLayout     = "Mon 2 Jan 2006 15:04 MST"
)

// printWindowsJSON writes the allowed time in [from, to), to the second.
func printWindowsJSON(w io.Writer, p *plan.Policy, from, to time.Time) error {
	out := struct {
		calendarJSON
		Preferred *calendarJSON `json:"preferred,omitempty"`
	}{calendarJSON: calendarJSONOf(p.Calendar, from, to)}
	if p.Preferred != nil {
		out.Preferred = new(calendarJSONOf(p.Preferred, from, to))
	}
	return writeJSON(w, out)
}

type calendarJSON struct {
	Allowed bool       `json:"allowed"`
	Seconds int64      `json:"seconds"`
	Spans   []spanJSON `json:"spans"`
}

type spanJSON struct {
	Start time.Time `json:"start"`
	End   time.Time `json:"end"`
}

func calendarJSONOf(cal *windows.Calendar, from, to time.Time) calendarJSON {
	spans := cal.Spans(from.Truncate(time.Second), to.Truncate(time.Second))
	out := calendarJSON{cal.Allowed(from), int64(totalLength(spans) / time.Second), make([]spanJSON, len(spans))}
	for i, s := range spans {
		out.Spans[i] = spanJSON(s)
	}
	return out
}

// printWindows shows a person how the rules were read and what they allow in [from, to).
func printWindows(w io.Writer, p *plan.Policy, from, to time.Time) error {
	zone := p.Calendar.Location()
	from, to = from.Truncate(time.Second).In(zone), to.Truncate(time.Second).In(zone)
	sections := []string{describeRules(p.PreferredCalendar()), drawGrid(p, from, to), summarizeWindows(p.Calendar, from, to) + summarizeAvoided(p, from, to)}
	for _, warning := range config.CalendarWarningsOf(p, from) {
		sections = append(sections, "Warning: "+warning+"\n")
	}
	_, err := io.WriteString(w, strings.Join(sections, "\n"))
	return err
}

func describeRules(cal *windows.Calendar) string {
	// Long rules would push every meaning off the screen, so they do not count for the width.
	const widest = 40
	rules, width := cal.Rules(), 0
	for i := range rules {
		rules[i].Text = strings.Map(func(r rune) rune {
			if !unicode.IsPrint(r) {
				return -1
			}
			return r
		}, strings.Join(strings.Fields(rules[i].Text), " "))
		if n := len([]rune(rules[i].Text)); n <= widest {
			width = max(width, n)
		}
	}
	var b strings.Builder
	for _, list := range []struct{ name, label, unset string }{
		{"whitelist", "Whitelist", "not set: all time is allowed"},
		{"blacklist", "Blacklist", "not set: nothing is taken out"},
		{"avoid", "Avoid", ""},
	} {
		label := list.label
		for _, r := range rules {
			if r.List == list.name {
				fmt.Fprintf(&b, "%-11s %-*s  =  %s\n", label, width, r.Text, r.Meaning)
				label = ""
			}
		}
		if label != "" && list.unset != "" {
			fmt.Fprintf(&b, "%-11s %s\n", label, list.unset)
		}
	}
	fmt.Fprintf(&b, "%-11s %s\n", "Time zone", cal.Location())
	return b.String()
}

func summarizeWindows(cal *windows.Calendar, from, to time.Time) string {
	var b strings.Builder
	state, verb := "not allowed", "opens"
	if cal.Allowed(from) {
		state, verb = "allowed", "closes"
	}
	fmt.Fprintf(&b, "%s is %s", from.Format(windowsLayout), state)
	if change, ok := nextChange(cal, from); ok {
		fmt.Fprintf(&b, "; the window %s in %s, on %s.\n", verb, formatLength(change.Sub(from)), change.In(cal.Location()).Format(windowsLayout))
	} else {
		b.WriteString(", and that does not change in the next 10 years.\n")
	}

	spans := cal.Spans(from, to)
	if len(spans) == 0 {
		fmt.Fprintf(&b, "No time is allowed from then until %s.\n", to.Format(windowsLayout))
		return b.String()
	}
	fmt.Fprintf(&b, "From then until %s, %s of %s is allowed:\n", to.Format(windowsLayout), formatLength(totalLength(spans)), formatLength(to.Sub(from)))
	for _, s := range spans[:min(len(spans), maxListedWindows)] {
		fmt.Fprintf(&b, "  %s to %s  %s\n", timeCell(s.Start, cal.Location()), timeCell(s.End, cal.Location()), formatLength(s.End.Sub(s.Start)))
	}
	if len(spans) > maxListedWindows {
		fmt.Fprintf(&b, "  and %d more\n", len(spans)-maxListedWindows)
	}
	return b.String()
}

func summarizeAvoided(p *plan.Policy, from, to time.Time) string {
	if p.Preferred == nil {
		return ""
	}
	avoided := totalLength(p.Calendar.Spans(from, to)) - totalLength(p.Preferred.Spans(from, to))
	if avoided == 0 {
		return "None of that time is avoided.\n"
	}
	return formatLength(avoided) + " of that time is avoided: it is used only if the cloud would otherwise take a node.\n"
}

func nextChange(cal *windows.Calendar, from time.Time) (time.Time, bool) {
	for _, ahead := range []time.Duration{8 * input.Day, 400 * input.Day, maxWindowsRange} {
		switch spans := cal.Spans(from, from.Add(ahead)); {
		case len(spans) == 0:
			continue
		case spans[0].Start.After(from):
			return spans[0].Start, true
		case spans[0].End.Before(from.Add(ahead)):
			return spans[0].End, true
		}
	}
	return time.Time{}, false
}

func totalLength(spans []windows.Span) time.Duration {
	var total time.Duration
	for _, s := range spans {
		total += s.End.Sub(s.Start)
	}
	return total
}

// formatLength writes no days, because "71h of 168h" is easier to compare than "2d23h of 7d".
func formatLength(d time.Duration) string {
	text := d.String()
	if d >= time.Minute && d%time.Minute == 0 {
		text = strings.TrimSuffix(text, "0s")
	}
	return strings.Replace(text, "h0m", "h", 1)
}
