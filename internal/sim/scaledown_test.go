package sim

import (
	"testing"
	"time"

	"node-recycler/internal/fleet"
	"node-recycler/internal/testenv/assert"
)

func TestTheAutoscalerIsKeptFromANodeThatIsCordonedAhead(t *testing.T) {
	for name, end := range map[string]func(*testWorld, *slot){
		"until it is empty": func(s *testWorld, slot *slot) {
			s.removePod(slot, slot.pods[0])
			s.cordonByHand("n-02") // uses up the budget, so that the empty node stays
		},
		"until a pause":               func(s *testWorld, _ *slot) { s.pause("", time.Time{}) },
		"until a person uncordons it": func(s *testWorld, slot *slot) { s.edit(slot, func(n *fleet.Node) { n.Cordoned = false }) },
	} {
		t.Run(name, func(t *testing.T) {
			s := oldAndYoung(t)
			s.Settings.Default.CordonAhead = 3 * time.Hour
			slot := s.slots["n-01"]
			slot.pods = nil
			s.place(slot, fleet.Pod{Name: "job", Owner: "job", Grace: time.Minute, Pinned: true}, time.Second)
			s.runTo(2 * time.Hour)
			assert.Equal(t, "while the job runs", slot.node.ScaleDown, fleet.ScaleDownDisabled)

			end(s, slot)
			s.runTo(2*time.Hour + 11*time.Minute)
			assert.Equal(t, "afterwards", slot.node.ScaleDown, fleet.ScaleDownUnset)
			assert.Equal(t, "retirements", len(s.actsOf(actCordon)), 0)
		})
	}
}

func TestTheAutoscalerIsKeptFromANodeWhileItIsDrained(t *testing.T) {
	s, slot := oneNode(t, "", time.Hour)
	s.AddBlockedPod(slot.name, "db", "db", monday.Add(day))
	s.request(fleet.Request{}, slot.name)
	s.runTo(time.Minute)
	assert.Equal(t, "while a pod blocks", slot.node.ScaleDown, fleet.ScaleDownDisabled)

	s.pause("", time.Time{})
	s.runTo(2 * time.Minute)
	assert.Equal(t, "after the drain has stopped", slot.node.ScaleDown, fleet.ScaleDownUnset)
}
