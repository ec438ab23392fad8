package sim

import (
	"cmp"
	"slices"
	"strings"
	"testing"
	"time"

	"node-recycler/internal/fleet"
	"node-recycler/internal/plan"
)

// submitJob runs a job where the scheduler would, as soon as a node has room. ended is
// called at the time at which the job would have finished.
func (w *World) submitJob(pool *Pool, length time.Duration, ended func(killed bool, waited time.Duration)) {
	submitted := w.now
	var try func()
	try = func() {
		s := w.emptiest(pool, (*slot).takesPods)
		if s == nil {
			w.in(10*time.Second, try)
			return
		}
		job, vm, waited := w.addPod(s, fleet.Pod{Name: w.newID("job"), Owner: "job", Grace: 30 * time.Second, Pinned: true}), s.vm, w.now.Sub(submitted)
		w.in(length, func() {
			killed := job.Terminating() || s.vm != vm || !slices.Contains(s.pods, job)
			w.removePod(s, job)
			ended(killed, waited)
		})
	}
	try()
}

// runJobs keeps 60% of a pool busy for some days with jobs of one to three hours. It returns
// the percentage that were killed, and how long they waited for a node on average.
func runJobs(t testing.TB, settings *plan.Settings, nodes int, length time.Duration) (killedPercent float64, meanWait time.Duration, r Report) {
	const capacity = 10
	w := New(Options{Settings: settings, Interval: time.Hour, Start: monday, Seed: 1})
	pool := w.slots[w.AddPool(Pool{Name: "n", Size: nodes, Zones: []string{"a"}, Class: fleet.Preemptible, Scope: managed, Capacity: capacity})[0]].pool
	var jobs, killed int
	var submit func()
	submit = func() {
		w.submitJob(pool, w.between(time.Hour, 3*time.Hour), func(wasKilled bool, waited time.Duration) {
			if jobs, meanWait = jobs+1, meanWait+waited; wasKilled {
				killed++
			}
			submit()
		})
	}
	for range nodes * capacity * 60 / 100 {
		w.in(w.between(0, 2*time.Hour), submit)
	}
	if err := w.RunUntil(t.Context(), monday.Add(length)); err != nil {
		t.Fatal(err)
	}
	return 100 * float64(killed) / float64(jobs), meanWait / time.Duration(jobs), w.Report()
}

func TestCordonAheadSparesLongJobs(t *testing.T) {
	for _, nodes := range []int{3, 20} {
		settings := defaults(t, "", "")
		without, _, _ := runJobs(t, settings, nodes, 5*day)
		settings.Default.CordonAhead = 3 * time.Hour
		with, _, r := runJobs(t, settings, nodes, 5*day)
		if without < 2 || with >= 1 || r.Expired > 0 {
			t.Errorf("%d nodes: %.1f%% of the jobs were killed without CORDON_AHEAD, and %.1f%% with it; %d nodes were lost", nodes, without, with, r.Expired)
		}
	}
}

// BenchmarkJobsKilled gives the figures in docs/room.md.
func BenchmarkJobsKilled(b *testing.B) {
	for _, hours := range []string{"", "18:00-08:00", "22:00-02:00"} {
		for _, c := range []struct {
			name          string
			taint, cordon time.Duration
		}{{"neither", 0, 0}, {"taint", time.Hour, 0}, {"cordon", time.Hour, 3 * time.Hour}} {
			b.Run(cmp.Or(hours, "always")+"/"+c.name, func(b *testing.B) {
				settings := defaults(b, hours, "")
				settings.Default.PrepareAhead, settings.Default.CordonAhead = c.taint, c.cordon
				for b.Loop() {
					killed, wait, r := runJobs(b, settings, 20, 30*day)
					b.ReportMetric(killed, "%killed")
					b.ReportMetric(wait.Seconds(), "s-waited/job")
					b.ReportMetric(r.RecyclesPerNodeDay, "recycles/node-day")
					b.ReportMetric(float64(r.Expired), "lost")
				}
			})
		}
	}
}

func TestANewJobAvoidsANodeThatIsAboutToGo(t *testing.T) {
	s := newTestWorld(t, defaults(t, "", ""), 1)
	s.AddPool(Pool{Name: "n", Size: 2, Zones: []string{"a"}, Class: fleet.Preemptible, Scope: managed, Age: 23 * time.Hour, Capacity: 2})
	s.reclaim(s.slots["n-2"], s.slots["n-2"].vm, Preempted)
	s.runTo(20 * time.Minute)
	s.place(s.slots["n-2"], fleet.Pod{Name: "busy", Owner: "busy"}, time.Second)
	var results []bool
	s.submitJob(s.slots["n-1"].pool, 2*time.Hour, func(killed bool, _ time.Duration) { results = append(results, killed) })
	s.runTo(3 * time.Hour)
	if !slices.Equal(results, []bool{false}) || s.Report().Recycled != 1 {
		t.Errorf("killed: %v\n%s", results, s.tail(""))
	}
}

