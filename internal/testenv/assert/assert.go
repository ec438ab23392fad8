// Package assert has the comparisons that tests share. Each reports a difference
// and lets the test continue, except NoError, which ends the test.
package assert

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
)

// NoError ends the test if err is not nil.
func NoError(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Equal compares two values. An empty slice or map is equal to nil.
func Equal[T any](t testing.TB, what string, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got, cmpopts.EquateEmpty()); diff != "" {
		t.Errorf("%s (-want +got):\n%s", what, diff)
	}
}

// SameElements compares two lists and ignores their order.
func SameElements(t testing.TB, what string, got []string, want ...string) {
	t.Helper()
	Equal(t, what, slices.Sorted(slices.Values(got)), slices.Sorted(slices.Values(want)))
}

// Contains checks that text contains each of the parts.
func Contains(t testing.TB, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("%q is missing from:\n%s", part, text)
		}
	}
}

// InOrder checks that first is not after second.
func InOrder(t testing.TB, what string, first, second time.Time) {
	t.Helper()
	if first.After(second) {
		t.Errorf("%s: %s is after %s", what, first.UTC().Format(time.StampMilli), second.UTC().Format(time.StampMilli))
	}
}
