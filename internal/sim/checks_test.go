package sim

import (
	"fmt"
	"slices"
	"strings"
	"text/tabwriter"
	"time"
)

// A check is one rule that follows from docs/promises.md. T is what it judges, such as an act or a pod.
type check[T any] struct {
	name string
	// describe says what has broken the rule.
	describe func(*testWorld, T) string
	excuses  []excuse[T]
}

// An excuse is a situation in which a correct controller may break a rule. It looks only at
// what the world and the test have recorded, and never at what the controller says.
type excuse[T any] struct {
	name, reason string
	applies      func(*testWorld, T) bool
}

// tallyRow names a check, or one of its excuses.
type tallyRow struct{ check, excuse string }

// tally counts how often each check was applied, and how often each excuse was needed.
type tally map[tallyRow]int

// tallyRows has every check, each followed by its excuses.
var tallyRows []tallyRow

func newCheck[T any](name string, describe func(*testWorld, T) string, excuses ...excuse[T]) check[T] {
	tallyRows = append(tallyRows, tallyRow{check: name})
	for _, e := range excuses {
		tallyRows = append(tallyRows, tallyRow{name, e.name})
	}
	return check[T]{name, describe, excuses}
}

// expect applies the check. It fails the test unless the rule holds for the subject, or an excuse applies.
func (c check[T]) expect(s *testWorld, subject T, holds bool) {
	if holds {
		c.expectAtMost(s, 0, nil)
	} else {
		c.expectAtMost(s, 0, []T{subject})
	}
}

// expectAtMost applies the check. It fails the test if more than so many of the subjects have no excuse.
func (c check[T]) expectAtMost(s *testWorld, most int, subjects []T) {
	s.tally[tallyRow{check: c.name}]++
	tooMany := len(subjects) - most
	var unexcused []T
	for _, subject := range subjects {
		if tooMany <= 0 {
			break
		}
		i := slices.IndexFunc(c.excuses, func(e excuse[T]) bool { return e.applies(s, subject) })
		if i < 0 {
			unexcused = append(unexcused, subject)
			continue
		}
		s.tally[tallyRow{c.name, c.excuses[i].name}]++
		tooMany--
	}
	if tooMany > 0 {
		c.fail(s, unexcused)
	}
}

func (c check[T]) fail(s *testWorld, subjects []T) {
	lines := []string{fmt.Sprintf("%s: it is not true that %s", s.now.Format(time.DateTime), c.name)}
	for _, subject := range subjects {
		lines = append(lines, c.describe(s, subject))
	}
	for _, e := range c.excuses {
		lines = append(lines, fmt.Sprintf("The excuse %q does not apply. %s", e.name, e.reason))
	}
	s.t.Fatal(strings.Join(lines, "\n"))
}

func (t tally) add(other tally) {
	for row, n := range other {
		t[row] += n
	}
}

// neverApplied returns the names of the checks that have no count.
func (t tally) neverApplied() (names []string) {
	for _, row := range tallyRows {
		if row.excuse == "" && t[row] == 0 {
			names = append(names, row.check)
		}
	}
	return names
}

// String returns a table.
func (t tally) String() string {
	var text strings.Builder
	table := tabwriter.NewWriter(&text, 0, 0, 2, ' ', tabwriter.AlignRight)
	_, _ = fmt.Fprintln(table, "APPLIED\tEXCUSED\t  CHECK, AND ITS EXCUSES")
	for _, row := range tallyRows {
		if row.excuse == "" {
			_, _ = fmt.Fprintf(table, "%d\t\t  %s\n", t[row], row.check)
		} else {
			_, _ = fmt.Fprintf(table, "\t%d\t    %s\n", t[row], row.excuse)
		}
	}
	_ = table.Flush()
	return text.String()
}
