package outcomes

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"time"

	"node-recycler/internal/fleet"
	"node-recycler/killer/queue"
)

// Expected returns what an earlier leader expected of a retirement, without outages. It is zero if none did.
func (w *Writer) Expected(id string) fleet.Expected {
	w.mu.Lock()
	defer w.mu.Unlock()
	if o := w.findOpen(id); o != nil {
		return o.Expected
	}
	return fleet.Expected{}
}

// Expect sets what to report of a retirement if no controller sees its end. It is stored in the
// background. The caller has to report the end itself, or call Abandon. An outage in it is only a risk,
// which is followed if the caller does not live to call PodStopped.
func (w *Writer) Expect(expected fleet.Expected) {
	if w.expect(expected) {
		w.Changed()
	}
}

func (w *Writer) expect(expected fleet.Expected) (changed bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.findEnded(expected.ID) != nil {
		return false
	}
	o := w.findOpen(expected.ID)
	if o == nil {
		o = &open{}
		w.open = append(w.open, o)
	}
	o.followed = true
	risks := expected.Outages()
	expected.Outcome = expected.WithOutages(nil)
	if reflect.DeepEqual(o.Expected, expected) && slices.Equal(o.risks, risks) {
		return false
	}
	w.version++
	o.Expected, o.risks, o.version = expected, risks, w.version
	return true
}

// openRisks returns a retirement's risks, without those of the pods that PodStopped has been told of since.
func (w *Writer) openRisks(o *open) []fleet.Disruption {
	stopped := map[string]time.Time{}
	for _, known := range w.outages {
		for _, s := range known.stops {
			if s.retirementID == o.ID {
				stopped[s.pod] = fleet.Latest(stopped[s.pod], s.at)
			}
		}
	}
	return slices.DeleteFunc(slices.Clone(o.risks), func(risk fleet.Disruption) bool { return !stopped[risk.Pod].Before(risk.Since) })
}

// earlierStops returns, as risks, a retirement's stops that came before the start of an outage whose pods have not been read.
// They may turn out to have caused an outage of their own, so the next leader needs them too.
func (w *Writer) earlierStops(retirementID string) (risks []fleet.Disruption) {
	for _, o := range w.outages {
		for _, s := range o.stops {
			if o.state == unread && !o.unwanted && s.retirementID == retirementID && s.at.Before(o.since) {
				risks = append(risks, fleet.Disruption{Reason: fleet.ReasonWorkloadDown, Block: fleet.Block{Pod: s.pod}, Workload: o.workload, Since: s.at})
			}
		}
	}
	return risks
}

// Await returns once the ledger has what is expected of a retirement.
func (w *Writer) Await(ctx context.Context, id string) error {
	w.mu.Lock()
	o := w.findOpen(id)
	stored := o == nil || o.version <= w.stored
	w.mu.Unlock()
	if stored {
		return nil
	}
	return w.writeLedger(ctx)
}

// Abandon says that the caller will not report the end of a retirement after all.
func (w *Writer) Abandon(id string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if o := w.findOpen(id); o != nil {
		w.adopt(id, o.Node, w.openRisks(o), o.Deletes != "")
		o.followed, o.risks = false, nil
	}
}

// HasUnseenEnds reports whether ReportUnseenEnds has work.
func (w *Writer) HasUnseenEnds() bool { return len(w.unseenEnds()) > 0 }

// unseenEnds returns the retirements that no Node has any longer, and whose end no task will report.
func (w *Writer) unseenEnds() (over []fleet.Expected) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, o := range w.open {
		if o.followed {
			continue
		}
		n := w.Cluster.Node(o.Node)
		if n == nil || n.RetirementID() != o.ID || n.Phase() == fleet.Waiting {
			over = append(over, o.Expected)
		}
	}
	return over
}

// ReportUnseenEnds reports the retirements that ended while no controller followed them. It is a queue.Step.
func (w *Writer) ReportUnseenEnds(ctx context.Context) (time.Time, error) {
	var failures error
	for _, expected := range w.unseenEnds() {
		o, err := w.confirm(ctx, expected)
		if err != nil {
			failures = errors.Join(failures, fmt.Errorf("look up the VM of %s: %w", o.Node, err))
			continue
		}
		o.Ended = w.Now()
		e := o.Event()
		w.Events.Emit(e.Node, e)
	}
	w.Events.Retrying(ctx, nil, "find out how a retirement ended", failures)
	return queue.Finished, failures
}

// confirm asks the cloud whether the deletion that an outcome depends on has happened.
func (w *Writer) confirm(ctx context.Context, expected fleet.Expected) (fleet.Outcome, error) {
	o := expected.Outcome
	if expected.Deletes == "" {
		return o, nil
	}
	n := &fleet.Node{Name: o.Node, ProviderID: expected.Deletes, InstanceID: o.Instance}
	vm, err := w.Cloud(n.Cloud()).Lookup(ctx, n)
	switch {
	case errors.Is(err, fleet.ErrGone), fleet.Permanent(err): // a role that cannot look takes a deletion as done
	case err != nil:
		return o, err
	case vm.ID == o.Instance && vm.Running:
		o.Result, o.Message = fleet.Vanished, "Retirement ended: someone else removed the Node or our state on it, and its VM still runs"
		o.Disruptions = slices.DeleteFunc(slices.Clone(o.Disruptions), func(d fleet.Disruption) bool { return d.Reason == fleet.ReasonLocalData })
	}
	return o, nil
}
