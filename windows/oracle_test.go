package windows_test

import (
	"errors"
	"flag"
	"fmt"
	"log"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"pgregory.net/rapid"

	"node-recycler/windows"
)

// TestMain makes the property test quick and repeatable. To search further,
// pass -rapid.seed=0 -rapid.checks=1000.
func TestMain(m *testing.M) {
	if err := errors.Join(flag.Set("rapid.seed", "1"), flag.Set("rapid.checks", "25")); err != nil {
		log.Fatal(err)
	}
	m.Run()
}

// clockChanges are days on which a zone's clocks jump.
var clockChanges = []struct{ zone, date string }{
	{"UTC", "2028-02-29"},
	{"Asia/Kathmandu", "2026-12-31"},
	{"Europe/Amsterdam", "2026-03-29"}, {"Europe/Amsterdam", "2026-10-25"},
	{"America/Los_Angeles", "2026-03-08"}, {"America/Los_Angeles", "2026-11-01"},
	{"Australia/Lord_Howe", "2026-04-05"}, {"Australia/Lord_Howe", "2026-10-04"}, // by half an hour
	{"America/Havana", "2026-03-08"}, {"America/Havana", "2026-11-01"}, // at midnight, and back to it
	{"America/Santiago", "2026-04-05"}, {"America/Santiago", "2026-09-06"}, // at midnight, back into yesterday
	{"Antarctica/Troll", "2026-03-29"}, {"Antarctica/Troll", "2026-10-25"}, // by two hours
	{"Pacific/Apia", "2011-12-30"}, // by a whole day
}

// model is a rule's text, and its meaning worked out without the package: given
// what a wall clock shows at each minute, it says which of them the rule holds.
type model struct {
	text  string
	holds func(clock []time.Time) []bool
}

// drawMinute prefers the hours around midnight, when clocks change.
func drawMinute(t *rapid.T) int {
	h := rapid.OneOf(rapid.SampledFrom([]int{23, 0, 1, 2, 3}), rapid.IntRange(0, 23)).Draw(t, "hour")
	return h*60 + rapid.SampledFrom([]int{0, 1, 15, 30, 59}).Draw(t, "minute")
}

// drawCycle draws a range, which may wrap, of the values 0 to size-1.
func drawCycle(t *rapid.T, size int) (from, to int, members []int) {
	from = rapid.IntRange(0, size-1).Draw(t, "from")
	for i := range rapid.IntRange(2, size).Draw(t, "count") {
		members = append(members, (from+i)%size)
	}
	return from, members[len(members)-1], members
}

func drawHoursRule(t *rapid.T, around time.Time) model {
	text, onDay := "", func(time.Time) bool { return true }
	switch rapid.IntRange(0, 2).Draw(t, "days") {
	case 1:
		from, to, days := drawCycle(t, 7)
		text = fmt.Sprintf("%.3s-%s", time.Weekday(from), time.Weekday(to))
		onDay = func(d time.Time) bool { return slices.Contains(days, int(d.Weekday())) }
	case 2:
		first := around.AddDate(0, 0, rapid.IntRange(-2, 1).Draw(t, "first"))
		last := first.AddDate(0, 0, rapid.IntRange(0, 2).Draw(t, "more"))
		text = first.Format(time.DateOnly) + ".." + last.Format(time.DateOnly)
		onDay = func(d time.Time) bool { return !d.Before(first) && d.Before(last.AddDate(0, 0, 1)) }
	}
	var ranges [][2]int
	for range rapid.IntRange(0, 2).Draw(t, "ranges") {
		if from, to := drawMinute(t), drawMinute(t); from != to {
			ranges = append(ranges, [2]int{from, to})
			text += fmt.Sprintf(" %02d:%02d-%02d:%02d,", from/60, from%60, to/60, to%60)
		}
	}
	if ranges == nil {
		ranges, text = [][2]int{{0, 1440}}, text+" 00:00-24:00"
	}
	return model{text, func(clock []time.Time) []bool {
		held := make([]bool, len(clock))
		for i, wall := range clock {
			m := wall.Hour()*60 + wall.Minute()
			held[i] = slices.ContainsFunc(ranges, func(r [2]int) bool {
				if r[0] < r[1] {
					return r[0] <= m && m < r[1] && onDay(wall)
				}
				return m >= r[0] && onDay(wall) || m < r[1] && onDay(wall.AddDate(0, 0, -1))
			})
		}
		return held
	}}
}

