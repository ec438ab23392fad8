package sim

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"node-recycler/internal/fleet"
)

// outageTolerance is how far the seconds of a reported outage may be from the truth.
const outageTolerance = 2 * time.Second

// outageIsFollowedFor is how long the controller follows an outage.
const outageIsFollowedFor = time.Hour

// These checks are about the promise that results are what was observed.
var (
	outageIsReported = newCheck("the outcome of a retirement names each workload that it took down", describeDowntime,
		excuse[*downtime]{
			name:   "it was over within 2 s of when the controller could see it start",
			reason: "That cannot be told from no outage.",
			applies: func(s *testWorld, d *downtime) bool {
				_, latestStart, _ := s.observable(d)
				return !d.end.IsZero() && d.end.Before(latestStart)
			},
		},
		excuse[*downtime]{
			name:    "the watch had not shown that someone else had stopped its other pods, or that happened while the request was on its way",
			reason:  "Only the eviction of a pod that may be the last is followed.",
			applies: func(_ *testWorld, d *downtime) bool { return d.cause.afterUnseenChange },
		},
		excuse[*downtime]{
			name:   "the ledger or an interruption's cordon could not be written, and the controller was killed before it could",
			reason: "Pods are evicted even so.",
			applies: func(_ *testWorld, d *downtime) bool {
				return d.cause.killedUnstored && (d.cause.ledgerFailed || d.cause.cordonFailed)
			},
		})
	outageIsMeasured = newCheck("the seconds of an outage are within 2 s of the truth", describeDowntime,
		excuse[*downtime]{
			name:   "the watch lagged or a request hung at its start or its end, or the controller was killed or cut off while the pod stopped",
			reason: "The controller takes both from its own clock. The seconds may be wrong by that delay, and by no more.",
			applies: func(s *testWorld, d *downtime) bool {
				least, most := s.observableLength(d)
				return d.reportedLength() >= least && d.reportedLength() <= most
			},
		},
		excuse[*downtime]{
			name:   "it lasted for over an hour, and the report says that its end is not known",
			reason: "It is followed for no longer. The report must not say more than the truth.",
			applies: func(s *testWorld, d *downtime) bool {
				_, most := s.observableLength(d)
				return d.report.EndUnknown && most >= outageIsFollowedFor && d.reportedLength() <= most
			},
		},
		excuse[*downtime]{
			name:   "the pod that ended it came and went while the controller could not see it",
			reason: "The outage then counts until the oldest pod that is left became Ready. If none is wanted any longer, its end is not known.",
			applies: func(s *testWorld, d *downtime) bool {
				gone := s.servedUntil(d.app, d.endedBy, d.end)
				return !gone.IsZero() && s.wasBlind(d.end, gone) && (d.report.EndUnknown || d.reportedLength() > d.end.Sub(d.start))
			},
		},
		excuse[*downtime]{
			name:   "its owner scaled it to 0 and up again while the controller was killed or cut off",
			reason: "Nothing in the cluster shows that it wanted no pods for a while. The outage then counts until the next pod became Ready.",
			applies: func(s *testWorld, d *downtime) bool {
				return !d.wantedAgain.IsZero() && s.wasAway(d.end, s.shownAt(d.end)) &&
					s.wasAway(d.wantedAgain.Add(-s.faults.lag), d.wantedAgain) && d.reportedLength() > d.end.Sub(d.start)
			},
		},
		excuse[*downtime]{
			name:   "its owner scaled it to 0 while the controller could not see it, and the report says that its end is not known",
			reason: "Nothing in the cluster shows when that was.",
			applies: func(s *testWorld, d *downtime) bool {
				return d.endedBy == "" && d.report.EndUnknown && s.wasBlind(d.start, d.end)
			},
		})
	reportedOutageIsTrue = newCheck("a workload that is reported as down had no Ready pod", describeDownReport,
		excuse[downReport]{
			name:   "the controller was killed or cut off after it had asked the pod to stop, and before the pod stopped serving",
			reason: "Nothing in the cluster shows when a pod that is gone stopped. So the outage counts from the last time that was stored.",
			applies: func(s *testWorld, r downReport) bool {
				until := s.servedUntil(s.appOf(r.Workload), r.Pod, r.Since.Add(-outageTolerance))
				return until.After(r.Since) && s.wasAway(r.Since, s.shownAt(until))
			},
		},
		excuse[downReport]{
			name:   "the controller was killed or cut off at once, and the other pod that served had gone when it came back",
			reason: "Nothing in the cluster shows that there was such a pod.",
			applies: func(s *testWorld, r downReport) bool {
				return s.wasAway(r.Since, s.shownAt(r.Since)) && slices.ContainsFunc(s.seenApp(s.appOf(r.Workload)).services, func(other service) bool {
					return other.start.Before(r.Since) && other.end.After(r.Since) && s.wasAway(other.end, s.shownAt(other.end))
				})
			},
		},
		excuse[downReport]{
			name:    "its owner scaled it to 0 at about that time, while the watch lagged or requests failed",
			reason:  "The controller cannot then tell who stopped the pod, or whether the workload still wanted it.",
			applies: (*testWorld).wasScaledToZeroUnseen,
		})
	cleanPostIsTrue = newCheck("a result that is posted as clean took no workload down, and harmed no pod", describeHarm)
)

