package e2e

import (
	"strings"
	"testing"
	"time"

	"node-recycler/internal/fleet"
	"node-recycler/internal/testenv/assert"
	"node-recycler/internal/testenv/monitoring"
	"node-recycler/internal/testenv/rig"
)

func TestAFiringAlertHoldsANodeUntilItIsSilenced(t *testing.T) {
	r := rig.New(t, rig.Options{})
	alertmanager := monitoring.StartAlertmanager(t)
	alertmanager.Fire(monitoring.Labels{"alertname": "CheckoutDown", "severity": "critical"})
	r.AddUnrelatedNode()
	r.Add(rig.Machine{Name: "web-1", Age: time.Hour, Pool: "web"}, rig.Machine{Name: "preempted", Age: time.Hour, Pool: "cache"})
	r.AddPod("shop", "web-1")
	r.AddPod("redis", "preempted")
	url := strings.Replace(alertmanager.URL, "//", "//me:hunter2@", 1) + "/#/alerts"
	controller := r.StartForCommands("ALERTMANAGER_URL="+url, `ALERTS_HEADERS={"X-Token": "hunter2"}`, "LOG_LEVEL=debug")
	r.Eventually("the leader to publish the alert", func() bool { return len(r.Ledger().Published.Alerts.Firing) > 0 })

	// The commands have neither the URL nor the headers.
	assert.Contains(t, r.RunAsOperator("recycle", "web-1"), "CheckoutDown")
	assert.Contains(t, r.Plan()["web-1"].Note, "CheckoutDown")
	assert.Contains(t, r.RunAsAdmin("check").Stdout, "hold retirements now: CheckoutDown")

	// The leader sees this notice after the request, so it has had the chance to cordon both nodes.
	r.Preempt("preempted", time.Minute)
	controller.AwaitLog(rig.Entry{Host: "preempted", Kind: fleet.SpotITN, Result: fleet.Drained})
	r.WantCordons("preempted")
	r.WantRunning("shop")

	alertmanager.Silence("CheckoutDown")
	controller.AwaitLog(rig.Entry{Host: "web-1", Kind: fleet.Manual, Result: fleet.Recycled})

	assert.Contains(t, controller.Stdout(), string(fleet.ReasonHeldByAlert))
	data := r.ConfigMap().Data
	if strings.Contains(controller.Stdout()+controller.Stderr()+data["settings"]+data["state"], "hunter2") {
		t.Error("a secret is in the log or in the ConfigMap")
	}
}