func drawCronRule(t *rapid.T, around time.Time) model {
	m := drawMinute(t)
	fields := []string{fmt.Sprint(m % 60), fmt.Sprint(m / 60), "*", "*", "*"}
	minutes, hours := []int{m % 60}, []int{m / 60}
	if rapid.Bool().Draw(t, "minute step") {
		fields[0], minutes = "*/20", []int{0, 20, 40}
	}
	if rapid.Bool().Draw(t, "hour range") {
		from, to, members := drawCycle(t, 24)
		fields[1], hours = fmt.Sprintf("%d-%d", from, to), members
	}
	var days []func(time.Time) bool // any one is enough
	if rapid.Bool().Draw(t, "day of month") {
		d := around.AddDate(0, 0, rapid.IntRange(-1, 1).Draw(t, "day")).Day()
		fields[2], days = fmt.Sprint(d), append(days, func(w time.Time) bool { return w.Day() == d })
	}
	if rapid.Bool().Draw(t, "weekdays") {
		from, to, members := drawCycle(t, 7)
		if to == 0 {
			to = 7
		}
		fields[4] = fmt.Sprintf("%d-%d", from, to)
		days = append(days, func(w time.Time) bool { return slices.Contains(members, int(w.Weekday())) })
	}
	fires := func(w time.Time) bool {
		return slices.Contains(minutes, w.Minute()) && slices.Contains(hours, w.Hour()) &&
			(days == nil || slices.ContainsFunc(days, func(on func(time.Time) bool) bool { return on(w) }))
	}
	length := rapid.SampledFrom([]int{1, 10, 20, 45, 60, 240, 1440, 1800}).Draw(t, "length")

	return model{fmt.Sprintf("cron(%s) for %dm", strings.Join(fields, " "), length), func(clock []time.Time) []bool {
		held, left, due := make([]bool, len(clock)), 0, clock[0]
		for i, wall := range clock {
			// Like a cron daemon: run whatever has come due, and nothing twice.
			for ; !due.After(wall); due = due.Add(time.Minute) {
				if fires(due) {
					left = length
				}
			}
			held[i] = left > 0
			left--
		}
		return held
	}}
}

func drawList(t *rapid.T, around time.Time, clock []time.Time) (text string, held []bool) {
	held = make([]bool, len(clock))
	for range rapid.IntRange(0, 3).Draw(t, "rules") {
		draw := drawHoursRule
		if rapid.Bool().Draw(t, "cron") {
			draw = drawCronRule
		}
		rule := draw(t, around)
		text += rule.text + ";"
		for i, h := range rule.holds(clock) {
			held[i] = held[i] || h
		}
	}
	return text, held
}

func TestCalendarAgreesWithAMinuteByMinuteOracle(t *testing.T) {
	// Four days around the change, after two in which cron windows can open.
	const warmUp, minutes = 2 * 1440, 6 * 1440
	for _, c := range clockChanges {
		t.Run(c.zone+" "+c.date, func(t *testing.T) {
			around, loc := at(t, c.date+" 00:00"), parse(t, "", "", c.zone).Location()
			instant := func(i int) time.Time { return around.Add(time.Duration(i-4*1440) * time.Minute) }
			clock := make([]time.Time, minutes)
			for i := range clock {
				clock[i] = at(t, instant(i).In(loc).Format(layout))
			}

			rapid.Check(t, func(t *rapid.T) {
				whitelist, white := drawList(t, around, clock)
				blacklist, black := drawList(t, around, clock)
				allowed := func(i int) bool { return (whitelist == "" || white[i]) && !black[i] }
				cal, err := windows.Parse(whitelist, blacklist, c.zone)
				if err != nil && (strings.Contains(err.Error(), "is allowed") || strings.Contains(err.Error(), "no allowed time") || strings.Contains(err.Error(), "skip that time")) {
					t.Skip("never opens")
				} else if err != nil {
					t.Fatal(err)
				}

				first := rapid.IntRange(warmUp, minutes-1).Draw(t, "first minute")
				var want []windows.Span
				for i := first; i < minutes; i++ {
					switch {
					case !allowed(i):
					case i > first && allowed(i-1):
						want[len(want)-1].End = instant(i + 1)
					default:
						want = append(want, windows.Span{Start: instant(i), End: instant(i + 1)})
					}
					if (i%211 == 0 || allowed(i) != allowed(i-1)) && cal.Allowed(instant(i)) != allowed(i) {
						t.Fatalf("%q minus %q: Allowed(%v) should be %v", whitelist, blacklist, instant(i), allowed(i))
					}
				}
				if got := cal.Spans(instant(first), instant(minutes)); !slices.Equal(want, got) {
					t.Fatalf("%q minus %q (-want +got):\n%s", whitelist, blacklist, cmp.Diff(want, got))
				}
			})
		})
	}
}
