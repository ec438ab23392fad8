package plan

import (
	"strings"
	"time"

	"node-recycler/internal/fleet"
)

// rivalHold is how long estafette counts as running after it last annotated a
// node. It comes round every ten minutes or so.
const rivalHold = 30 * time.Minute

// Adopt returns a managed node without estafette's annotation. On a node that
// is new to us its time becomes the stored start, which is then judged like any
// other. On one that we have planned before, it shows that estafette still runs.
func Adopt(n *fleet.Node, now time.Time) *fleet.Node {
	if n.Legacy == "" || !n.Scope.Managed {
		return n
	}
	c := *n
	c.Legacy = ""
	if n.State.VM.Known() {
		c.State.EstafetteSeen = now.UTC().Truncate(time.Second)
	} else if start, err := time.Parse(time.RFC3339, strings.TrimSpace(n.Legacy)); err == nil {
		c.State.Plan = fleet.Plan{Kind: fleet.Expiry, Start: start.UTC()}
	}
	return &c
}
