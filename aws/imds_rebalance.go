package aws

import (
	"encoding/json"
	"time"

	"node-recycler/internal/fleet"
)

const rebalanceFeed = "rebalance"

func rebalanceKey() key {
	return key{name: rebalanceFeed, path: "events/recommendations/rebalance", every: 2 * time.Second, parse: parseRebalance}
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
