package kube

import (
	"slices"
	"testing"
)

func TestRulesAskOnlyForWhatTheFeaturesNeed(t *testing.T) {
	added := func(features ...Feature) (rules []string) {
		for _, r := range Rules(features...) {
			if !slices.Contains(Rules(), r) {
				rules = append(rules, r.Verb+" "+r.Resource)
				equal(t, "lacking it is only a warning", r.Fallback != "" && r.Stops == Rule{}.Stops, true)
			}
		}
		return rules
	}
	equal(t, "MAKE_ROOM", added(MakeRoom), []string{"create pods"})
	equal(t, "START_FIRST", added(StartFirst), []string{"patch pods", "get replicasets"})
}
