package aws

import (
	"fmt"
	"strings"
	"time"

	"node-recycler/internal/fleet"
)

const lifecycleFeed = "lifecycle"

func lifecycleKey() key {
	return key{name: lifecycleFeed, path: "autoscaling/target-lifecycle-state", every: 2 * time.Second, parse: parseLifecycle}
}

// parseLifecycle yields a notice when the group is about to terminate the
// instance, or to put it back into a warm pool.
func parseLifecycle(_ []fleet.Notice, body []byte) ([]fleet.Notice, error) {
	switch state := strings.TrimSpace(string(body)); state {
	case "InService", "Standby", "Detached":
		return nil, nil
	case "Terminated", "Warmed:Terminated", "Warmed:Stopped", "Warmed:Hibernated", "Warmed:Running":
		return []fleet.Notice{{ID: lifecycleFeed, Kind: fleet.ASGLifecycle, Source: fleet.SourceIMDS, Detail: state}}, nil
	default:
		return nil, fmt.Errorf("%q is not a lifecycle state", clip(state))
	}
}
