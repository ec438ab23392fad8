package history

import (
	"strings"
	"testing"

	"node-recycler/internal/fleet"
)

func TestANameFindsOnlyThatPodOrWorkload(t *testing.T) {
	long := strings.Repeat("a", 52)
	for _, c := range []struct {
		name, pod string
		want      bool
	}{
		{"shop/solo", "shop/solo", true},
		{"shop/solo", "shop/solo-7d9c6b5f4-x2k4q", true},
		{"shop/solo", "shop/solo-12", true},
		{"shop/solo", "shop/solo-x2k4q", true},
		{"shop/solo", "shop/solo-29011680-x2k4q", true},
		{"shop/solo", "shop/solo-3-x2k4q", true},
		{"solo", "bank/solo-0", true},
		{"shop/solo-7d9c6b5f4", "shop/solo-7d9c6b5f4-x2k4q", true},
		{"shop/solo-", "shop/solo-spread-0", true},
		{"shop/", "shop/solo", true},
		{long, "shop/" + long + "-7d9c6x2k4q", true},
		{long + "-checkout", "shop/" + long + "-checkx2k4q", true},

		{"shop/solo", "shop/solo-spread", false},
		{"shop/solo", "shop/solo-spread-7d9c6b5f4-x2k4q", false},
		{"shop/solo", "shop/solo-spread-0", false},
		{"shop/solo", "shop/solo-spread-x2k4q", false},
		{"shop/solo", "shop/solo-db-x2k4q", false},
		{"shop/solo", "shop/solo-2-0", false},
		{"shop/solo", "shop/solo-2-7d9c6b5f4-x2k4q", false},
		{"shop/solo", "shop/solo-proxy", false},
		{"shop/solo", "workshop/solo", false},
		{"shop/db-1", "shop/db-10", false},
		{"shop/", "shop-test/solo", false},
		{long, "shop/" + long + "-checkx2k4q", false},
	} {
		if got := NamesPod(c.name, c.pod); got != c.want {
			t.Errorf("NamesPod(%q, %q) = %t", c.name, c.pod, got)
		}
	}
}

func TestADisruptionIsFoundByItsWorkloadWhateverItsPodIsCalled(t *testing.T) {
	d := fleet.Disruption{Block: fleet.Block{Pod: "shop/kafka-broker-a"}, Workload: fleet.WorkloadID{Namespace: "shop", Name: "kafka"}}
	h := History{Outcomes: []fleet.Outcome{{Node: "a", Disruptions: []fleet.Disruption{d}}}}
	if len(h.Find(Query{Pod: "shop/kafka"})) != 1 || len(h.Find(Query{Pod: "bank/kafka"})) != 0 {
		t.Error("the workload is not found, or is found in another namespace")
	}
}
