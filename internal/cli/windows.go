package cli

import (
	"context"
	"fmt"
	"io"
	"strings"
	"time"
	"unicode"

	"github.com/spf13/cobra"

	"node-recycler/internal/config"
	"node-recycler/internal/input"
	"node-recycler/internal/plan"
	"node-recycler/windows"
)

type windowsOptions struct {
	from, to, pool string
	json           jsonOutput
}

func (a *app) windowsCommand() *cobra.Command {
	var o windowsOptions
	cmd := &cobra.Command{
		Use: "windows", GroupID: inspectCommands, Args: noArgs,
		Short: "Show how the hours were read, and when nodes may be retired",
		Example: `  node-recycler windows -w "Mon-Fri 22:00-06:00; Sat, Sun" --timezone Europe/Amsterdam
  node-recycler windows --config config.yaml --pool batch --from 2027-03-22 -o json`,
		RunE: a.withConfig(func(_ context.Context, cfg *config.Config, _ []string) error { return a.windows(cfg, o) }),
	}
	f := cmd.Flags()
	f.StringVar(&o.from, "from", "", "start of the range, a `time` such as \"2027-03-01 22:00\", Sat or +2d (default now)")
	f.StringVar(&o.to, "to", "", "end of the range, a `time` that is not included (default a week later)")
	f.StringVar(&o.pool, "pool", "", "`name` of the override in the file to show")
	o.json.addTo(f)
	return withSettings(cmd, []config.Group{config.General, config.Calendar}, "drain-timeout")
}

func (a *app) windows(cfg *config.Config, o windowsOptions) error {
	policy, err := policyNamed(cfg, o.pool)
	if err != nil {
		return err
	}
	zone := policy.Calendar.Location()
	from, err := a.parseTime(zone, "--from", o.from)
	if err != nil {
		return err
	}
	to := from.In(zone).AddDate(0, 0, 7).UTC()
	if o.to != "" {
		if to, err = a.parseTime(zone, "--to", o.to); err != nil {
			return err
		}
	}
	switch {
	case to.Before(from):
		return input.Errorf("--to %s is before --from %s; swap them", to.Format(time.RFC3339), from.Format(time.RFC3339))
	case to.Sub(from) > maxWindowsRange:
		return input.Errorf("--to %s is more than 10 years after --from %s; ask for a shorter range", to.Format(time.RFC3339), from.Format(time.RFC3339))
	}
	a.warn(cfg.Warnings...)
	if o.json {
		a.warn(policy.Calendar.Warnings(from, policy.DrainTimeout)...)
		return printWindowsJSON(a.stdout, policy.Calendar, from, to)
	}
	if err := printWindows(a.stdout, policy.Calendar, from, to, policy.DrainTimeout); err != nil {
		return err
	}
	if names := cfg.Overrides(); o.pool == "" && len(names) > 0 {
		printf(a.stdout, "\nThis is for nodes with no override. --pool shows one of: %s\n", strings.Join(names, ", "))
	}
	return nil
}

// policyNamed returns the policy that --pool asks for.
func policyNamed(cfg *config.Config, name string) (*plan.Policy, error) {
	switch policy := cfg.Plan.Overrides[name]; {
	case name == "":
		return &cfg.Plan.Default, nil
	case policy != nil:
		return policy, nil
	case len(cfg.Overrides()) == 0:
		return nil, input.Errorf("--pool: there are no overrides; they are the pools in a --config file")
	}
	return nil, input.Errorf("--pool: no override is named %s; the file has %s", input.Quote(name), strings.Join(cfg.Overrides(), ", "))
}

const (
	// maxWindowsRange bounds the spans held in memory, and the search for the next change.
	maxWindowsRange  = 3660 * input.Day
	maxGridRows      = 31
	maxListedWindows = 5
	gridCell         = 30 * time.Minute
	windowsLayout    = "Mon 2 Jan 2006 15:04 MST"
)

// printWindowsJSON writes the allowed time in [from, to), to the second.
func printWindowsJSON(w io.Writer, cal *windows.Calendar, from, to time.Time) error {
	type span struct {
		Start time.Time `json:"start"`
		End   time.Time `json:"end"`
	}
	spans := cal.Spans(from.Truncate(time.Second), to.Truncate(time.Second))
	out := struct {
		Allowed bool   `json:"allowed"`
		Seconds int64  `json:"seconds"`
		Spans   []span `json:"spans"`
	}{cal.Allowed(from), int64(totalLength(spans) / time.Second), make([]span, len(spans))}
	for i, s := range spans {
		out.Spans[i] = span(s)
	}
	return writeJSON(w, out)
}