func TestANodeThatAProtectedJobKeepsPastItsLastWindowStaysCordoned(t *testing.T) {
	s, slot := oneNode(t, "00:00-02:00", 18*time.Hour)
	s.growGroup(slot.pool, "n-2", "a")
	s.place(slot, fleet.Pod{Name: "training", Grace: time.Minute, Protected: "its do-not-disrupt annotation"}, time.Second)
	s.runTo(90 * time.Minute)
	if atRisk := s.eventsOf(fleet.ReasonNodeAtRisk); len(atRisk) != 1 || !strings.Contains(atRisk[0].Message, "default/training") {
		t.Fatalf("before the start, the events are\n%s", s.tail(""))
	}
	s.runTo(6*time.Hour - time.Second)
	if !slot.node.Cordoned || len(s.actsOf(actUncordon)) > 0 || len(s.runningPods(slot)) != 1 {
		t.Errorf("just before the deadline, the node is %+v", slot.node.Marks)
	}
}

func TestANodeThatEmptiesAfterItsEarlyCordonGoesEarly(t *testing.T) {
	s := newTestWorld(t, defaults(t, "", ""), 1)
	s.Settings.Default.CordonAhead = 3 * time.Hour
	s.AddPool(Pool{Name: "n", Size: 1, Zones: []string{"a"}, Class: fleet.Preemptible, Scope: managed, Age: 20 * time.Hour, Capacity: 1})
	s.submitJob(s.slots["n-1"].pool, 2*time.Hour, func(bool, time.Duration) {})
	s.runTo(time.Hour)
	if len(s.acts) > 0 {
		t.Fatalf("the pool's only node got %v", s.acts)
	}
	s.growGroup(s.slots["n-1"].pool, "n-2", "a")
	s.slots["n-1"].pool.Size++
	s.runTo(119 * time.Minute)
	if len(s.actsOf(actCordonAhead)) != 1 || len(s.acts) != 1 || s.Plan().Pools[0].Out != 0 {
		t.Fatalf("while the job runs, the acts are %v, and %d nodes are out", s.acts, s.Plan().Pools[0].Out)
	}
	s.runTo(135 * time.Minute)
	s.wantEnded(fleet.Recycled, false)
}

func TestAnEarlyCordonOutlastsAShortFault(t *testing.T) {
	s := oldAndYoung(t)
	s.Settings.Default.CordonAhead = 3 * time.Hour
	s.runTo(2 * time.Hour)
	s.setReady("n-01", "Unknown")
	s.in(time.Minute, func() { s.setReady("n-01", "True") })
	s.runTo(3 * time.Hour)
	if !s.slots["n-01"].node.CordonedAhead() || len(s.actsOf(actUncordon)) > 0 {
		t.Errorf("the events are\n%s", s.tail("n-01"))
	}
}

func TestAnEarlyCordonOutlastsAFailedAttempt(t *testing.T) {
	s := newTestWorld(t, defaults(t, "", ""), 1)
	s.Settings.Default.CordonAhead = 3 * time.Hour
	s.pool(6, 18*time.Hour)
	for _, slot := range s.slots {
		s.place(slot, fleet.Pod{Name: "job-" + slot.name, Grace: time.Minute, Protected: "its annotation"}, time.Second)
	}
	s.runTo(5*time.Hour + 10*time.Minute)
	ended := s.eventsOf(fleet.ReasonEnded)
	if len(ended) == 0 || ended[0].Result != fleet.Failed || len(s.eventsAbout(ended[0].Node.Name, fleet.ReasonUncordoned)) > 0 {
		t.Errorf("the events are\n%s", s.tail(""))
	}
}

func TestEarlyCordonsLeaveANodeOpenInEachZone(t *testing.T) {
	s := newTestWorld(t, defaults(t, "02:00-04:00", ""), 1)
	s.Settings.Default.CordonAhead = 3 * time.Hour
	s.AddPool(Pool{Name: "n", Size: 9, Zones: []string{"a", "b", "c"}, Class: fleet.Preemptible, Scope: managed, Age: 18 * time.Hour})
	s.runTo(110 * time.Minute)
	var open []string
	for _, slot := range s.slots {
		if slot.takesPods() {
			open = append(open, slot.zone)
		}
	}
	if slices.Sort(open); !slices.Equal(open, []string{"a", "b", "c"}) {
		t.Errorf("the open nodes are in the zones %v", open)
	}
}
