package cli

import (
	"encoding/json"
	"fmt"
	"io"
	"strconv"
	"strings"
	"time"

	"node-recycler/internal/input"
	"node-recycler/internal/report"
)

// printf is for messages to a person, where a failed write leaves nobody to tell.
func printf(w io.Writer, format string, args ...any) { _, _ = fmt.Fprintf(w, format, args...) }

func writeJSON(w io.Writer, value any) error {
	encoder := json.NewEncoder(w)
	encoder.SetIndent("", "  ")
	return encoder.Encode(value)
}

// safe escapes what could move a terminal's cursor or break a line or a table.
func safe(text string) string { return report.OneLine(text) }

// safeLines is safe for a message of several lines, and indents all but the first.
func safeLines(text string) string {
	lines := strings.FieldsFunc(text, func(r rune) bool { return r == '\n' })
	for i, line := range lines {
		lines[i] = safe(strings.ReplaceAll(line, "\t", "  "))
	}
	return strings.Join(lines, "\n  ")
}

// roughly writes a duration in its two largest units.
func roughly(d time.Duration) string {
	switch {
	case d >= 2*input.Day:
		d = d.Truncate(time.Hour)
	case d >= time.Hour:
		d = d.Truncate(time.Minute)
	}
	return input.FormatDuration(d.Truncate(time.Second))
}

// counted writes "1 node" or "2 nodes".
func counted(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return strconv.Itoa(n) + " " + noun + "s"
}