// printWindows shows a person how the rules were read and what they allow in [from, to).
func printWindows(w io.Writer, cal *windows.Calendar, from, to time.Time, drain time.Duration) error {
	from, to = from.Truncate(time.Second).In(cal.Location()), to.Truncate(time.Second).In(cal.Location())
	sections := []string{describeRules(cal), drawGrid(cal, from, to), summarizeWindows(cal, from, to)}
	for _, warning := range cal.Warnings(from, drain) {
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
	} {
		label := list.label
		for _, r := range rules {
			if r.List == list.name {
				fmt.Fprintf(&b, "%-11s %-*s  =  %s\n", label, width, r.Text, r.Meaning)
				label = ""
			}
		}
		if label != "" {
			fmt.Fprintf(&b, "%-11s %s\n", label, list.unset)
		}
	}
	fmt.Fprintf(&b, "%-11s %s\n", "Time zone", cal.Location())
	return b.String()
}

// gridRow is one day on the wall clock. A cell lasts twice as long when the
// clocks go back, and no time at all when they skip it.
type gridRow [input.Day / gridCell]struct{ length, allowed time.Duration }

// drawGrid draws whole days: a week, or up to a month if the range is longer.
func drawGrid(cal *windows.Calendar, from, to time.Time) string {
	days := int(to.Sub(from).Round(input.Day) / input.Day)
	rows := make([]gridRow, min(max(days, 7), maxGridRows))
	first := wallClockTime(from).Truncate(input.Day)

	// Every zone's offset and clock change is a whole number of quarter hours.
	const step = 15 * time.Minute
	end := first.AddDate(0, 0, len(rows)+1)
	for t := first.Add(-input.Day); t.Before(end); t = t.Add(step) {
		since := wallClockTime(t.In(cal.Location())).Sub(first)
		if row := int(since / input.Day); since >= 0 && row < len(rows) {
			cell := &rows[row][since%input.Day/gridCell]
			cell.length += step
			cell.allowed += totalLength(cal.Spans(t, t.Add(step)))
		}
	}

	var b strings.Builder
	b.WriteString("            00    03    06    09    12    15    18    21    24\n")
	for i := range rows {
		fmt.Fprintf(&b, "%s  %s\n", first.AddDate(0, 0, i).Format("Mon _2 Jan"), rows[i].draw())
	}
	b.WriteString("            █ allowed   ▒ in part   · not allowed\n")
	if days > len(rows) {
		fmt.Fprintf(&b, "            the first %d of %d days; -o json lists every window\n", len(rows), days)
	}
	return b.String()
}

func (r *gridRow) draw() string {
	var b strings.Builder
	var length, allowed time.Duration
	for _, cell := range r {
		length += cell.length
		allowed += cell.allowed
		switch {
		case cell.length == 0:
			b.WriteRune(' ')
		case cell.allowed == 0:
			b.WriteRune('·')
		case cell.allowed < cell.length:
			b.WriteRune('▒')
		default:
			b.WriteRune('█')
		}
	}
	if allowed > 0 {
		b.WriteString("  " + formatLength(allowed))
	}
	if length > input.Day {
		b.WriteString("  (clocks go back " + formatLength(length-input.Day) + ")")
	} else if length < input.Day {
		b.WriteString("  (clocks go forward " + formatLength(input.Day-length) + ")")
	}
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

func nextChange(cal *windows.Calendar, from time.Time) (time.Time, bool) {
	for _, ahead := range []time.Duration{8 * input.Day, 400 * input.Day, maxWindowsRange} {
		switch spans := cal.Spans(from, from.Add(ahead)); {
		case len(spans) == 0:
		case spans[0].Start.After(from):
			return spans[0].Start, true
		case spans[0].End.Before(from.Add(ahead)):
			return spans[0].End, true
		}
	}
	return time.Time{}, false
}

// wallClockTime returns the time in UTC that has the same date and time of day as t.
func wallClockTime(t time.Time) time.Time {
	_, offset := t.Zone()
	return t.UTC().Add(time.Duration(offset) * time.Second)
}

func totalLength(spans []windows.Span) time.Duration {
	var total time.Duration
	for _, s := range spans {
		total += s.End.Sub(s.Start)
	}
	return total
}

// formatLength is Duration.String without the zeros: "8h", "1h30m".
func formatLength(d time.Duration) string {
	text := d.String()
	if d >= time.Minute && d%time.Minute == 0 {
		text = strings.TrimSuffix(text, "0s")
	}
	return strings.Replace(text, "h0m", "h", 1)
}
