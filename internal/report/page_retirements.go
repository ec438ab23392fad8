package report

import (
	"slices"

	"node-recycler/internal/fleet"
	"node-recycler/internal/plan"
)

// retirement is the card of a retirement that is under way.
type retirement struct {
	Node              *namedLink
	Pool, Kind        string
	Source            fleet.Source
	Urgent            bool
	Steps             []step
	Started, Deadline *timeText

	// Outlook says what a blocked drain does next.
	Outlook                   string
	Blocked                   []fleet.Block
	BlockedCount, MoreBlocked int
	// LinksToMore means that the node's own page names more of the blocked pods.
	LinksToMore bool

	// Failure is the error of a release. Failing is false once the cloud has accepted a later request.
	Failure      string
	FailingSince *timeText
	Failing      bool
	Disruptions  disruptions
}

type step struct{ Name, Class string }

type disruptions struct {
	List []disruption
	// Cut means that there may have been more than were stored.
	Cut bool
}

type disruption struct{ Pod, Text string }

func blocked(e *plan.Entry) bool {
	return e.Node.Retiring() && len(e.Node.State.Retirement.Blocked) > 0
}

func failing(e *plan.Entry) bool {
	ret := e.Node.State.Retirement
	return ret != nil && ret.DeletionFails()
}

// retirementsOf keeps the order of the entries.
func retirementsOf(entries []*plan.Entry, c timeFormatter) (shown []retirement, more int) {
	active := slices.DeleteFunc(slices.Clone(entries), func(e *plan.Entry) bool { return !e.Node.Retiring() })
	for _, e := range active[:min(len(active), maxRetirements)] {
		ret := e.Node.State.Retirement
		blocks, count := ret.Blocked, ret.BlockedCount()
		if len(active) > 1 { // a single retirement has room for all that are stored
			blocks = blocks[:min(len(blocks), maxBlocks)]
		}
		shown = append(shown, retirement{
			Node: linkTo(e.Node.Name), Pool: e.Node.Pool, Kind: kindTitle(ret.Kind), Source: ret.Source, Urgent: ret.Kind.Immediate(),
			Steps: stepsOf(ret), Started: c.format(ret.Started), Deadline: c.format(deadlineOf(e)), Outlook: outlookOf(ret.Outlook, c),
			Blocked: blocks, BlockedCount: count, MoreBlocked: count - len(blocks), LinksToMore: len(blocks) < len(ret.Blocked),
			Failure: truncate(ret.Failure, maxText), FailingSince: c.format(ret.FailingSince), Failing: failing(e),
			Disruptions: disruptionsOf(ret.Disruptions),
		})
	}
	return shown, len(active) - len(shown)
}

func outlookOf(o fleet.Outlook, c timeFormatter) string {
	at := c.format(o.At)
	if at == nil {
		return ""
	}
	if o.At.Before(c.now) {
		at.Relative = "now"
	}
	return o.Describe(at.Text + " (" + at.Relative + ")")
}

func disruptionsOf(stored []fleet.Disruption) (shown disruptions) {
	count := map[fleet.Reason]int{}
	for _, d := range stored {
		count[d.Reason]++
		shown.Cut = shown.Cut || count[d.Reason] == fleet.MaxDisruptions && !d.IsOutage()
		shown.List = append(shown.List, disruption{truncate(d.Pod, maxText), truncate(describeDisruption(d), maxText)})
	}
	return shown
}

// forced reports whether a drain has removed the pod without waiting until that was safe.
func forced(d fleet.Disruption) bool {
	return d.Reason == fleet.ReasonBudgetOverridden || d.Reason == fleet.ReasonPodDeleted
}

func describeDisruption(d fleet.Disruption) string {
	switch {
	case d.IsOutage():
		return reasonTitle(d.Reason) + ": " + d.DescribeOutage()
	case forced(d) && d.By == "":
		return "Deleted by force"
	case forced(d):
		return "Deleted by force, although it was blocked by " + d.By
	case d.By == "":
		return reasonTitle(d.Reason)
	}
	return reasonTitle(d.Reason) + ": " + d.By
}

func stepsOf(ret *fleet.Retirement) []step {
	path := []fleet.Phase{fleet.Draining, fleet.Detaching, fleet.Releasing}
	if ret.Phase == fleet.Waiting || ret.Phase != fleet.Releasing && (ret.Kind.Immediate() || ret.Kind == fleet.Rebalance) {
		path[2] = fleet.Waiting
	}
	steps := make([]step, len(path))
	for i, phase := range path {
		steps[i].Name = string(phase)
		if phase == ret.Phase {
			steps[i].Class = "current"
		} else if i < slices.Index(path, ret.Phase) {
			steps[i].Class = "done"
		}
	}
	return steps
}
