package controller

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"node-recycler/internal/admin"
	"node-recycler/internal/fleet"
	"node-recycler/internal/report"
)

// surveyMaxAge is how long the status page shows one survey. Each survey lists all pods of the cluster.
const surveyMaxAge = 5 * time.Minute

// workloadSurveys keeps the last survey of the workloads. It makes new ones only while someone looks at the status page.
type workloadSurveys struct {
	read func(context.Context, []*fleet.Node) admin.Workloads
	// shown has a value if the page has been shown with an outdated survey.
	shown chan struct{}
	// reading keeps two surveys from being in memory at once.
	reading sync.Mutex
	last    atomic.Pointer[report.Workloads]
}

func newWorkloadSurveys(read func(context.Context, []*fleet.Node) admin.Workloads) *workloadSurveys {
	return &workloadSurveys{read: read, shown: make(chan struct{}, 1)}
}

// latest never waits. If the survey is outdated, it asks for the next one.
func (s *workloadSurveys) latest() *report.Workloads {
	if s.outdated() {
		select {
		case s.shown <- struct{}{}:
		default:
		}
	}
	return s.last.Load()
}

func (s *workloadSurveys) outdated() bool {
	last := s.last.Load()
	return last == nil || time.Since(last.At) >= surveyMaxAge
}

// repeatWhileShown makes the surveys that latest asks for, until ctx ends.
func (s *workloadSurveys) repeatWhileShown(ctx context.Context, nodes func() []*fleet.Node) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-s.shown:
		}
		if s.outdated() {
			s.survey(ctx, nodes())
		}
	}
}

func (s *workloadSurveys) survey(ctx context.Context, nodes []*fleet.Node) admin.Workloads {
	s.reading.Lock()
	defer s.reading.Unlock()
	found := s.read(ctx, nodes)
	if ctx.Err() == nil {
		s.last.Store(&report.Workloads{At: time.Now(), AtRisk: found.AtRisk, Safe: found.Safe, Limitation: found.Limitation()})
	}
	return found
}
