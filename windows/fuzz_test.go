package windows_test

import (
	"slices"
	"strings"
	"testing"
	"time"
	"unicode"

	"node-recycler/windows"
)

func FuzzParse(f *testing.F) {
	for _, c := range spanCases {
		f.Add(c.whitelist, c.blacklist, c.zone)
	}
	for _, c := range badRules {
		f.Add(c.text, "", "")
	}
	for _, texts := range spellings {
		f.Add(texts[len(texts)-1], "", "")
	}
	from, to := at(f, "2026-03-25 00:00"), at(f, "2026-04-01 00:00")

	f.Fuzz(func(t *testing.T, whitelist, blacklist, zone string) {
		cal, err := windows.Parse(whitelist, blacklist, zone)
		if err != nil {
			setting, _, _ := strings.Cut(err.Error(), ": ")
			if !slices.Contains([]string{"WHITELIST_HOURS", "BLACKLIST_HOURS", "TIMEZONE"}, setting) || strings.ContainsFunc(err.Error(), unicode.IsControl) {
				t.Fatalf("the error is not one line that names a setting: %q", err)
			}
			return
		}
		spans := cal.Spans(from, to)
		for i, s := range spans[:min(len(spans), 50)] {
			if !s.Start.Before(s.End) || s.Start.Before(from) || s.End.After(to) || i > 0 && !spans[i-1].End.Before(s.Start) {
				t.Fatalf("span %d is not merged and clipped: %v", i, s)
			}
			checkEdges(t, cal, s, from, to)
		}
		cal.Warnings(from, time.Minute)

		// The rules as shown to a person are the whole calendar.
		lists := map[string]string{}
		for _, r := range cal.Rules() {
			lists[r.List] += r.Text + "\n"
		}
		again := parse(t, lists["whitelist"], lists["blacklist"], cal.Location().String())
		if !slices.Equal(spans, again.Spans(from, to)) {
			t.Fatalf("%q reads differently the second time", lists)
		}
	})
}
