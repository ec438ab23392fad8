package cli

import (
	"fmt"
	"slices"
	"time"

	"node-recycler/internal/fleet"
	"node-recycler/internal/input"
	"node-recycler/internal/plan"
)

// describePause completes "paused ...".
func describePause(s fleet.Steering, zone *time.Location) string {
	text := "until resumed"
	if !s.Until.IsZero() {
		text = "until " + input.FormatTime(s.Until, zone)
	}
	if s.Soft {
		text = "softly " + text
	}
	return text + s.Details()
}

// describePaused says what one command has paused, what that has replaced, and which hard pauses still cover a soft one.
func describePaused(pauses []fleet.Steering, before, after fleet.Steering, zone *time.Location) (lines []string) {
	now, soft := pauses[0].At, pauses[0].Soft
	for _, pause := range pauses {
		line := "Paused " + describePause(pause, zone) + "."
		if pause.Pool != "" {
			line = "Paused pool " + pause.Pool + " " + describePause(pause, zone) + "."
		}
		switch old := before.Own(pause.Pool, now); {
		case old.Paused && !old.Soft && soft:
			line += " This replaces the hard pause " + describePause(old, zone) + "."
		case old.Paused && old.Soft && !soft:
			old.Soft = false // the sentence says it
			line += " This is a hard pause, and replaces the soft pause " + describePause(old, zone) + "."
		}
		lines = append(lines, line)
	}
	if !soft {
		return lines
	}
	lines = append(lines, softPauseRule)
	for _, other := range after.InForce(now) {
		if !other.Soft && (other.Pool == "" || pauses[0].Pool == "") {
			lines = append(lines, describeStillPaused(other, zone)+" That pause is hard, so it holds nodes past their last safe start.")
		}
	}
	return lines
}

const softPauseRule = "A node that has a cloud deadline still goes at its last safe start. Drains under way, repair and cloud notices go on."

func describeStillPaused(s fleet.Steering, zone *time.Location) string {
	paused := "the controller"
	if s.Pool != "" {
		paused = "pool " + s.Pool
	}
	return fmt.Sprintf(`But %s is still paused %s. "%s" ends that.`, paused, describePause(s, zone), s.ResumeCommand())
}

// describeEffects says what happens to the nodes during the pauses of one command, which the snapshot has.
func describeEffects(settings *plan.Settings, snapshot fleet.Snapshot, pauses []fleet.Steering, zone *time.Location) (lines []string, losesNodes bool) {
	paused := plan.Preview(settings, snapshot, pauses[0].At)
	snapshot.Ledger.Steering = fleet.Steering{}
	unpaused := plan.Preview(settings, snapshot, pauses[0].At)
	for _, pause := range pauses {
		var line string
		if pause.Soft {
			line = describeGoing(paused, pause, zone)
		} else {
			expiring, _ := paused.Expiring(pause.Pool, pause.Until)
			late, first := lostAfterwards(paused, unpaused, pause)
			line, losesNodes = describeExpiring(paused, pause, zone), losesNodes || expiring+late > 0
			if late > 0 {
				line += fmt.Sprintf(" After the pause, too little allowed time is left for %s, which the cloud will take with no planned drain; the first on %s.",
					plural(late, "node"), input.FormatTime(first, zone))
			}
		}
		if len(pauses) > 1 {
			line = "Pool " + pause.Pool + ": " + line
		}
		lines = append(lines, line)
	}
	return lines, losesNodes
}

// describeExpiring says how many VMs the cloud will take before a hard pause ends.
func describeExpiring(res *plan.Result, pause fleet.Steering, zone *time.Location) string {
	count, first := res.Expiring(pause.Pool, pause.Until)
	if count == 0 {
		return "No node will expire meanwhile."
	}
	when := "meanwhile"
	if pause.Until.IsZero() {
		when = "unless you resume in time"
	}
	return fmt.Sprintf("%s will expire %s, and be taken by the cloud with no planned drain; the first on %s.",
		plural(count, "node"), when, input.FormatTime(first, zone))
}

// lostAfterwards counts the nodes that outlive a hard pause, but are at risk because of it. It returns their first deadline too.
func lostAfterwards(paused, unpaused *plan.Result, pause fleet.Steering) (count int, first time.Time) {
	for _, e := range entriesIn(paused, pause.Pool) {
		deadline := e.Node.Deadline()
		if e.AtRisk && !unpaused.Entry(e.Node.Name).AtRisk && !pause.Until.IsZero() && deadline.After(pause.Until) {
			count, first = count+1, fleet.Earliest(first, deadline)
		}
	}
	return count, first
}

// describeGoing says how many nodes will be retired in spite of a soft pause.
func describeGoing(res *plan.Result, pause fleet.Steering, zone *time.Location) string {
	var count int
	var first time.Time
	for _, e := range entriesIn(res, pause.Pool) {
		if !e.Node.Retiring() && !e.Start.IsZero() && fleet.CompareTimes(e.Start, pause.Until) < 0 {
			count, first = count+1, fleet.Earliest(first, e.Start)
		}
	}
	if count == 0 {
		return "No retirement is expected to start meanwhile."
	}
	when := "meanwhile"
	if pause.Until.IsZero() {
		when = "all the same"
	}
	return fmt.Sprintf("%s will be retired %s; the first on %s.", plural(count, "node"), when, input.FormatTime(fleet.Latest(first, res.Now), zone))
}

// entriesIn returns the entries of a pool, or all if pool is empty.
func entriesIn(res *plan.Result, pool string) []plan.Entry {
	return slices.DeleteFunc(slices.Clone(res.Entries), func(e plan.Entry) bool { return pool != "" && e.Node.Pool != pool })
}

// describeResume says what a resume did to the pause of one pool, or of all if pool is empty.
func describeResume(pool string, wasPaused bool) string {
	switch {
	case pool == "" && wasPaused:
		return "Resumed."
	case pool == "":
		return "Resumed; it was not paused."
	case wasPaused:
		return "Resumed pool " + pool + "."
	}
	return "Pool " + pool + " had no pause of its own."
}
