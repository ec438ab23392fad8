package report

import (
	"strings"
	"testing"

	"github.com/sirupsen/logrus"

	"node-recycler/internal/fleet"
	"node-recycler/internal/testenv/assert"
)

func TestEvictionPlannedIsNotLoggedAtTheInfoLevelAndAWarningNamesItsNamespace(t *testing.T) {
	var out strings.Builder
	log := NewLogger(&out, false, logrus.InfoLevel, "test")
	LogEvent(log, fleet.Event{Reason: fleet.ReasonEvictionPlanned, Pod: &fleet.Pod{Namespace: "shop", Name: "web"}})
	assert.Equal(t, "the log", out.String(), "")
	LogEvent(log, fleet.Event{Reason: fleet.ReasonAvoidHoursIgnored, Warning: true, Namespace: &fleet.Namespace{Name: "shop"}})
	assert.Contains(t, out.String(), "WARN", "namespace=shop")
}
