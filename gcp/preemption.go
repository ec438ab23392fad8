package gcp

import (
	"context"
	"strings"
	"time"

	"node-recycler/internal/fleet"
)

const (
	preemptionWarning = 30 * time.Second
	// preemptionEnds frees a node that outlives its preemption after all.
	preemptionEnds = 10 * time.Minute
)

// preemptionFeed reports that Google is taking the VM back.
func preemptionFeed(m *metadataServer) fleet.Feed {
	const name = "gce-preemption"
	return fleet.Feed{Name: name, Watch: func(ctx context.Context, report func([]fleet.Notice, error)) {
		var warning sighting
		m.watch(ctx, "instance/preempted", report, func(r reading) ([]fleet.Notice, error) {
			if err := r.err(); err != nil {
				return nil, err
			}
			preempted := strings.EqualFold(r.value, "TRUE")
			if !preempted && !strings.EqualFold(r.value, "FALSE") {
				return nil, r.unexpected()
			}
			seen := warning.since(preempted)
			if !preempted {
				return nil, nil
			}
			return []fleet.Notice{{
				ID: name, Kind: fleet.SpotITN, Source: fleet.SourceGCEMetadata, Detail: "the VM is being preempted",
				Deadline: seen.Add(preemptionWarning), Ends: seen.Add(preemptionEnds),
			}}, nil
		})
	}}
}
