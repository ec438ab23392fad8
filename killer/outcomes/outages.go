package outcomes

import (
	"time"

	"node-recycler/internal/fleet"
)

// stop is a Ready pod that a retirement has stopped.
type stop struct {
	retirementID string
	pod          fleet.Pod
	at           time.Time
}

// PodStopped says that a retirement has told a Ready pod to stop, or leaves it to stop with its VM,
// and does not know of another available pod of its workload.
func (w *Writer) PodStopped(retirementID string, pod fleet.Pod, at time.Time) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.stops = append(w.stops, stop{retirementID, pod, at})
}
