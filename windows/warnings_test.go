package windows_test

import (
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
)

func TestWarnings(t *testing.T) {
	const (
		short = ": no retirement starts in it; widen it or lower DRAIN_TIMEOUT"
		gap   = ": a gap longer than 24h leaves preemptible VMs to the cloud; add a window, or move the hours that are only a preference to AVOID_HOURS"
		check = " has passed; remove it or check the year"
	)
	now := at(t, "2026-03-02 09:00") // a Monday
	for _, c := range []struct {
		name, whitelist, blacklist, zone string
		want                             []string
	}{
		{"no rules", "", "", "", nil},
		{"nights and weekends", "Mon-Fri 22:00-06:00; Sat, Sun", "", "Europe/Amsterdam", nil},
		{"a gap of exactly a day", "", "Sun", "", nil},
		{"a window that is about to close", "08:00-09:01", "", "", nil},
		{"short ranges that join", "23:57-24:00, 00:00-00:03", "", "", nil},
		{"a date whose night is not over", "", "2026-03-01 22:00-10:00", "", nil},
		{"a window as long as the drain", "12:00-18:00; 2026-03-04 02:00-02:05", "", "Asia/Tokyo", []string{
			"the window at Wed 4 Mar 2026 02:00 JST lasts 5m, too short for a drain of 5m" + short,
		}},
		{"the minute that 23:59 leaves", "", "00:00-23:59", "", []string{
			"the window at Mon 2 Mar 2026 23:59 UTC lasts 1m, too short for a drain of 5m (and 365 more within a year)" + short,
		}},
		{"weekends off", "Mon-Fri 09:00-17:00", "", "", []string{
			"no time is allowed for 2d16h from Fri 6 Mar 2026 17:00 UTC (and 51 more within a year)" + gap,
		}},
		{"a window that the clocks skip", "02:00-02:30", "", "Europe/Amsterdam", []string{
			"no time is allowed for 46h30m from Sat 28 Mar 2026 02:30 CET" + gap,
		}},
		{"a freeze about to end", "", "2026-01-01..2026-03-02", "", []string{"no time is allowed until Tue 3 Mar 2026 00:00 UTC" + gap}},
		{"a last window", "2026-03-01..2026-03-03", "", "", []string{
			"no time is allowed from Wed 4 Mar 2026 00:00 UTC to the end of the next 12 months" + gap,
		}},
		{"a freeze that is over", "", "2026-02-20..2026-03-01", "", []string{"BLACKLIST_HOURS: 2026-02-20..2026-03-01" + check}},
		{"a date that is over in its zone", "", "2026-03-02 10:00-12:00", "Asia/Tokyo", []string{"BLACKLIST_HOURS: 2026-03-02" + check}},
		{"several past dates", "", "2025-12-25, 2026-01-01, 2026-12-25", "", []string{
			"BLACKLIST_HOURS: 2025-12-25 and 1 more in its rule have passed; remove them or check the year",
		}},
		{"only the past", "2025-12-25", "", "", []string{"WHITELIST_HOURS: 2025-12-25" + check, "no time is allowed in the next year" + gap}},
		{"days after hours", "09:00-17:00, Mon-Fri", "", "", []string{
			`WHITELIST_HOURS: "Mon-Fri" follows hours, so it is a rule of its own and holds all day; put the days first to give them those hours, or write ";" before them`,
		}},
		{"both of cron's day fields", "", "cron(0 2 1-7 * mon) for 1h", "", []string{
			`BLACKLIST_HOURS: "cron(0 2 1-7 * mon) for 1h" names both days of the month and weekdays, so it opens on a day that matches either; write "*" for one of them, or a rule for each`,
		}},
	} {
		t.Run(c.name, func(t *testing.T) {
			got := parse(t, c.whitelist, c.blacklist, c.zone).Warnings(now, 5*time.Minute)
			if diff := cmp.Diff(c.want, got); diff != "" {
				t.Errorf("warnings (-want +got):\n%s", diff)
			}
		})
	}
}
