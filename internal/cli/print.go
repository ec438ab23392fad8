package cli

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"strings"
	"text/tabwriter"

	"node-recycler/internal/input"
	"node-recycler/internal/report"
)

// printf ignores a failed write, because there is nowhere to report it.
func printf(w io.Writer, format string, args ...any) { _, _ = fmt.Fprintf(w, format, args...) }

func writeJSON(w io.Writer, value any) error {
	encoder := json.NewEncoder(w)
	encoder.SetIndent("", "  ")
	return encoder.Encode(value)
}

// escape replaces the characters that could move a terminal's cursor or break a line or a table.
func escape(text string) string { return report.OneLine(text) }

// escapeLines is escape for a message of several lines, and indents all but the first.
func escapeLines(text string) string {
	lines := strings.FieldsFunc(text, func(r rune) bool { return r == '\n' })
	for i, line := range lines {
		lines[i] = escape(strings.ReplaceAll(line, "\t", "  "))
	}
	return strings.Join(lines, "\n  ")
}

// table lines up the cells under a header whose names are separated by tabs. An empty cell is "-".
func table(header string, rows [][]string) string {
	var out strings.Builder
	w := tabwriter.NewWriter(&out, 0, 0, 2, ' ', 0)
	printf(w, "%s\n", header)
	for _, cells := range rows {
		for i, cell := range cells {
			cells[i] = cmp.Or(escape(cell), "-")
		}
		printf(w, "%s\n", strings.Join(cells, "\t"))
	}
	_ = w.Flush() // writing to a strings.Builder cannot fail
	return out.String()
}

func plural(n int, noun string) string { return input.Plural(n, noun) }
