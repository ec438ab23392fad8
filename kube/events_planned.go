package kube

import (
	"context"
	"errors"
	"hash/fnv"
	"time"

	"node-recycler/internal/backoff"
	"node-recycler/internal/fleet"
)

// plannedTries is how often an EvictionPlanned Event is sent if the API server fails.
const plannedTries = 4

var plannedBackoff = backoff.Backoff{First: time.Second, Max: 4 * time.Second}

// writePlanned writes the EvictionPlanned Events in order, one at a time, until ctx ends.
func (r *Recorder) writePlanned(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case e := <-r.plannedQueue:
			r.writeOnce(ctx, e)
		}
	}
}

// writeOnce derives the Event's name from its pod and its ID. So the API server refuses a second
// one, whether that comes from another try or from another leader.
func (r *Recorder) writeOnce(ctx context.Context, e *fleet.Event) {
	event, hash := r.client.kubernetesEvent(*e), fnv.New64a()
	_, _ = hash.Write([]byte(e.Pod.UID + "/" + e.ID)) // It never fails.
	event.Name = eventName(e.Pod.Name, hash.Sum64())
	for tries := 1; ; tries++ {
		err := r.client.createEvent(ctx, event)
		// The Event exists already, or its namespace has been deleted.
		if errors.Is(err, fleet.ErrConflict) || errors.Is(err, fleet.ErrGone) {
			err = nil
		}
		if err == nil || fleet.Permanent(err) || tries == plannedTries || !plannedBackoff.Wait(ctx, tries) {
			r.noteResult(ctx, event, err)
			return
		}
	}
}
