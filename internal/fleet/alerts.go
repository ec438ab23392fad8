package fleet

import (
	"maps"
	"slices"
)

// Alerts is one answer of Alertmanager or Prometheus. The zero value holds no node.
type Alerts struct {
	// Firing has the sorted names of the alerts that fire, by the value of HOLD_ALERTS that they match.
	// After five names, a last item says how many more there are.
	Firing map[string][]string `json:"firing,omitempty"`
	// Failure says why there is no answer, or only a part of one. It has no secret and no text from the server,
	// and it is the same for as long as the cause is.
	Failure string `json:"failure,omitempty"`
	// Pending means that the first answer has not come yet.
	Pending bool `json:"-"`
}

// Equal reports whether two answers hold the same nodes for the same reasons.
func (a Alerts) Equal(b Alerts) bool {
	return a.Failure == b.Failure && a.Pending == b.Pending && maps.EqualFunc(a.Firing, b.Firing, slices.Equal)
}

// Hold reports whether the answer holds the nodes that have this value of HOLD_ALERTS. With "", nothing holds them.
func (a Alerts) Hold(matchers string) bool {
	return matchers != "" && (a.Pending || a.Failure != "" || len(a.Firing[matchers]) > 0)
}
