package e2e

import (
	"os"
	"strings"
	"testing"
	"time"

	"node-recycler/internal/fleet"
	"node-recycler/internal/testenv"
	"node-recycler/internal/testenv/assert"
	"node-recycler/internal/testenv/rig"
)

// runDocumentedLine runs, in a shell, the manual's kubectl line that has this text.
func runDocumentedLine(r *rig.Rig, text string) {
	r.T.Helper()
	manual := string(testenv.Must(os.ReadFile("../docs/commands.md"))(r.T))
	for line := range strings.Lines(manual) {
		if !strings.HasPrefix(line, "kubectl ") || !strings.Contains(line, text) {
			continue
		}
		env := []string{"PATH=" + os.Getenv("PATH"), "HOME=" + r.T.TempDir(), "KUBECONFIG=" + r.OperatorAccount()}
		if _, err := testenv.Output(testenv.Command(env, "sh", "-c", strings.NewReplacer("NODE", "web-1", "NAMESPACE", rig.Namespace).Replace(line))); err != nil {
			r.T.Fatalf("%s%v", line, err)
		}
		return
	}
	r.T.Fatalf("the manual has no kubectl line with %q", text)
}

func TestTheManualsKubectlLinesDoWhatTheCommandsDo(t *testing.T) {
	testenv.Need(t, "kubectl", "sh")
	r := rig.New(t, rig.Options{})
	r.AddUnrelatedNode()
	r.AddNode("web-1", time.Hour)
	settings, opens := closedWindow()
	controller := r.StartForCommands(settings...)

	runDocumentedLine(r, "# recycle\n")
	r.Eventually("the request to be acknowledged", func() bool { return r.State("web-1").AckedRequest != "" })
	if row := r.Plan()["web-1"]; row.Kind != fleet.Manual || !row.Start.Equal(opens) {
		t.Errorf("the plan has %+v, want a manual start at %s", row, opens)
	}
	runDocumentedLine(r, "# recycle --cancel")
	r.Eventually("the acknowledgement to be removed", func() bool { return r.State("web-1").AckedRequest == "" })

	runDocumentedLine(r, `"pause `)
	controller.AwaitLog(rig.Entry{Reason: fleet.ReasonPaused, Message: "(database failover)"})
	runDocumentedLine(r, "# recycle --now")
	r.Eventually("the request to be acknowledged during the pause", func() bool { return r.State("web-1").AckedRequest != "" })
	r.WantInService("web-1")

	runDocumentedLine(r, `"resume"`)
	controller.AwaitLog(rig.Entry{Host: "web-1", Kind: fleet.Manual, Result: fleet.Recycled})
	assert.Equal(t, "VMs deleted", r.DeletedVMs(), []string{"web-1"})
}
