package plan

import (
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"node-recycler/internal/fleet"
)

func TestWhatIsRequestedForWhichPod(t *testing.T) {
	const second, minute = time.Second, time.Minute
	start := on("Mon 12:00")
	pod := func(name string, grace time.Duration) fleet.Pod {
		return fleet.Pod{Name: name, UID: name, Grace: grace}
	}
	web, slow, dns, self, protected, leaving := pod("web", minute), pod("slow", time.Hour), pod("dns", minute), pod("self", minute), pod("job", minute), pod("leaving", day)
	dns.Critical, self.Self, protected.Protected = true, true, fleet.DoNotDisrupt
	leaving.Deletion, leaving.DeletionGrace = start.Add(day-minute), day
	stopping := web
	stopping.Deletion, stopping.DeletionGrace = start.Add(minute), minute

	type request struct {
		Pod           string
		Grace         time.Duration
		Evict, Delete bool
	}
	for _, c := range []struct {
		name             string
		force            bool
		length, podGrace time.Duration // the length is 5 minutes if it is not given
		at               time.Duration
		pods             []fleet.Pod
		last             PodAttempt // of the first pod

		want                 []request
		nextForce, nextRetry time.Duration
	}{
		{name: "a pod keeps its own grace period", pods: []fleet.Pod{slow}, want: []request{{"slow", time.Hour, true, false}}},
		{name: "a setting replaces it", podGrace: 20 * second, pods: []fleet.Pod{slow}, want: []request{{"slow", 20 * second, true, false}}},
		{name: "it is never 0", pods: []fleet.Pod{pod("quick", 0)}, want: []request{{"quick", second, true, false}}},
		{name: "critical pods and our own wait", pods: []fleet.Pod{self, dns, web}, want: []request{{"web", minute, true, false}}},
		{name: "they also wait for a pod that is terminating", pods: []fleet.Pod{dns, stopping}, nextRetry: 2 * minute},
		{name: "our own pod waits for critical ones", pods: []fleet.Pod{self, dns}, want: []request{{"dns", minute, true, false}}},
		{name: "critical pods do not wait in a short drain", length: minute, pods: []fleet.Pod{self, dns, web},
			want: []request{{"dns", minute, true, false}, {"web", minute, true, false}}},
		{name: "a protected pod is neither evicted nor deleted", pods: []fleet.Pod{protected}, want: []request{{"job", minute, false, false}}},
		{name: "a long grace period is not shortened", pods: []fleet.Pod{leaving}, nextRetry: day},
		{name: "a refused eviction is repeated later", at: second, pods: []fleet.Pod{web}, last: PodAttempt{RetryAt: start.Add(3 * second)}, nextRetry: 3 * second},
		{name: "and then it is due", at: 3 * second, pods: []fleet.Pod{web}, last: PodAttempt{RetryAt: start.Add(3 * second)}, want: []request{{"web", minute, true, false}}},

		{name: "a forcing drain evicts first", force: true, pods: []fleet.Pod{web}, want: []request{{"web", minute, true, false}}, nextForce: 4 * minute},
		{name: "it caps the grace period, and keeps half of the drain for it", force: true, at: minute, pods: []fleet.Pod{slow},
			want: []request{{"slow", 4 * minute, true, false}}, nextForce: 150 * second},
		{name: "it deletes when only the grace period is left", force: true, at: 4 * minute, pods: []fleet.Pod{web},
			last: PodAttempt{RetryAt: start.Add(5 * minute)}, want: []request{{"web", minute, true, true}}},
		{name: "it does not repeat a deletion early", force: true, at: 4 * minute, pods: []fleet.Pod{web},
			last: PodAttempt{RetryAt: start.Add(5 * minute), Final: true}, nextRetry: 5 * minute},
		{name: "it deletes a protected pod without an eviction", force: true, at: 4 * minute, pods: []fleet.Pod{protected}, want: []request{{"job", minute, false, true}}},
		{name: "it does not let a critical pod wait too long, and leaves our own 5 s", force: true, at: 4 * minute, pods: []fleet.Pod{self, dns, stopping},
			want: []request{{"dns", minute, true, true}}, nextForce: 5*minute - 5*second, nextRetry: 2 * minute},
		{name: "it shortens a grace period from its first deletion", force: true, pods: []fleet.Pod{leaving}, want: []request{{"leaving", 6 * minute, false, true}}},
		{name: "it gives a second after the deadline", force: true, at: 6 * minute, pods: []fleet.Pod{web}, want: []request{{"web", second, true, true}}},
	} {
		t.Run(c.name, func(t *testing.T) {
			terms := Terms{Force: c.force, PodGrace: c.podGrace, Started: start, Deadline: start.Add(5 * minute)}
			if c.length > 0 {
				terms.Deadline = start.Add(c.length)
			}
			step := terms.DrainStep(Drain{Pods: c.pods, Attempts: map[string]PodAttempt{c.pods[0].UID: c.last}}, start.Add(c.at))
			var got []request
			for _, r := range step.Requests {
				got = append(got, request{r.Pod.Name, r.Grace, r.Evict, r.Delete})
			}
			if diff := cmp.Diff(c.want, got); diff != "" {
				t.Errorf("requests (-want +got):\n%s", diff)
			}
			force, retry := fleet.Latest(start, step.NextForce).Sub(start), fleet.Latest(start, step.Next).Sub(start)
			if force != c.nextForce || retry != c.nextRetry {
				t.Errorf("the next deletion is after %s and the next retry after %s; want %s and %s", force, retry, c.nextForce, c.nextRetry)
			}
		})
	}
}

