package sim

import (
	"fmt"
	"slices"
	"time"

	"node-recycler/internal/fleet"
)

// outageTolerance is how far the seconds of a reported outage may be from the truth.
const outageTolerance = 2 * time.Second

// These checks are about the promise that results are what was observed.
var (
	outageIsReported     = newCheck("the outcome of a retirement names each workload that it took down", describeDowntime)
	outageIsMeasured     = newCheck("the seconds of an outage are within 2 s of the truth", describeDowntime)
	reportedOutageIsTrue = newCheck("a workload that is reported as down had no Ready pod", describeDownReport)
	cleanPostIsTrue      = newCheck("a result that is posted as clean took no workload down, and harmed no pod", describeHarm)
)

// seenApp is the test's record of one app.
type seenApp struct {
	// up are its pods that served at its last change.
	up []*pod
	// disturbed is when someone else last changed what it asks for, or took a pod that served.
	disturbed time.Time
	downtimes []*downtime
}

// downtime is a time in which an app wanted pods, and none served.
type downtime struct {
	app *app
	// end is zero while it lasts.
	start, end time.Time
	// cause is how we stopped its last pod. It is nil if that was not our doing.
	cause *harm
}

func (s *testWorld) seenApp(a *app) *seenApp {
	if s.seenApps[a] == nil {
		s.seenApps[a] = &seenApp{}
	}
	return s.seenApps[a]
}

// isUp reports whether an app's pod serves, as far as anyone in the cluster can know. A pod on a VM that
// the cloud has taken counts until its node is marked. One on a VM that we delete counts until we do so.
func (s *testWorld) isUp(p *pod) bool {
	return p.seemsReady() && !s.stoppedWithVM[p] && (!p.Terminating() || p.app.PreStop)
}

// noteStop takes each act of ours that stops a running pod.
func (s *testWorld) noteStop(a act) {
	p := a.pod
	if p.app == nil || p.Self {
		return // the controller cannot observe its own absence
	}
	// It has to be reported only if an outage follows, so it is not among the harms.
	s.stops[p] = s.newHarm("the last pod of its workload", p, fleet.ReasonWorkloadDown)
	if a.what == actDeleteVM {
		s.stoppedWithVM[p] = true
		s.noteApp(p.app)
	}
}

// noteApp takes each change of an app or its pods.
func (s *testWorld) noteApp(a *app) {
	s.watchStrays(a.pods)
	seen := s.seenApp(a)
	up := slices.DeleteFunc(slices.Clone(a.pods), func(p *pod) bool { return !s.isUp(p) })
	gone := slices.DeleteFunc(slices.Clone(seen.up), func(p *pod) bool { return slices.Contains(up, p) })
	if *onlySeed != 0 && len(up) != len(seen.up) {
		s.Record(fleet.Event{Time: s.now, Message: fmt.Sprintf("(%d of %d pods of %s serve)", len(up), a.replicas, a.Name)})
	}
	seen.up = up
	if slices.ContainsFunc(gone, func(p *pod) bool { return s.stops[p] == nil }) {
		seen.disturbed = s.now
	}
	isDown := len(up) == 0 && a.replicas > 0
	i := slices.IndexFunc(seen.downtimes, func(d *downtime) bool { return d.end.IsZero() })
	switch {
	case i >= 0 && !isDown:
		seen.downtimes[i].end = s.now
	case isDown && len(gone) > 0:
		seen.downtimes = append(seen.downtimes, &downtime{app: a, start: s.now, cause: s.stops[gone[len(gone)-1]]})
	}
}

func (d *downtime) length() time.Duration { return d.end.Sub(d.start) }

// report returns what an outcome says about this downtime.
func (d *downtime) report() (fleet.Disruption, bool) {
	if d.cause.outcome == nil {
		return fleet.Disruption{}, false
	}
	for _, r := range d.cause.outcome.Disruptions {
		if d.fits(r) {
			return r, true
		}
	}
	return fleet.Disruption{}, false
}

// fits reports whether a disruption is a report of this downtime.
func (d *downtime) fits(r fleet.Disruption) bool {
	startsInIt := r.Since.After(d.start.Add(-outageTolerance)) && (d.end.IsZero() || !r.Since.After(d.end))
	return r.Reason == fleet.ReasonWorkloadDown && r.Workload == d.app.id() && startsInIt
}

func describeDowntime(s *testWorld, d *downtime) string {
	r, _ := d.report()
	return fmt.Sprintf("%s (preStop %t) was down from %s to %s, and the report is %+v\n%s",
		d.app.id(), d.app.PreStop, d.start.Format(time.StampMilli), d.end.Format(time.StampMilli), r, describeHarm(s, d.cause))
}

// downReport is one WorkloadDown in an outcome.
type downReport struct {
	fleet.Disruption
	node string
}

func describeDownReport(s *testWorld, r downReport) string {
	text := fmt.Sprintf("%+v is reported, and the true outages are", r.Disruption)
	for _, d := range s.downtimesOf(r.Workload) {
		text += fmt.Sprintf(" %s to %s,", d.start.Format(time.StampMilli), d.end.Format(time.StampMilli))
	}
	return text + "\n" + s.eventsUntil(r.node, r.Since.Add(5*time.Minute))
}

func (s *testWorld) downtimesOf(id fleet.WorkloadID) []*downtime {
	return s.seenApp(s.appOf(id)).downtimes
}

// checkOutages compares the outages that the world has seen with those in the history.
func (s *testWorld) checkOutages() {
	if s.t.Failed() {
		return
	}
	outcomes := s.outcomes()
	for _, o := range outcomes {
		for _, r := range o.Disruptions {
			if r.Reason == fleet.ReasonWorkloadDown {
				isTrue := slices.ContainsFunc(s.downtimesOf(r.Workload), func(d *downtime) bool { return d.fits(r) })
				reportedOutageIsTrue.expect(s, downReport{r, o.Node}, isTrue)
			}
		}
	}
	for _, a := range s.allApps() {
		for _, d := range s.seenApp(a).downtimes {
			if d.cause != nil && s.findOutcome(d.cause, outcomes) {
				s.checkDowntime(d)
			}
		}
	}
}

func (s *testWorld) checkDowntime(d *downtime) {
	r, reported := d.report()
	outageIsReported.expect(s, d, reported)
	if !reported {
		return
	}
	s.checkPosts(d.cause)
	if !d.end.IsZero() {
		outageIsMeasured.expect(s, d, (time.Duration(r.Seconds)*time.Second-d.length()).Abs() <= outageTolerance)
	}
}

// checkPosts is for a harm that its outcome names. The webhook must not have been told anything better.
func (s *testWorld) checkPosts(h *harm) {
	cleanPostIsTrue.expect(s, h, !s.postedAsClean[h.outcome.ID])
}
