package cli

import (
	"encoding/json"
	"testing"
	"time"
)

func TestSimulateCountsWhatHappened(t *testing.T) {
	simulate := func(args ...string) (got simulationJSON, stderr string) {
		t.Helper()
		out := invoke(append([]string{"simulate", "--nodes", "6", "--days", "3", "-o", "json"}, args...)...).run(t)
		if err := json.Unmarshal([]byte(out.stdout), &got); err != nil || out.code != 0 {
			t.Fatalf("%v: %v\n%+v", args, err, out)
		}
		return got, out.stderr
	}

	nights, _ := simulate("-w", "22:00 - 02:00")
	if nights.Recycled < 18 || nights.Recycled != len(nights.Retirements) || nights.Reclaimed != 0 || nights.OutsideWindow != 0 {
		t.Errorf("nights: %+v", nights)
	}
	for _, r := range nights.Retirements {
		if took, hour := r.End.Sub(r.Start), r.Start.Hour(); took < 30*time.Second || took > 91*time.Second || hour >= 2 && hour < 22 {
			t.Errorf("nights: %+v", r)
		}
	}

	weekends, warnings := simulate("-w", "Sat, Sun")
	if weekends.Recycled != 0 || weekends.Reclaimed != 12 || weekends.MeanLifeHours != 24 || weekends.Retirements == nil {
		t.Errorf("weekends: %+v", weekends)
	}
	wantIn(t, warnings, "no time is allowed for 5d", "MissedWindow", "warning: the cloud took 12 nodes undrained")

	slow, _ := simulate("--drain-time", "3m", "--boot-time", "10m")
	ends := map[string]time.Time{}
	for _, r := range slow.Retirements {
		if end, replaced := ends[r.Node]; r.End.Sub(r.Start) < 90*time.Second || replaced && r.Born.Sub(end) < 9*time.Minute {
			t.Errorf("a slow cluster: %+v after a deletion at %v", r, end)
		}
		ends[r.Node] = r.End
	}
	if slow.Recycled != 18 || slow.RecyclesPerNodeDay != 1 {
		t.Errorf("a slow cluster: %+v", slow)
	}

	_, warnings = simulate("--max-age", "6h")
	wantIn(t, warnings, "warning: each node was recycled 4.")

	if anyway, _ := simulate("-w", "Sat, Sun", "--on-missed-window", "recycle"); anyway.Reclaimed != 0 || anyway.OutsideWindow < 12 {
		t.Errorf("ON_MISSED_WINDOW=recycle: %+v", anyway)
	}
}

func TestSimulateDrawsEachDay(t *testing.T) {
	out := invoke("simulate", "--nodes", "2", "--days", "2", "--from", "2027-03-01", "-w", "Mon 06:00-08:00").run(t)
	wantIn(t, out.stdout, "Mon  1 Mar             ..11  ", "Tue  2 Mar               xx  ", "Lost to the 24 h limit            2")
}

func TestSimulateShowsAvoidedTime(t *testing.T) {
	out := invoke("simulate", "--nodes", "2", "--days", "4", "--from", "2027-03-01 12:00", "-w", "06:00-08:00", "--avoid-hours", "Wed").run(t)
	wantIn(t, out.stdout, "Wed  3 Mar             ~", "~ avoided", "Starts in avoided time            2\n", "Recycles per node-day             1.00\n")
}

func TestSimulateAndDemoRefuseWhatIsOutOfRange(t *testing.T) {
	for flag, args := range map[string][]string{
		"--nodes": {"simulate", "--nodes", "0"},
		"--days":  {"simulate", "--days", "100000"},
		"--boot-time: 3s is out of range; give 50s to 1h":  {"simulate", "--boot-time", "3"},
		"--drain-time: 1d is out of range; give 1s to 12h": {"simulate", "--drain-time", "1d"},
		"--listen": {"demo", "--serve", "--listen", "0.0.0.0:9001"},
	} {
		out := invoke(args...).run(t)
		if wantIn(t, out.stderr, flag); out.code != exitBadInput {
			t.Errorf("%v exits %d", args, out.code)
		}
	}
}

func TestTheDemoIgnoresTheUsersSettings(t *testing.T) {
	out := invocation{args: []string{"demo"}, env: map[string]string{"WHITELIST_HOURS": "nonsense"}}.run(t)
	wantIn(t, out.stdout, "blocked by disruption budget checkout", "room for its pods is ready", "Starting a copy of pod search/search-0", "SPOT_ITN", "SCHEDULED_EVENT", "Uncordoned", "Lost to the 24 h limit            0")
}
