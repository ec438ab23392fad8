package gcp

import (
	"cmp"
	"context"
	"encoding/json"
	"strings"

	"node-recycler/internal/fleet"
)

const upcomingName = "gce-upcoming-maintenance"

// upcomingFeed reports maintenance that is announced days ahead.
func upcomingFeed(m *metadataServer) fleet.Feed {
	return fleet.Feed{Name: upcomingName, Watch: func(ctx context.Context, report func([]fleet.Notice, error)) {
		m.watch(ctx, "instance/upcoming-maintenance?alt=json", report, func(r reading) ([]fleet.Notice, error) {
			if r.absent() {
				// Many machine types lack this key. One that all have tells that from hiding.
				return nil, m.shows(ctx, maintenanceKey)
			}
			notices, err := parseUpcoming(r)
			if len(notices) == 0 {
				return nil, err
			}
			if migrates, err := m.migrates(ctx); migrates || err != nil {
				return nil, err
			}
			return notices, nil
		})
	}}
}

// upcoming has each field twice, as machine types disagree on the spelling.
type upcoming struct {
	Type            string `json:"type"`
	MaintenanceType string `json:"maintenanceType"`
	Start           string `json:"windowStartTime"`
	StartSnake      string `json:"window_start_time"`
	Latest          string `json:"latestWindowStartTime"`
	LatestSnake     string `json:"latest_window_start_time"`
	End             string `json:"windowEndTime"`
	EndSnake        string `json:"window_end_time"`
}

func parseUpcoming(r reading) ([]fleet.Notice, error) {
	// Some machine types say "none" as an error, so the status is no guide here.
	if strings.Contains(r.value, "no notifications have been received yet") {
		return nil, nil
	}
	if err := r.err(); err != nil {
		return nil, err
	}
	switch r.value {
	case "NONE", `"NONE"`, "{}":
		return nil, nil
	}
	var u upcoming
	if json.Unmarshal([]byte(r.value), &u) != nil {
		return nil, r.unexpected()
	}
	start := firstTime(u.Start, u.StartSnake, u.Latest, u.LatestSnake)
	if start.IsZero() {
		return nil, r.unexpected()
	}
	sort, end := cmp.Or(u.Type, u.MaintenanceType), firstTime(u.End, u.EndSnake)
	return []fleet.Notice{maintenanceNotice(upcomingName, fleet.SourceGCEMetadata, sort, start, end)}, nil
}

// shows fails unless the server gives a value for the key.
func (m *metadataServer) shows(ctx context.Context, key string) error {
	r, err := m.read(ctx, key, "")
	if err != nil {
		return err
	}
	return r.err()
}

// migrates reports whether the VM is known to run on through maintenance.
func (m *metadataServer) migrates(ctx context.Context) (bool, error) {
	r, err := m.read(ctx, "instance/scheduling/on-host-maintenance", "")
	if err != nil || r.absent() {
		return false, err
	}
	return r.value == migrate, r.err()
}