func TestWhichPodsADrainRemoves(t *testing.T) {
	start := on("Mon 12:00")
	for name, c := range map[string]struct {
		pod                        fleet.Pod
		unreachable, force, drains bool
	}{
		"an ordinary pod":                       {drains: true},
		"a DaemonSet's pod":                     {pod: fleet.Pod{StaysOnNode: true}},
		"a finished pod":                        {pod: fleet.Pod{Finished: true}},
		"a pod that was bound after the cordon": {pod: fleet.Pod{Created: start.Add(time.Second)}, drains: true},
		"a pod that tolerates the cordon":       {pod: fleet.Pod{ToleratesCordon: true, Created: start}, drains: true},
		"its replacement on the same node":      {pod: fleet.Pod{ToleratesCordon: true, Created: start.Add(time.Second)}},
		"a terminating pod":                     {pod: fleet.Pod{Deletion: start}, drains: true},
		"one that is long past its deletion":    {pod: fleet.Pod{Deletion: start.Add(-time.Minute)}},
		"one that no kubelet will finish":       {pod: fleet.Pod{Deletion: start}, unreachable: true},
		"the same in a forcing drain":           {pod: fleet.Pod{Deletion: start}, unreachable: true, force: true, drains: true},
	} {
		pods := Terms{Started: start, Force: c.force}.PodsToDrain(&fleet.Node{Unreachable: c.unreachable}, []fleet.Pod{c.pod}, start)
		if got := len(pods) == 1; got != c.drains {
			t.Errorf("%s: removed is %t", name, got)
		}
	}
}

func TestANodeThatMustBeEmptyIsNotEmptyWithANewPodThatToleratesTheCordon(t *testing.T) {
	start := on("Mon 12:00")
	pods := []fleet.Pod{{ToleratesCordon: true, Created: start.Add(time.Second)}}
	if got := (Terms{Started: start, MustBeEmpty: true}).PodsToDrain(&fleet.Node{}, pods, start); len(got) != 1 {
		t.Errorf("the pods are %v", got)
	}
}

func TestWhenADrainHasExpired(t *testing.T) {
	deadline := on("Mon 12:05")
	running, terminating := fleet.Pod{}, fleet.Pod{Deletion: deadline}
	for _, c := range []struct {
		pod   fleet.Pod
		force bool
		late  time.Duration
		want  StopReason
	}{
		{running, false, -time.Second, 0},
		{running, false, 0, DrainTimedOut},
		{running, true, 30 * time.Second, 0},
		{running, true, 31 * time.Second, Interrupted},
		{running, false, time.Hour, Interrupted},
		{terminating, false, time.Hour, DrainTimedOut},
		{terminating, true, time.Hour, 0},
	} {
		if got := (Terms{Force: c.force, Deadline: deadline}).Expired([]fleet.Pod{c.pod}, deadline.Add(c.late)); got != c.want {
			t.Errorf("%+v: got %q", c, Stop{Reason: got})
		}
	}
}

func TestOnlyAPodThatIsBeingAskedTimesOut(t *testing.T) {
	timeout := on("Mon 12:05")
	terms := Terms{Started: on("Mon 12:00"), Timeout: timeout, Deadline: on("Mon 13:00")}
	running, critical, leaving := fleet.Pod{}, fleet.Pod{Critical: true}, fleet.Pod{Deletion: on("Mon 12:30"), DeletionGrace: time.Hour}
	evicted := fleet.Pod{Deletion: on("Mon 12:30"), DeletionGrace: 30 * time.Minute}
	for want, cases := range map[StopReason][][]fleet.Pod{
		0:             {{leaving}, {leaving, critical}, {evicted, running}},
		DrainTimedOut: {{running}, {leaving, running}, {critical}},
	} {
		for _, pods := range cases {
			if got := terms.Expired(pods, timeout); got != want {
				t.Errorf("%+v: got %q", pods, Stop{Reason: got})
			}
		}
	}
}

func TestEveryStopReasonHasAResultAndAText(t *testing.T) {
	for reason := NodeDeleted; reason <= ReleaseFailed; reason++ {
		if stop := (Stop{Reason: reason}); stop.Result() == "" || stop.String() == "" {
			t.Errorf("reason %d has the result %q and the text %q", reason, stop.Result(), stop)
		}
	}
}
