package plan

import (
	"strings"
	"time"

	"node-recycler/internal/fleet"
)

// estafetteHold is how long estafette counts as running after it last annotated a node. It
// looks at every node about every ten minutes.
const estafetteHold = 30 * time.Minute

// Adopt returns a managed node without estafette's annotation. If the node is new to us,
// the annotation's time becomes its stored start, which the planner checks like any other.
// If we have planned it before, estafette must still be running.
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