// seenApp is the test's record of one app.
type seenApp struct {
	// up are its pods that served at its last change, and staying those of them that were not terminating.
	up, staying []*pod
	// lastToStop is the last pod that has ceased to be staying.
	lastToStop *pod
	// disturbed is when someone else last changed what it asks for, or took a pod that served.
	disturbed    time.Time
	scaledToZero []time.Time
	downtimes    []*downtime
	// services are the times in which its earlier pods served.
	services []service
	// lastAnswered is when the last of those really stopped. That is before the end of its service if the cloud took its VM.
	lastAnswered time.Time
}

// service is the time in which the pod with this namespace/name served.
type service struct {
	pod        string
	start, end time.Time
}

// downtime is a time in which an app wanted pods, and none served.
type downtime struct {
	app *app
	// end is zero while it lasts.
	start, end time.Time
	// lastAnswered is when its last pod really stopped. That is before start if the cloud took the VM, and the node was marked later.
	lastAnswered time.Time
	// endedBy is the namespace/name of the next pod that served. It is empty if the app was scaled to 0 first.
	endedBy string
	// wantedAgain is when it was then scaled up, or zero.
	wantedAgain time.Time
	lastPod     *pod
	// placed means that a pod which is not terminating has a node, and displaced is when that last ceased to be so.
	placed    bool
	displaced time.Time
	// cause is how we stopped lastPod. It is nil if that was not our doing.
	cause *harm
	// report is what that retirement's outcome says of it. It is looked up when the test ends.
	report fleet.Disruption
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
	// The controller cannot observe its own absence, and a deletion that is going to fail stops nothing.
	if p.app == nil || p.Self || a.what == actDeleteVM && s.faults.failDeletions > 0 {
		return
	}
	// It has to be reported only if an outage follows, so it is not among the harms.
	s.stops[p] = s.newHarm("the last pod of its workload", p, fleet.ReasonWorkloadDown)
	s.stops[p].afterUnseenChange = appChangeNotSeen.applies(s, a) || s.seenApp(p.app).disturbed.After(s.hungBefore(s.now))
	if a.what == actDeleteVM {
		s.stoppedWithVM[p] = true
		s.noteApp(p.app)
	}
}

// noteVMDeleted takes each deletion of a VM. It also stops the terminating pods that still served, as they do if their kubelet is dead.
func (s *testWorld) noteVMDeleted(slot *slot) {
	for _, p := range slot.pods {
		if p.app != nil && p.Terminating() && s.isUp(p) && s.faults.failDeletions == 0 {
			s.stoppedWithVM[p] = true
			s.noteApp(p.app)
		}
	}
}

