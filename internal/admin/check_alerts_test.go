package admin

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"node-recycler/internal/fleet"
	"node-recycler/internal/testenv"
	"node-recycler/internal/testenv/assert"
	"node-recycler/kube"
)

func TestCheckAlertsTrustsOnlyWhatTheControllerCanSee(t *testing.T) {
	c := newCluster(t)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		_, _ = io.WriteString(w, `[{"labels": {"alertname": "DiskFull", "severity": "critical"}, "status": {}}]`)
	}))
	defer server.Close()
	const laptop, pod, unreachable = false, true, "--alertmanager-url=http://127.0.0.1:1"
	reachable := "--alertmanager-url=" + server.URL
	check := func(inPod bool, flag string, want ...string) {
		t.Helper()
		findings := c.find(c.Kubeconfig, strings.Fields(flag)...).CheckAlerts(t.Context(), inPod)
		if len(findings) != len(want) {
			t.Fatalf("got %+v, want %q", findings, want)
		}
		for i, f := range findings {
			assert.Contains(t, string(f.Verdict)+" "+f.Detail, want[i])
		}
	}
	publish := func(answer fleet.Alerts) {
		ledger := testenv.Must(fleet.EncodeLedger(fleet.Ledger{Published: fleet.Published{Alerts: answer}}))(t)
		patch := fmt.Appendf(nil, `{"data": {"state": %q}}`, ledger)
		testenv.Must(c.Admin.CoreV1().ConfigMaps("ops").Patch(t.Context(), kube.Name, types.MergePatchType, patch, metav1.PatchOptions{}))(t)
	}
	const diskFull = `warn these match severity="critical" and hold retirements now: DiskFull`

	// No controller is installed.
	check(laptop, "")
	check(laptop, reachable, "ok Alertmanager has answered this machine", diskFull)
	check(laptop, unreachable, "warn this machine cannot read them")

	c.install("ops", settings(t).Publish())
	check(laptop, "")
	check(laptop, reachable, "ok ", diskFull, "warn the controller does not read alerts")

	c.install("ops", settings(t, unreachable).Publish())
	check(laptop, "", "ok the leader reports no failure to read them, and no alert holds")
	check(laptop, unreachable, "warn this machine cannot read them", "ok the leader")
	check(pod, unreachable, "FAIL this pod cannot read them: the connection to Alertmanager failed")
	check(pod, reachable, "ok Alertmanager has answered this pod", diskFull)

	// The matchers that the fix gives leave out one alert, and still hold for the other critical ones.
	_, matchers, _ := strings.Cut(c.find(c.Kubeconfig, reachable).CheckAlerts(t.Context(), pod)[1].Fix, "set HOLD_ALERTS to ")
	assert.Contains(t, matchers, `severity="critical"`)
	check(pod, reachable+" --hold-alerts="+strings.Replace(matchers, "NAME", "DiskFull", 1), "ok Alertmanager has answered this pod, and no alert holds")

	publish(fleet.Alerts{Firing: map[string][]string{`severity="critical"`: {"DiskFull"}}})
	check(laptop, "--hold-alerts=team=other", "ok the leader", diskFull)

	publish(fleet.Alerts{Failure: "it is down"})
	check(laptop, "", "FAIL the leader cannot read them: it is down")
	check(laptop, reachable, "ok ", diskFull, "FAIL the leader")
	check(pod, reachable, "ok ", diskFull, "FAIL the leader")

	// What an earlier leader has published may be old.
	lease := &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Name: kube.Name}}
	testenv.Must(c.Admin.CoordinationV1().Leases("ops").Create(t.Context(), lease, metav1.CreateOptions{}))(t)
	check(laptop, "", "warn the leader's last answer is not known: no replica is acting")
}
