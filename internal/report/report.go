// Package report owns what people and monitoring see of the controller: logs, metrics, health,
// the status page and the webhook. It makes them from fleet.Events and the latest plan.Result.
// It decides nothing, changes nothing, and must not know a cloud SDK or a Kubernetes client.
package report

import (
	"cmp"
	"strconv"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"node-recycler/internal/fleet"
	"node-recycler/internal/plan"
)

const app = "node-recycler"

// phaseOf uses the given plan, and not the stored one, because a preview or a dry run stores none.
func phaseOf(e *plan.Entry) fleet.Phase {
	switch {
	case e.Node.Retiring():
		return e.Node.Phase()
	case !e.Start.IsZero(), e.Held():
		return fleet.Planned
	}
	return fleet.Idle
}

// entriesOf returns pointers to the entries, so that callers can sort them without changing the result.
func entriesOf(r *plan.Result) []*plan.Entry {
	entries := make([]*plan.Entry, len(r.Entries))
	for i := range r.Entries {
		entries[i] = &r.Entries[i]
	}
	return entries
}

// compareByStart orders entries by start, then by deadline, then by name.
func compareByStart(a, b *plan.Entry) int {
	return cmp.Or(fleet.CompareTimes(a.Start, b.Start), fleet.CompareTimes(a.Deadline, b.Deadline), strings.Compare(a.Node.Name, b.Node.Name))
}

func nameOf(n *fleet.Node) string {
	if n == nil {
		return ""
	}
	return n.Name
}

func poolOf(e *fleet.Event) string {
	if e.Pool == "" && e.Node != nil {
		return e.Node.Pool
	}
	return e.Pool
}

// rfc3339 is RFC 3339 in UTC, and empty for the zero time.
func rfc3339(t time.Time) string {
	if t.IsZero() {
		return ""
	}
	return t.UTC().Format(time.RFC3339)
}

// truncate returns valid UTF-8: at most limit bytes of s, and an ellipsis if there were more.
func truncate(s string, limit int) string {
	if len(s) > limit {
		for limit > 0 && !utf8.RuneStart(s[limit]) {
			limit--
		}
		s = s[:limit] + "…"
	}
	return strings.ToValidUTF8(s, "\uFFFD")
}

// OneLine escapes every character that could break a line, move a cursor or reorder text.
func OneLine(s string) string {
	var b strings.Builder
	for _, r := range s {
		if unicode.IsPrint(r) {
			b.WriteRune(r)
		} else {
			b.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		}
	}
	return b.String()
}
