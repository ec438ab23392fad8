package kube

import (
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"node-recycler/internal/fleet"
)

type keyValues = map[string]string

func TestDoNotDisruptOnANodeIsReadAsPeopleTypeIt(t *testing.T) {
	reader := Reader{Location: time.FixedZone("CET", 3600)}
	for _, c := range []struct {
		values  []string
		want    fleet.Node
		damaged bool
	}{
		{values: []string{"true", " True\n", `"true"`, "YES", "1"}, want: fleet.Node{DoNotDisrupt: true}},
		{values: []string{"false", "'No'", "off", "0", "0s"}},
		{values: []string{"2h", "2H", " 2 hours ", "120m"}, want: fleet.Node{Postponed: fleet.Postponement{For: 2 * time.Hour}}},
		{values: []string{"7d", "1w"}, want: fleet.Node{Postponed: fleet.Postponement{For: 7 * 24 * time.Hour}}},
		{values: []string{"2026-03-02T12:00:00Z", "2026-03-02t12:00:00.000z", "2026-03-02T07:00:00-05:00", "2026-03-02 13:00"},
			want: fleet.Node{Postponed: fleet.Postponement{Until: noon}}},
		{values: []string{"", "ture", "24", "-2h", "2M", "tomorrow", "now", "Sat", "18:00", "2026-02-30", "9999-12-31T23:59:59-08:00", strings.Repeat("long\n", 1000)},
			want: fleet.Node{DoNotDisrupt: true}, damaged: true},
	} {
		for _, value := range c.values {
			for where, metadata := range map[string]metav1.ObjectMeta{
				"annotation " + fleet.DoNotDisrupt: {Annotations: keyValues{fleet.DoNotDisrupt: value}},
				"label " + karpenterDoNotDisrupt:   {Labels: keyValues{karpenterDoNotDisrupt: value}},
			} {
				got := *reader.Node(&corev1.Node{ObjectMeta: metadata})
				if c.damaged {
					if !strings.HasPrefix(got.Damage, where+`: "`) || !strings.Contains(got.Damage, `write "true"`) || len(got.Damage) > 300 || strings.Contains(got.Damage, "\n") {
						t.Errorf("%s=%.20q has the damage %q, want one short line with the mark and the fix", where, value, got.Damage)
					}
					got.Damage = ""
				}
				got.Unlabelled = false
				equal(t, where+"="+shorten(value, 30), got, c.want)
			}
		}
	}
}

func TestTheLongestOfANodesMarksApplies(t *testing.T) {
	n := Reader{}.Node(&corev1.Node{ObjectMeta: metav1.ObjectMeta{
		Annotations: keyValues{fleet.DoNotDisrupt: "3h", karpenterDoNotDisrupt: "2026-03-02T12:00:00Z"},
		Labels:      keyValues{fleet.DoNotDisrupt: "1h", karpenterDoNotDisrupt: "2026-03-01"},
	}})
	equal(t, "postponed", n.Postponed, fleet.Postponement{For: 3 * time.Hour, Until: noon})
}

func TestWhatProtectsAPodThatStartedAnHourAgo(t *testing.T) {
	const ours, karpenter, autoscaler = fleet.DoNotDisrupt, karpenterDoNotDisrupt, autoscalerSafeToEvict
	for _, c := range []struct {
		annotations keyValues
		want        string
	}{
		{keyValues{ours: "Yes"}, ours},
		{keyValues{ours: "no", autoscaler: "true"}, ""},
		{keyValues{ours: "7d"}, ours},
		{keyValues{ours: "1h"}, ""},
		{keyValues{ours: "1h", karpenter: "2h"}, karpenter},
		{keyValues{ours: "2026-03-02T12:00:01Z"}, ours},
		{keyValues{ours: "2026-03-02T12:00:00Z"}, ""},
		{keyValues{ours: "1h", autoscaler: "'False'"}, autoscaler + "=false"},
		{keyValues{autoscaler: " On-Completion"}, autoscaler + "=on-completion"},
		{keyValues{autoscaler: "never"}, autoscaler + ` ("never" cannot be read and counts as "false"; write "true", "false" or "on-completion")`},
		{keyValues{karpenter: "ture"}, karpenter + ` ("ture" cannot be read and counts as "true"; write "true", "false", a duration such as "2h", or a time such as "2027-03-01T22:00:00Z")`},
	} {
		pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Annotations: c.annotations}, Status: corev1.PodStatus{Phase: corev1.PodRunning, StartTime: new(metav1.NewTime(noon.Add(-time.Hour)))}}
		if got := podsAt([]*trimmedPod{new(Client).trimPod(pod)}, noon)[0].Protected; got != c.want {
			t.Errorf("a pod with %v is protected by %q, want %q", c.annotations, got, c.want)
		}
	}
}

func TestAMarkProtectsOnlyAPodThatHasStarted(t *testing.T) {
	for status, want := range map[string]bool{
		`containerStatuses: [{state: {waiting: {reason: ImagePullBackOff}}}]`:                                             false,
		`initContainerStatuses: [{state: {running: {}}}]`:                                                                 true,
		`initContainerStatuses: [{state: {waiting: {reason: CrashLoopBackOff}}, lastState: {terminated: {exitCode: 1}}}]`: true,
	} {
		pod := with(t, &corev1.Pod{}, `{metadata: {annotations: {node-recycler/do-not-disrupt: "true"}}, status: {phase: Pending, `+status+`}}`)
		equal(t, status, new(Client).trimPod(pod).pod.Protected != "", want)
	}
}
