package fleet

import (
	"fmt"
	"strings"
	"testing"
)

func TestPublishedProblemsOfALargeFleetStaySmallAndLeaveOutNoNode(t *testing.T) {
	for name, c := range map[string]struct {
		why       func(i int, n *Node) string
		keepsText bool
	}{
		"alike":     {func(_ int, n *Node) string { return "patch node " + n.Name + ": forbidden" }, true},
		"different": {func(i int, _ *Node) string { return fmt.Sprint("request ", i, strings.Repeat(" failed", 100)) }, false},
	} {
		t.Run(name, func(t *testing.T) {
			nodes, byKey := make([]*Node, 5000), map[string]Problems{}
			for i := range nodes {
				n := &Node{Name: fmt.Sprint("web-", i), UID: fmt.Sprint("uid-", i)}
				nodes[i], byKey[n.ProblemKey()] = n, Problems{Start: Problem{Why: c.why(i, n), Kind: Expiry}}.WithoutName(n.Name)
			}
			text, err := EncodeLedger(Ledger{Published: Publish(byKey)})
			if err != nil || len(text) > 80<<10 {
				t.Fatalf("%d bytes, %v", len(text), err)
			}
			t.Log(len(text), "bytes")
			ledger, err := DecodeLedger(text)
			if err != nil {
				t.Fatal(err)
			}
			read := ledger.Published.ByKey()
			for i, n := range nodes {
				why := read[n.ProblemKey()].WithName(n.Name).Start.Why
				if why != c.why(i, n) && (c.keepsText || !strings.Contains(why, "too many nodes")) {
					t.Fatalf("%s has %q", n.Name, why)
				}
			}
		})
	}
}
