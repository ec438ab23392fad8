package plan

import (
	"testing"
	"time"

	"node-recycler/internal/fleet"
)

func TestATerminateHookWithNoNodeIsCompletedAndNotHeld(t *testing.T) {
	s, now := &Settings{}, time.Date(2026, 3, 2, 12, 0, 0, 0, time.UTC)
	hook := fleet.Hook{Seen: now}
	if held, completed := s.HoldsHook(hook, nil, now), s.CompleteHookAt(hook, nil, now); held || !completed.Equal(now) {
		t.Errorf("held is %t, and it is completed at %s", held, completed)
	}
}

func TestWhichNodeAHookIsFor(t *testing.T) {
	for _, c := range []struct {
		name, claimed, stored, storedBoot string
		want                              bool
	}{
		{"the Node names the instance", "hooked", "other", "earlier", true},
		{"only the cloud has named the instance so far", "other", "hooked", "boot", true},
		{"the instance is stored for an earlier boot", "other", "hooked", "earlier", false},
		{"another instance", "other", "other", "boot", false},
	} {
		n := &fleet.Node{InstanceID: c.claimed, BootID: "boot"}
		n.State.VM, n.State.BootID = fleet.VM{ID: c.stored, Started: on("Mon 12:00")}, c.storedBoot
		if got := IsHookFor(fleet.Hook{Instance: "hooked"}, n); got != c.want {
			t.Errorf("%s: got %t", c.name, got)
		}
	}
}
