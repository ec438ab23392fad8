package cli

import "testing"

func TestTheCollectorTightensNearTheAimButNeverThrashes(t *testing.T) {
	for live, want := range map[uint64]int{0: 25, 15e6: 25, 24e6: 25, 25e6: 20, 28e6: 8, 30e6: 8, 4e9: 8} {
		if got := gcPercent(live); got != want {
			t.Errorf("with %d bytes live, GOGC is %d, want %d", live, got, want)
		}
	}
}
