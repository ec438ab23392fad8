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
	// A drain has been planned for the first deadline, so never move the deadline later.
	for _, notice := range before {
		deadline = fleet.Earliest(deadline, notice.Deadline)
	}
	return []fleet.Notice{spotNotice(spotFeed, fleet.SourceIMDS, action.Action, deadline)}, nil
}

// parseRebalance returns a notice without a deadline. It ends when the key is removed.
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
		if eventHasEnded(e.State, e.Description) {
			continue
		}
		id := truncate(cmp.Or(e.EventID, e.Code))
		notice, err := scheduledNotice(scheduledFeed+"/"+id, fleet.SourceIMDS, e.Code, e.NotBefore, e.NotAfter)
		if err != nil {
			return nil, fmt.Errorf("event %q: %w", id, err)
		}
		notices = append(notices, notice)
	}
	return notices, nil
}

// eventHasEnded reads the state, and the prefix such as "[Completed]" that EC2 adds to the description.
func eventHasEnded(state, description string) bool {
	for _, ended := range []string{"completed", "canceled", "cancelled"} {
		if strings.EqualFold(state, ended) || strings.HasPrefix(strings.ToLower(description), "["+ended+"]") {
			return true
		}
	}
	return false
}

// parseLifecycle returns a notice when the group is about to terminate the
// instance, or to put it back into a warm pool.
func parseLifecycle(_ []fleet.Notice, body []byte) ([]fleet.Notice, error) {
	switch state := strings.TrimSpace(string(body)); state {
	case "InService", "Standby", "Detached":
		return nil, nil
	case "Terminated", "Warmed:Terminated", "Warmed:Stopped", "Warmed:Hibernated", "Warmed:Running":
		return []fleet.Notice{{ID: lifecycleFeed, Kind: fleet.ASGLifecycle, Source: fleet.SourceIMDS, Detail: state}}, nil
	default:
		return nil, fmt.Errorf("%q is not a lifecycle state", truncate(state))
	}
}
