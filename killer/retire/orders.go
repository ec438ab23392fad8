package retire

import (
	"node-recycler/internal/fleet"
	"node-recycler/internal/plan"
)

// Orders are what the planner last decided for a node. The zero value asks for nothing.
type Orders struct {
	plan.Entry
	// Stored is the Node that the entry was made from, and SteeringID names the pauses.
	Stored     *fleet.Node
	SteeringID string
	// Admitted is set for the one step that may cordon the node.
	Admitted bool
	// StoreMarks means that the Node lacks the entry's plan or marks.
	StoreMarks bool
}

// Retires reports whether the node is being prepared, may start, or is retiring.
func (o *Orders) Retires() bool {
	return o.Prepares() || o.StartNow || o.Node != nil && o.Node.Retiring()
}

// Prepares reports whether the node has its pods looked at, or gets room for them.
func (o *Orders) Prepares() bool { return o.Estimate || o.MakeRoom }
