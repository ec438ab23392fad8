package kube

import (
	"strconv"
	"time"

	corev1 "k8s.io/api/core/v1"

	"node-recycler/internal/fleet"
)

// How GKE announces host maintenance of nodes that cannot live-migrate.
const (
	gkeMaintenanceTime   = "cloud.google.com/scheduled-maintenance-time" // label, in Unix seconds
	gkeMaintenanceActive = "cloud.google.com/active-node-maintenance"    // label
	gkeMaintenanceTaint  = "cloud.google.com/impending-node-termination"

	// gkeMaintenanceLasts ends a notice whose label GKE has left behind.
	gkeMaintenanceLasts = 6 * time.Hour
	// A later time than this one, in 2100, was not written in seconds.
	latestMaintenance = 4102444800
)

// gkeNotices reads no clock, so the same labels always give the same notices.
// They end when GKE takes the labels and the taint away.
func gkeNotices(full *corev1.Node) []fleet.Notice {
	var notices []fleet.Notice
	if text, ok := full.Labels[gkeMaintenanceTime]; ok {
		if seconds, err := strconv.ParseInt(text, 10, 64); err == nil && seconds > 0 && seconds < latestMaintenance {
			at := time.Unix(seconds, 0).UTC()
			notices = append(notices, fleet.Notice{
				ID: "gke-label/scheduled", Kind: fleet.ScheduledEvent, Source: fleet.SourceGKELabel,
				Detail: "host maintenance is scheduled", Deadline: at, Ends: at.Add(gkeMaintenanceLasts),
			})
		}
	}
	if full.Labels[gkeMaintenanceActive] == "ONGOING" || tainted(full, gkeMaintenanceTaint) {
		notices = append(notices, fleet.Notice{
			ID: "gke-label/active", Kind: fleet.ScheduledEvent, Source: fleet.SourceGKELabel,
			Detail: "host maintenance is under way",
		})
	}
	return notices
}
