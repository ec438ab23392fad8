package aws

import (
	"encoding/json"
	"time"

	"node-recycler/internal/fleet"
)

const spotFeed = "spot"

func spotKey() key {
	return key{name: spotFeed, path: "spot/instance-action", every: 500 * time.Millisecond, parse: parseSpot}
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
