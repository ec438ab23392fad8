package gcp

import (
	"context"
	"strings"
	"time"

	"node-recycler/internal/fleet"
)

const (
	maintenanceKey = "instance/maintenance-event"
	// maintenanceWarning is how far ahead Google warns a VM that it must stop.
	maintenanceWarning = time.Hour
	// migrate is the policy of a VM that runs on through maintenance of its host.
	migrate = "MIGRATE"
)

// maintenanceFeed reports that the VM is about to be stopped with its host.
func maintenanceFeed(m *metadataServer) fleet.Feed {
	const name = "gce-maintenance"
	return fleet.Feed{Name: name, Watch: func(ctx context.Context, report func([]fleet.Notice, error)) {
		var warning sighting
		m.watch(ctx, maintenanceKey, report, func(r reading) ([]fleet.Notice, error) {
			if err := r.err(); err != nil {
				return nil, err
			}
			stops := r.value == "TERMINATE_ON_HOST_MAINTENANCE"
			if !stops && r.value != "NONE" && !strings.HasPrefix(r.value, migrate) {
				return nil, r.unexpected()
			}
			seen := warning.since(stops)
			if !stops {
				return nil, nil
			}
			return []fleet.Notice{maintenanceNotice(name, fleet.SourceGCEMetadata, "imminent", seen.Add(maintenanceWarning), time.Time{})}, nil
		})
	}}
}

// maintenanceNotice leaves out the event's status, so that the notice changes
// only when the event moves.
func maintenanceNotice(id string, source fleet.Source, sort string, start, end time.Time) fleet.Notice {
	notice := fleet.Notice{ID: id, Kind: fleet.ScheduledEvent, Source: source, Detail: "host maintenance", Deadline: start}
	if sort != "" {
		notice.Detail += " (" + strings.ToLower(oneLine(sort)) + ")"
	}
	if end.After(start) {
		notice.Ends = end
	}
	return notice
}
