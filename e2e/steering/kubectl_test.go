package steering

import (
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"node-recycler/internal/fleet"
	"node-recycler/internal/testenv"
	"node-recycler/internal/testenv/rig"
)

// asDocumented runs, in a shell, the manual's kubectl line that has this text.
func (w *world) asDocumented(text string) {
	w.t.Helper()
	manual := string(testenv.Must(os.ReadFile("../../docs/commands.md"))(w.t))
	for line := range strings.Lines(manual) {
		if !strings.HasPrefix(line, "kubectl ") || !strings.Contains(line, text) {
			continue
		}
		env := []string{"PATH=" + os.Getenv("PATH"), "HOME=" + w.t.TempDir(), "KUBECONFIG=" + w.laptop}
		if _, err := testenv.Output(testenv.Command(env, "sh", "-c", strings.NewReplacer("NODE", "web-1", "NAMESPACE", rig.Namespace).Replace(line))); err != nil {
			w.t.Fatalf("%s%v", line, err)
		}
		return
	}
	w.t.Fatalf("the manual has no kubectl line with %q", text)
}

func TestTheManualsKubectlLinesDoWhatTheCommandsDo(t *testing.T) {
	testenv.Need(t, "kubectl", "sh")
	w := newWorld(t, rig.Options{})
	w.AddNode("web-1", time.Hour)
	settings, opens := closedWindow()
	controller := w.start(settings...)

	w.asDocumented("# recycle\n")
	w.Eventually("the request to be heard", func() bool { return w.State("web-1").AckedRequest != "" })
	if row := w.planOf("web-1"); row.Kind != fleet.Manual || !row.Start.Equal(opens) {
		t.Errorf("the plan has %+v, want a manual start at %s", row, opens)
	}
	w.asDocumented("# recycle --cancel")
	w.Eventually("the request to be forgotten", func() bool { return w.State("web-1").AckedRequest == "" })

	w.asDocumented(`"pause `)
	controller.AwaitLog(rig.Entry{Reason: fleet.ReasonPaused, Message: "(database failover)"})
	w.asDocumented("# recycle --now")
	controller.AwaitPasses()
	w.wantInService("web-1")

	w.asDocumented(`"resume"`)
	controller.AwaitLog(rig.Entry{Host: "web-1", Kind: fleet.Manual, Result: fleet.Recycled})
	if deleted := w.Deleted(); !slices.Equal(deleted, []string{"web-1"}) {
		t.Errorf("deleted %v", deleted)
	}
}
