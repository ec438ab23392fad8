package cli

import (
	"fmt"
	"io"
	"math"
	"slices"
	"strings"
	"time"

	"node-recycler/internal/sim"
	"node-recycler/windows"
)

// cellsPerHour is the resolution of the timeline.
const cellsPerHour = 2

type simulationJSON struct {
	Recycled      int              `json:"recycled"`
	Reclaimed     int              `json:"reclaimed"`
	OutsideWindow int              `json:"outsideWindow"`
	MeanLifeHours float64          `json:"meanLifeHours"`
	Retirements   []retirementJSON `json:"retirements"`
}

type retirementJSON struct {
	Node  string    `json:"node"`
	Born  time.Time `json:"born"`
	Start time.Time `json:"start"`
	End   time.Time `json:"end"`
}

func printSimulationJSON(w io.Writer, r sim.Report) error {
	out := simulationJSON{
		Recycled: r.Recycled, Reclaimed: r.Expired, OutsideWindow: r.OutsideWindow,
		MeanLifeHours: math.Round(r.MeanLife.Hours()*1000) / 1000, Retirements: []retirementJSON{},
	}
	for _, life := range r.Lives {
		if life.Fate == sim.Recycled {
			out.Retirements = append(out.Retirements, retirementJSON{life.Node, life.Born, life.Start.Truncate(time.Second), life.End.Truncate(time.Second)})
		}
	}
	slices.SortStableFunc(out.Retirements, func(a, b retirementJSON) int { return a.Start.Compare(b.Start) })
	return writeJSON(w, out)
}

// dayRow is one day of the timeline.
type dayRow struct{ starts, lost [24 * cellsPerHour]int }

// printSimulation draws each day as a row, and prints the totals.
func printSimulation(w io.Writer, r sim.Report, calendar *windows.Calendar) {
	zone := calendar.Location()
	rows := map[string]*dayRow{}
	cellOf := func(t time.Time) (*dayRow, int) {
		t = t.In(zone)
		date := t.Format(time.DateOnly)
		if rows[date] == nil {
			rows[date] = &dayRow{}
		}
		return rows[date], t.Hour()*cellsPerHour + t.Minute()*cellsPerHour/60
	}
	for _, life := range r.Lives {
		switch life.Fate {
		case sim.Recycled:
			row, cell := cellOf(life.Start)
			row.starts[cell]++
		case sim.Expired:
			row, cell := cellOf(life.End)
			row.lost[cell]++
		}
	}

	printf(w, "%-11s", "")
	for hour := 0; hour < 24; hour += 3 {
		printf(w, "%-*s", 3*cellsPerHour, fmt.Sprintf("%02d", hour))
	}
	printf(w, " recycled  lost\n")
	year, month, first := r.From.In(zone).Date()
	for day := first; time.Date(year, month, day, 0, 0, 0, 0, zone).Before(r.To); day++ {
		noon := time.Date(year, month, day, 12, 0, 0, 0, zone)
		row, _ := cellOf(noon)
		var line strings.Builder
		recycled, lost := 0, 0
		for cell := range row.starts {
			t := time.Date(year, month, day, 0, cell*60/cellsPerHour, 0, 0, zone)
			end := t.Add(time.Hour / cellsPerHour)
			allowed := end.After(r.From) && t.Before(r.To) && len(calendar.Spans(t, end)) > 0
			line.WriteByte(cellMark(row.starts[cell], row.lost[cell], allowed))
			recycled, lost = recycled+row.starts[cell], lost+row.lost[cell]
		}
		printf(w, "%-11s%s %8d %5d\n", noon.Format("Mon _2 Jan"), line.String(), recycled, lost)
	}
	printf(w, "\nEach mark is half an hour in %s:  . allowed   1-9 starts   # more   x lost to the cloud\n\n", zone)

	printf(w, "%-34s%d\n", "Recycled", r.Recycled)
	printf(w, "%-34s%d\n", "Lost to the 24 h limit", r.Expired)
	printf(w, "%-34s%d\n", "Outside the allowed hours", r.OutsideWindow)
	printf(w, "%-34s%d\n", "Most starts in 10 minutes", r.Busiest)
	if r.MeanLife > 0 {
		printf(w, "%-34s%.1f h\n", "Mean life", r.MeanLife.Hours())
	}
}

func cellMark(starts, lost int, allowed bool) byte {
	switch {
	case lost > 0:
		return 'x'
	case starts > 9:
		return '#'
	case starts > 0:
		return "0123456789"[starts]
	case allowed:
		return '.'
	}
	return ' '
}
