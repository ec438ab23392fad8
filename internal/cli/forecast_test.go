package cli

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"
	"time"
)

// simulated returns the warnings of the windows command, and the result of a simulation.
func simulated(t *testing.T, from string, settings []string) (warnings string, result simulationJSON) {
	t.Helper()
	common := slices.Concat(settings, []string{"--from", from, "-o", "json"})
	out := invoke(slices.Concat([]string{"simulate", "--nodes", "10", "--days", "20"}, common)...).run(t)
	if err := json.Unmarshal([]byte(out.stdout), &result); err != nil {
		t.Fatalf("%v: %+v", err, out)
	}
	warnings = invoke(append([]string{"windows"}, common...)...).run(t).stderr
	wantIn(t, out.stderr, warnings)
	t.Logf("%d lost, %.2f recycles per node-day\n%s", result.Reclaimed, result.RecyclesPerNodeDay, warnings)
	return warnings, result
}

func TestOrdinarySettingsGetNoWarningAndDoNoHarm(t *testing.T) {
	for _, settings := range [][]string{
		{},
		{"-w", "02:30 - 03:30, 17:30 - 23:59", "-b", "00:00 - 01:30, 04:00 - 16:30"},
		{"-w", "22:00 - 02:00"},
		{"-b", "08:00 - 18:00"},
		{"-w", "03:00-04:00"},
		{"-w", "02:00-04:00"},
		{"-w", "22:00-06:00", "--timezone", "Europe/Berlin"},
		{"-w", "03:00-03:30, 15:00-15:30"},
		{"-w", "03:00-03:45", "--max-unavailable", "50%"},
		{"-b", "Mon-Fri 08:00-18:00", "--avoid-hours", "2026-10-19..2026-10-25"},
		{"-w", "22:00-06:00", "--drain-timeout", "30m", "--min-age", "1h"},
		{"--cordon-ahead", "3h"},
		{"--max-age", "22h"},
	} {
		t.Run(strings.Join(settings, " "), func(t *testing.T) {
			if warnings, r := simulated(t, "2026-10-12", settings); warnings != "" || r.Reclaimed > 0 || r.RecyclesPerNodeDay > maxRecyclesPerNodeDay {
				t.Error("want no warning, no loss and about one recycle")
			}
		})
	}
}

func TestSettingsThatDoHarmGetAWarning(t *testing.T) {
	const often = "each node will be recycled about"
	for _, c := range []struct {
		settings []string
		want     string
	}{
		{[]string{"-w", "Mon-Fri 09:00-17:00"}, "no time is allowed for 2d16h"},
		{[]string{"-b", "2026-10-19..2026-10-25"}, "no time is allowed for 7d"},
		{[]string{"-b", "Sun"}, "no retirement can start for 1d from Sun 18 Oct"},
		{[]string{"-w", "03:00-04:00", "--timezone", "Europe/Berlin"}, "from Sat 24 Oct 2026 04:00 CEST: a preemptible VM"},
		{[]string{"-w", "03:00-03:10"}, "cannot wait that long"},
		{[]string{"-w", "03:00-03:30"}, "raise MAX_UNAVAILABLE to 20%"},
		{[]string{"-w", "03:00-03:25", "--max-unavailable", "100%"}, often},
		{[]string{"-w", "03:00-04:00", "--min-age", "2h"}, "with a MIN_AGE of 2h"},
		{[]string{"-w", "02:00-04:00", "--safety-margin", "1h"}, often},
		{[]string{"-w", "02:00-04:00", "--drain-timeout", "45m"}, often},
		{[]string{"--max-age", "12h"}, often + " 2.0 times"},
		{[]string{"-b", "08:00-18:00", "--max-age", "6h"}, "raise MAX_AGE"},
		{[]string{"--safety-margin", "8h"}, often + " 1.5 times"},
		{[]string{"--min-age", "1d"}, "add up to 24h or more"},
	} {
		t.Run(strings.Join(c.settings, " "), func(t *testing.T) {
			warnings, r := simulated(t, "2026-10-12", c.settings)
			wantIn(t, warnings, c.want)
			// This MIN_AGE costs the safety margin, and no node.
			lostMargin := c.want == "with a MIN_AGE of 2h" && slices.ContainsFunc(r.Retirements, func(r retirementJSON) bool { return r.End.Sub(r.Born) > 24*time.Hour-5*time.Minute })
			if r.Reclaimed == 0 && !lostMargin && r.RecyclesPerNodeDay <= maxRecyclesPerNodeDay {
				t.Error("the simulator found no harm")
			}
		})
	}
}
