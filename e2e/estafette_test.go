package e2e

import (
	"net/http"
	"testing"
	"time"

	"node-recycler/internal/fleet"
	"node-recycler/internal/testenv/assert"
	"node-recycler/internal/testenv/gce"
	"node-recycler/internal/testenv/rig"
)

func TestEstafettesVariablesCounterAndProbeWork(t *testing.T) {
	r := rig.New(t, rig.Options{})
	r.Add(due("old"), due("filtered-out"))
	r.SetStockout("old", true)
	r.AddUnrelatedNode()
	r.Compute.Inject(gce.Fault{Verb: gce.Delete, Status: http.StatusServiceUnavailable, Times: 1})
	p := r.Start(
		"WHITELIST_HOURS="+hours(-time.Hour, time.Hour)+", "+hours(3*time.Hour, 6*time.Hour), "BLACKLIST_HOURS="+hours(4*time.Hour, 5*time.Hour),
		"DRAIN_TIMEOUT=300", "FILTERS=cloud.google.com/gke-nodepool: old, unrelated; kubernetes.io/os: linux",
		"LOG_FORMAT=", "ESTAFETTE_LOG_FORMAT=stackdriver", "METRICS_PATH=/prometheus",
	)

	p.AwaitEnd("old", fleet.Recycled)
	p.AwaitLog(rig.Entry{Reason: fleet.ReasonPlanned, Host: "unrelated"})
	const counter = "estafette_gke_preemptible_killer_node_totals"
	_, metrics := p.Get("/prometheus")
	assert.Contains(t, metrics, counter+`{status="killed"} 1`, counter+`{status="failed"} 1`, counter+`{status="annotated"} 1`, counter+`{status="skipped"}`)
	status, _ := p.Get("/liveness")
	assert.Equal(t, "/liveness", status, http.StatusOK)
	r.WantCordons("old")
}

func TestEstafettesAnnotationIsAdoptedAndARunningEstafetteStopsRetirements(t *testing.T) {
	r := rig.New(t, rig.Options{})
	now := time.Now().UTC().Truncate(time.Second)
	inherited := func(name, start string) rig.Machine {
		return rig.Machine{Name: name, Age: time.Hour, Pool: name, Node: annotated(fleet.LegacyAnnotation, start)}
	}
	allowed := now.Add(15 * time.Hour)
	vms := r.Add(
		inherited("allowed", allowed.Format(time.RFC3339)),
		inherited("blacklisted", now.Add(3*time.Hour).Format(time.RFC3339)),
		inherited("too-late", now.Add(day).Format(time.RFC3339)),
		inherited("unreadable", "tomorrow"),
	)
	p := r.Start("BLACKLIST_HOURS=" + hours(2*time.Hour, 4*time.Hour))

	for _, vm := range vms {
		// The pools take turns, so a start that we choose may be up to two turns before the best one.
		start, best := r.AwaitPhase(vm.Name, fleet.Planned).Plan.Start, vm.Started.Add(day-leadTime)
		if vm.Name == "allowed" {
			assert.Equal(t, "the adopted start", start, allowed)
		} else if start.After(best) || best.Sub(start) > 21*time.Minute {
			t.Errorf("%s starts at %s, want shortly before %s", vm.Name, start, best)
		}
		assert.Equal(t, vm.Name+"'s old annotation", r.Node(vm.Name).Annotations[fleet.LegacyAnnotation], "")
	}
	assert.Equal(t, "warnings so far", p.Logs(rig.Entry{Reason: fleet.ReasonEstafetteRunning}), nil)

	r.Annotate("allowed", fleet.LegacyAnnotation, now.Add(13*time.Hour).Format(time.RFC3339))
	p.AwaitLog(rig.Entry{Severity: "warning", Reason: fleet.ReasonEstafetteRunning})
	r.Add(due("old"))
	p.AwaitPlan("waiting: estafette-gke-preemptible-killer is still running")
	r.WantNoDisruption()
}
