package aws

import (
	"cmp"
	"encoding/json"
	"fmt"
	"strings"
	"time"

	"node-recycler/internal/fleet"
)

const scheduledFeed = "scheduled"

func scheduledKey() key {
	return key{name: scheduledFeed, path: "events/maintenance/scheduled", every: 5 * time.Second, parse: parseScheduled}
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
