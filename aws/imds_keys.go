package aws

import (
	"cmp"
	"encoding/json"
	"fmt"
	"strings"
	"time"

	"node-recycler/internal/fleet"
)

// key is one path of the metadata service that can hold notices.
type key struct {
	feed  string
	path  string // under /latest/meta-data/
	every time.Duration
	// parse is given the notices of the previous read, and the key's content.
	parse func(before []fleet.Notice, body []byte) ([]fleet.Notice, error)
}

const spotFeed, rebalanceFeed, scheduledFeed, lifecycleFeed = "spot", "rebalance", "scheduled", "lifecycle"

var keys = []key{
	{spotFeed, "spot/instance-action", 500 * time.Millisecond, parseSpot},
	{rebalanceFeed, "events/recommendations/rebalance", 2 * time.Second, parseRebalance},
	{scheduledFeed, "events/maintenance/scheduled", 5 * time.Second, parseScheduled},
	{lifecycleFeed, "autoscaling/target-lifecycle-state", 2 * time.Second, parseLifecycle},
}

func parseSpot(before []fleet.Notice, body []byte) ([]fleet.Notice, error) {
	var action struct{ Action, Time string }
	if err := json.Unmarshal(body, &action); err != nil {
		return nil, err
	}
	deadline, err := parseTime(action.Time)
	if err != nil {
		return nil, err
	}
	// A drain is already counting on the first deadline, so it never moves later.
	for _, c := range before {
		deadline = fleet.Earliest(deadline, c.Deadline)
	}
	return []fleet.Notice{spotNotice(spotFeed, fleet.SourceIMDS, action.Action, deadline)}, nil
}

// parseRebalance yields a notice without a deadline, which stands while the key does.
func parseRebalance(_ []fleet.Notice, body []byte) ([]fleet.Notice, error) {
	var recommendation struct{ NoticeTime string }
	if err := json.Unmarshal(body, &recommendation); err != nil {
		return nil, err
	}
	if _, err := parseTime(recommendation.NoticeTime); err != nil {
		return nil, err
	}
	return []fleet.Notice{{ID: rebalanceFeed, Kind: fleet.Rebalance, Source: fleet.SourceIMDS}}, nil
}

func parseScheduled(_ []fleet.Notice, body []byte) ([]fleet.Notice, error) {
	var events []struct{ Code, Description, EventID, NotBefore, NotAfter, State string }
	if err := json.Unmarshal(body, &events); err != nil {
		return nil, err
	}
	var notices []fleet.Notice
	for _, e := range events {
		if eventIsOver(e.State, e.Description) {
			continue
		}
		id := clip(cmp.Or(e.EventID, e.Code))
		c, err := scheduledNotice(scheduledFeed+"/"+id, fleet.SourceIMDS, e.Code, e.NotBefore, e.NotAfter)
		if err != nil {
			return nil, fmt.Errorf("event %q: %w", id, err)
		}
		notices = append(notices, c)
	}
	return notices, nil
}

// eventIsOver reads the state, and the mark that EC2 puts before the description.
func eventIsOver(state, description string) bool {
	for _, word := range []string{"completed", "canceled", "cancelled"} {
		if strings.EqualFold(state, word) || strings.HasPrefix(strings.ToLower(description), "["+word+"]") {
			return true
		}
	}
	return false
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