// noteVMTaken takes each VM that the cloud stops.
func (s *testWorld) noteVMTaken(slot *slot) {
	for _, p := range slot.pods {
		s.takenWithVM[p] = cmp.Or(s.takenWithVM[p], s.now)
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
	for _, p := range gone {
		seen.services = append(seen.services, service{p.Key(), p.readySince, s.now})
		seen.lastAnswered = fleet.Latest(seen.lastAnswered, cmp.Or(s.takenWithVM[p], s.now))
	}
	staying := slices.DeleteFunc(slices.Clone(up), (*pod).terminating)
	for _, p := range seen.staying {
		if slices.Contains(staying, p) {
			continue
		}
		seen.lastToStop = p
		if s.stops[p] == nil {
			seen.disturbed = s.now
		}
	}
	seen.staying = staying
	for _, d := range seen.downtimes {
		if a.replicas > 0 && !d.end.IsZero() && d.endedBy == "" {
			d.wantedAgain = cmp.Or(d.wantedAgain, s.now)
		}
	}
	isDown := len(up) == 0 && a.replicas > 0
	placed := slices.ContainsFunc(a.pods, func(p *pod) bool { return p.slot != nil && !p.Terminating() })
	i := slices.IndexFunc(seen.downtimes, func(d *downtime) bool { return d.end.IsZero() })
	switch {
	case i >= 0 && !isDown:
		seen.downtimes[i].end = s.now
		if len(up) > 0 {
			seen.downtimes[i].endedBy = up[0].Key()
		}
	case isDown && len(gone) > 0:
		seen.downtimes = append(seen.downtimes, &downtime{
			app: a, start: s.now, lastAnswered: seen.lastAnswered, placed: placed, lastPod: seen.lastToStop, cause: s.stops[seen.lastToStop],
		})
	case i >= 0:
		d := seen.downtimes[i]
		if d.placed && !placed {
			d.displaced = s.now
		}
		d.placed = placed
	}
}

func (d *downtime) reportedLength() time.Duration {
	return time.Duration(d.report.Seconds) * time.Second
}

// observable returns the earliest and the latest time at which the controller can see a downtime start, and the latest at which it can see its end.
func (s *testWorld) observable(d *downtime) (earliestStart, latestStart, latestEnd time.Time) {
	earliestStart, latestStart = s.hungBefore(d.start), d.start
	if d.app.PreStop || d.cause == nil {
		latestStart = s.shownAt(d.start) // only the watch shows when such a pod has stopped
	}
	if d.cause == nil {
		earliestStart = s.hungBefore(d.lastAnswered) // a drain that leaves a pod to the cloud knows when its VM stops
	}
	if d.cause != nil && (s.wasAway(d.cause.at, latestStart) || s.shownAt(d.cause.at).After(d.start)) {
		earliestStart = s.hungBefore(d.cause.at) // it counts from the last time at which the pod was seen to serve
	}
	if s.shownAt(d.lastPod.readySince).After(d.start) {
		earliestStart = fleet.Earliest(earliestStart, d.start.Add(-s.faults.lag)) // the watch has not shown that its last pod served
	}
	return earliestStart.Add(-outageTolerance), latestStart.Add(outageTolerance), s.shownAt(cmp.Or(d.end, s.now))
}

func (s *testWorld) observableLength(d *downtime) (least, most time.Duration) {
	earliestStart, latestStart, latestEnd := s.observable(d)
	return d.end.Sub(latestStart), latestEnd.Sub(earliestStart)
}

// isReportOf reports whether a disruption is about this downtime.
func (s *testWorld) isReportOf(d *downtime, r fleet.Disruption) bool {
	earliestStart, _, latestEnd := s.observable(d)
	return r.Reason == fleet.ReasonWorkloadDown && r.Workload == d.app.id() && !r.Since.Before(earliestStart) && !r.Since.After(latestEnd)
}

func describeOutageReport(r fleet.Disruption) string {
	return fmt.Sprintf("%d s from %s (pod %s, end unknown: %t)", r.Seconds, r.Since.Format(time.StampMilli), r.Pod, r.EndUnknown)
}

func (d *downtime) String() string {
	return "from " + d.start.Format(time.StampMilli) + " to " + d.end.Format(time.StampMilli)
}

func describeDowntime(s *testWorld, d *downtime) string {
	return fmt.Sprintf("%s (preStop: %t) was down %s, and the report is %s\n%s", d.app.id(), d.app.PreStop, d, describeOutageReport(d.report), describeHarm(s, d.cause))
}

// downReport is one WorkloadDown in an outcome.
type downReport struct {
	fleet.Disruption
	node string
}

func describeDownReport(s *testWorld, r downReport) string {
	return fmt.Sprintf("%s (preStop: %t) is reported as down for %s, but it was down %v\n%s",
		r.Workload, s.appOf(r.Workload).PreStop, describeOutageReport(r.Disruption), s.downtimesOf(r.Workload), s.eventsUntil(r.node, r.Since.Add(2*time.Minute)))
}

func (s *testWorld) wasScaledToZeroUnseen(r downReport) bool {
	near := func(t time.Time) bool { return t.Sub(r.Since).Abs() <= time.Minute+s.faults.lag }
	unseen := func(t time.Time) bool {
		return t.After(r.Since) && s.wasBlind(r.Since, t) || near(t) && (s.faults.lag > outageTolerance || slices.ContainsFunc(s.failedRequests, near))
	}
	return slices.ContainsFunc(s.seenApp(s.appOf(r.Workload)).scaledToZero, unseen)
}

// servedUntil returns the first time after since at which the pod with this namespace/name stopped serving, or zero.
func (s *testWorld) servedUntil(a *app, pod string, since time.Time) time.Time {
	for _, served := range s.seenApp(a).services {
		if served.pod == pod && served.end.After(since) {
			return served.end
		}
	}
	return time.Time{}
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
				isTrue := slices.ContainsFunc(s.downtimesOf(r.Workload), func(d *downtime) bool { return s.isReportOf(d, r) })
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
	var reports []fleet.Disruption
	if d.cause.outcome != nil {
		reports = slices.DeleteFunc(d.cause.outcome.Outages(), func(r fleet.Disruption) bool { return !s.isReportOf(d, r) })
	}
	outageIsReported.expect(s, d, len(reports) > 0)
	if len(reports) == 0 {
		return
	}
	// If the watch lags, the report of an outage just before this one fits too.
	d.report = slices.MinFunc(reports, func(a, b fleet.Disruption) int {
		return cmp.Compare(a.Since.Sub(d.start).Abs(), b.Since.Sub(d.start).Abs())
	})
	s.checkPosts(d.cause)
	if !d.end.IsZero() {
		outageIsMeasured.expect(s, d, (d.reportedLength()-d.end.Sub(d.start)).Abs() <= outageTolerance)
	}
}

// checkPosts is for a harm that its outcome names. The webhook must not have been told anything better.
func (s *testWorld) checkPosts(h *harm) {
	cleanPostIsTrue.expect(s, h, !s.postedAsClean[h.outcome.ID])
}
