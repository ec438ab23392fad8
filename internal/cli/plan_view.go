package cli

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"node-recycler/internal/fleet"
	"node-recycler/internal/input"
	"node-recycler/internal/plan"
)

// maxWarningsPerReason is how many warnings of one reason go above the table. The table's
// last column shows the rest.
const maxWarningsPerReason = 5

// printPlan shows a plan to a person: what needs attention, then the nodes in order of start.
func printPlan(w io.Writer, res *plan.Result, zone *time.Location) error {
	var out strings.Builder
	for _, line := range planWarnings(res, zone) {
		out.WriteString(escape(line) + "\n")
	}
	if out.Len() > 0 {
		out.WriteString("\n")
	}

	entries := slices.Clone(res.Entries)
	slices.SortStableFunc(entries, func(a, b plan.Entry) int {
		return cmp.Or(fleet.CompareTimes(a.Start, b.Start), fleet.CompareTimes(a.Deadline, b.Deadline))
	})
	table := tabwriter.NewWriter(&out, 0, 0, 2, ' ', 0)
	if len(entries) > 0 {
		printf(table, "NODE\tPOOL\tAGE\tKIND\tSOURCE\tSTART\tDEADLINE\tWHY\n")
	}
	for _, e := range entries {
		cells := []string{
			e.Node.Name, e.Node.Pool, shortDuration(res.Now.Sub(e.Born())), string(e.Kind), string(e.Source),
			timeCell(e.Start, zone), timeCell(e.Deadline, zone), e.Note,
		}
		for i, cell := range cells {
			cells[i] = cmp.Or(escape(cell), "-")
		}
		printf(table, "%s\n", strings.Join(cells, "\t"))
	}
	_ = table.Flush() // writing to a strings.Builder cannot fail
	_, err := io.WriteString(w, out.String()+planSummary(res, zone))
	return err
}

func timeCell(t time.Time, zone *time.Location) string {
	if t.IsZero() {
		return ""
	}
	return t.In(zone).Format("Mon _2 Jan 15:04")
}

func planWarnings(res *plan.Result, zone *time.Location) []string {
	var lines []string
	if s := res.Ledger.Steering; s.PausedAt(res.Now) {
		lines = append(lines, "PAUSED "+describePause(s, zone)+". Only cloud notices are acted on.")
	}
	seen := map[fleet.Reason]int{}
	for _, w := range res.Warnings {
		if seen[w.Reason]++; seen[w.Reason] > maxWarningsPerReason {
			continue
		}
		subject := string(w.Reason)
		if w.Node != nil {
			subject += " on " + w.Node.Name
		}
		lines = append(lines, subject+": "+w.Message)
	}
	for _, w := range res.Warnings {
		if more := seen[w.Reason] - maxWarningsPerReason; more > 0 {
			lines = append(lines, fmt.Sprintf("%s: and %d more, which -o json lists", w.Reason, more))
			delete(seen, w.Reason)
		}
	}
	return lines
}

// describePause completes "paused ...".
func describePause(s fleet.Steering, zone *time.Location) string {
	text := "until resumed"
	if !s.Until.IsZero() {
		text = "until " + input.FormatTime(s.Until, zone)
	}
	if s.Reason != "" {
		text += " (" + s.Reason + ")"
	}
	return text
}

func planSummary(res *plan.Result, zone *time.Location) string {
	if len(res.Entries) == 0 {
		return "There are no nodes.\n"
	}
	var managed, planned, missed int
	for _, e := range res.Entries {
		if e.Node.Scope.Managed {
			managed++
		}
		if e.Missed {
			missed++
		} else if !e.Start.IsZero() {
			planned++
		}
	}
	text := fmt.Sprintf("\n%s: %d managed, %d with a start", plural(len(res.Entries), "node"), managed, planned)
	if missed > 0 {
		text += fmt.Sprintf(", %d left to the cloud", missed)
	}
	return fmt.Sprintf("%s. Times are in %s, as of %s.\n", text, zone, input.FormatTime(res.Now, zone))
}
