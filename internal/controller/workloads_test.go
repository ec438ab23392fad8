package controller

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"node-recycler/internal/admin"
	"node-recycler/internal/fleet"
	"node-recycler/internal/testenv/assert"
)

func TestThePageCostsOneSurveyInFiveMinutesAndNoneWhileNobodyLooks(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var surveys int
		s := newWorkloadSurveys(func(context.Context, []*fleet.Node) admin.Workloads {
			time.Sleep(time.Minute)
			surveys++
			return admin.Workloads{Safe: surveys}
		})
		go s.repeatWhileShown(t.Context(), func() []*fleet.Node { return nil })
		lookFor := func(length time.Duration) {
			for range length / time.Second {
				s.latest()
				time.Sleep(time.Second)
			}
			synctest.Wait()
		}

		assert.Equal(t, "the first look gets nothing, and does not wait", s.latest() == nil, true)
		lookFor(5 * time.Minute)
		assert.Equal(t, "the survey after five minutes", s.latest().Safe, 1)
		time.Sleep(time.Hour)
		assert.Equal(t, "the survey after an hour without a look", s.latest().Safe, 1)
		lookFor(2 * time.Minute)
		assert.Equal(t, "the survey after another look", s.latest().Safe, 2)
	})
}
