package aws

import (
	"fmt"
	"strings"
	"time"

	"node-recycler/internal/fleet"
)

type healthEvent struct {
	EventARN          string
	Service           string
	EventTypeCategory string
	EventTypeCode     string
	StatusCode        string
	StartTime         string
	EndTime           string
	AffectedEntities  []healthEntity
}

type healthEntity struct {
	EntityValue string
	Status      string
}

// healthReports returns a report for each instance that the event names. A long list is split
// over several messages, so a missing instance does not mean that its event is cancelled.
func healthReports(e *envelope, issued time.Time) ([]report, error) {
	var event healthEvent
	if err := e.decodeDetail(&event); err != nil {
		return nil, err
	}
	if event.Service != "EC2" || event.EventTypeCategory != "scheduledChange" {
		return nil, nil
	}
	if event.EventARN == "" || len(event.EventARN) > maxName {
		return nil, fmt.Errorf("a Health event needs an eventArn of at most %d bytes", maxName)
	}
	entities := event.AffectedEntities
	if len(entities) == 0 {
		for _, resource := range e.Resources {
			entities = append(entities, healthEntity{EntityValue: resource})
		}
	}
	var reports []report
	for _, entity := range entities {
		id := entity.EntityValue[strings.LastIndex(entity.EntityValue, "/")+1:] // an id, or an ARN
		if !instanceIDPattern.MatchString(id) {
			continue // a volume, a host, a reservation
		}
		notice, err := event.notice(entity, issued)
		if err != nil {
			return nil, fmt.Errorf("a Health event: %w", err)
		}
		reports = append(reports, report{instance: id, notice: &notice})
	}
	return reports, nil
}

func (e *healthEvent) notice(entity healthEntity, issued time.Time) (fleet.Notice, error) {
	if strings.EqualFold(e.StatusCode, "closed") || strings.EqualFold(entity.Status, "resolved") {
		return fleet.Notice{
			ID: e.EventARN, Kind: fleet.ScheduledEvent, Detail: truncate(e.EventTypeCode),
			Cancelled: true, Ends: issued.Add(maxRetention),
		}, nil
	}
	return scheduledNotice(e.EventARN, fleet.SourceSQS, e.EventTypeCode, e.StartTime, e.EndTime)
}
