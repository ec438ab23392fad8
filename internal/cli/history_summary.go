package cli

import (
	"io"
	"strings"
	"text/tabwriter"
	"time"

	"node-recycler/internal/history"
)

// printSummary writes what the summary lacks together with its totals, so that a copy of the text has both.
func printSummary(w io.Writer, s history.Summary, zone *time.Location) error {
	var figures strings.Builder
	columns := tabwriter.NewWriter(&figures, 0, 0, 2, ' ', 0)
	for _, figure := range s.Figures() {
		printf(columns, "%s\t%d\t%s\n", figure.Title, figure.Count, figure.Detail)
	}
	_ = columns.Flush() // writing to a strings.Builder cannot fail

	var out strings.Builder
	printf(&out, "%s\n\n", escape(s.Period(zone)))
	for line := range strings.Lines(figures.String()) {
		printf(&out, "%s\n", strings.TrimSpace(line))
	}
	if len(s.Incomplete) > 0 {
		printf(&out, "\nThese totals may be too low:\n")
	}
	for _, sentence := range s.Incomplete {
		printf(&out, "- %s\n", escape(sentence))
	}
	for _, t := range s.Tables() {
		printf(&out, "\n%s", table(strings.ToUpper(strings.Join(t.Header, "\t")), t.Rows))
	}
	_, err := io.WriteString(w, out.String())
	return err
}
