package cli

import (
	"io"
	"math"
	"slices"
	"strings"
	"time"

	"node-recycler/internal/input"
	"node-recycler/internal/plan"
	"node-recycler/internal/sim"
)

type simulationJSON struct {
	Recycled           int              `json:"recycled"`
	Reclaimed          int              `json:"reclaimed"`
	OutsideWindow      int              `json:"outsideWindow"`
	MeanLifeHours      float64          `json:"meanLifeHours"`
	RecyclesPerNodeDay float64          `json:"recyclesPerNodeDay"`
	InAvoidedTime      int              `json:"inAvoidedTime"`
	Retirements        []retirementJSON `json:"retirements"`
}

type retirementJSON struct {
	Node  string    `json:"node"`
	Born  time.Time `json:"born"`
	Start time.Time `json:"start"`
	End   time.Time `json:"end"`
}

func printSimulationJSON(w io.Writer, r sim.Report, p *plan.Policy) error {
	out := simulationJSON{
		Recycled: r.Recycled, Reclaimed: r.Expired, OutsideWindow: r.OutsideWindow,
		MeanLifeHours: math.Round(r.MeanLife.Hours()*1000) / 1000, Retirements: []retirementJSON{},
		RecyclesPerNodeDay: math.Round(r.RecyclesPerNodeDay*1000) / 1000, InAvoidedTime: startsInAvoidedTime(r, p),
	}
	for _, life := range r.Lives {
		if life.Ending == sim.Recycled {
			out.Retirements = append(out.Retirements, retirementJSON{life.Node, life.Born, life.Start.Truncate(time.Second), life.End.Truncate(time.Second)})
		}
	}
	slices.SortStableFunc(out.Retirements, func(a, b retirementJSON) int { return a.Start.Compare(b.Start) })
	return writeJSON(w, out)
}

func startsInAvoidedTime(r sim.Report, p *plan.Policy) (count int) {
	for _, life := range r.Lives {
		if p.Preferred != nil && life.Ending == sim.Recycled && p.Calendar.Allowed(life.Start) && !p.Preferred.Allowed(life.Start) {
			count++
		}
	}
	return count
}

// printSimulation draws each day as a row, and prints the totals.
func printSimulation(w io.Writer, r sim.Report, p *plan.Policy) {
	zone := p.Calendar.Location()
	cellOf := func(t time.Time) time.Time { return wallClockTime(t.In(zone)).Truncate(gridCell) }
	starts, losses := map[time.Time]int{}, map[time.Time]int{}
	for _, life := range r.Lives {
		switch life.Ending {
		case sim.Recycled:
			starts[cellOf(life.Start)]++
		case sim.Expired:
			losses[cellOf(life.End)]++
		}
	}

	printf(w, "           00    03    06    09    12    15    18    21     recycled  lost\n")
	onClock := func(wall time.Time) time.Time {
		return time.Date(wall.Year(), wall.Month(), wall.Day(), wall.Hour(), wall.Minute(), 0, 0, zone)
	}
	for day := cellOf(r.From).Truncate(input.Day); onClock(day).Before(r.To); day = day.Add(input.Day) {
		var line strings.Builder
		recycled, lost := 0, 0
		for cell := day; cell.Sub(day) < input.Day; cell = cell.Add(gridCell) {
			t := onClock(cell)
			background := byte(' ')
			if end := t.Add(gridCell); end.After(r.From) && t.Before(r.To) {
				background = calendarMark(p, t, end)
			}
			line.WriteByte(cellMark(starts[cell], losses[cell], background))
			recycled, lost = recycled+starts[cell], lost+losses[cell]
		}
		printf(w, "%-11s%s %8d %5d\n", day.Format("Mon _2 Jan"), line.String(), recycled, lost)
	}
	legend := ". allowed"
	if p.Preferred != nil {
		legend += "   ~ avoided"
	}
	printf(w, "\nEach mark is half an hour in %s:  %s   1-9 starts   # more   x lost to the cloud\n\n", zone, legend)

	printf(w, "%-34s%d\n", "Recycled", r.Recycled)
	printf(w, "%-34s%.2f\n", "Recycles per node-day", r.RecyclesPerNodeDay)
	printf(w, "%-34s%d\n", "Lost to the 24 h limit", r.Expired)
	printf(w, "%-34s%d\n", "Outside the allowed hours", r.OutsideWindow)
	if p.Preferred != nil {
		printf(w, "%-34s%d\n", "Starts in avoided time", startsInAvoidedTime(r, p))
	}
	printf(w, "%-34s%d\n", "Most starts in 10 minutes", r.Busiest)
	if r.MeanLife > 0 {
		printf(w, "%-34s%.1f h\n", "Mean life", r.MeanLife.Hours())
	}
}

func calendarMark(p *plan.Policy, from, to time.Time) byte {
	switch {
	case len(p.Calendar.Spans(from, to)) == 0:
		return ' '
	case len(preferredOf(p).Spans(from, to)) == 0:
		return '~'
	}
	return '.'
}

func cellMark(starts, lost int, background byte) byte {
	switch {
	case lost > 0:
		return 'x'
	case starts > 9:
		return '#'
	case starts > 0:
		return "0123456789"[starts]
	}
	return background
}
