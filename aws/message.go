package aws

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"node-recycler/internal/fleet"
)

// A queue never says that a notice has ended, so each notice ends after a fixed time.
const (
	rebalanceLife   = 24 * time.Hour
	stateChangeLife = time.Hour
	// eventLife counts from the start of a scheduled event that has no end time.
	eventLife = 6 * time.Hour
	// maxRetention is the longest that SQS keeps a message, so an older message about an event can
	// arrive for this long.
	maxRetention = 14 * 24 * time.Hour
)

// maxName bounds the identifiers that are stored.
const maxName = 512

// report is what a message says about one instance.
type report struct {
	instance string
	issued   time.Time
	notice   *fleet.Notice
	hook     *fleet.Hook
	// started means that the instance has been started or launched, which ends its earlier interruptions.
	started bool
}

func (r report) urgent() bool { return r.notice != nil && r.notice.Kind.Immediate() }

// envelope has the top-level fields of every form of message.
type envelope struct {
	// EventBridge
	DetailType string `json:"detail-type"`
	Source     string
	Resources  []string
	Detail     json.RawMessage
	// SNS
	Type    string
	Message string
	// Sent directly by Auto Scaling
	lifecycleAction
	Event string

	Time string
}

// parseMessage reads the body of a message that reached the queue at the time sent. A valid
// message that needs no action gives no reports.
func parseMessage(body string, sent time.Time) ([]report, error) {
	e, err := unwrap(body)
	if err != nil {
		return nil, err
	}
	issued := sent
	if e.Time != "" {
		issued, err = parseTime(e.Time)
		if err != nil {
			return nil, err
		}
	}
	reports, err := e.reports(issued)
	if err != nil {
		return nil, err
	}
	for k := range reports {
		r := &reports[k]
		if !instanceIDPattern.MatchString(r.instance) {
			return nil, fmt.Errorf("%q is not an instance id", truncate(r.instance))
		}
		r.issued = issued
		if r.notice != nil {
			r.notice.Source, r.notice.Issued = fleet.SourceSQS, issued
		}
	}
	return reports, nil
}

// unwrap decodes a body, and takes it out of an SNS notification.
func unwrap(body string) (envelope, error) {
	var outer, inner envelope
	if err := json.Unmarshal([]byte(body), &outer); err != nil {
		return outer, fmt.Errorf("not the JSON of an event: %w", err)
	}
	if outer.Type != "Notification" {
		return outer, nil
	}
	if err := json.Unmarshal([]byte(outer.Message), &inner); err != nil {
		return inner, fmt.Errorf("an SNS notification without the JSON of an event: %w", err)
	}
	return inner, nil
}

func (e *envelope) reports(issued time.Time) ([]report, error) {
	switch {
	case e.Source == "aws.ec2":
		return ec2Reports(e, issued)
	case e.Source == "aws.health" && e.DetailType == "AWS Health Event":
		return healthReports(e, issued)
	case e.Source == "aws.autoscaling" && strings.HasSuffix(e.DetailType, "Lifecycle Action"):
		var action lifecycleAction
		if err := e.decodeDetail(&action); err != nil {
			return nil, err
		}
		return action.reports(issued)
	case e.LifecycleTransition != "":
		return e.lifecycleAction.reports(issued)
	case e.Source != "" && e.DetailType != "", // another rule's event
		strings.HasPrefix(e.Event, "autoscaling:"), // a test, or a group's own notification
		strings.HasSuffix(e.Type, "Confirmation"):
		return nil, nil
	}
	return nil, errors.New("neither an EventBridge event, an SNS notification nor a lifecycle action")
}

func (e *envelope) decodeDetail(into any) error {
	if err := json.Unmarshal(e.Detail, into); err != nil {
		return fmt.Errorf("the detail of %q: %w", truncate(e.DetailType), err)
	}
	return nil
}

func ec2Reports(e *envelope, issued time.Time) ([]report, error) {
	const (
		spot        = "EC2 Spot Instance Interruption Warning"
		reservation = "EC2 Capacity Reservation Instance Interruption Warning"
		rebalance   = "EC2 Instance Rebalance Recommendation"
		stateChange = "EC2 Instance State-change Notification"
	)
	if !slices.Contains([]string{spot, reservation, rebalance, stateChange}, e.DetailType) {
		return nil, nil
	}
	var detail struct {
		Instance string `json:"instance-id"`
		Action   string `json:"instance-action"`
		State    string `json:"state"`
	}
	if err := e.decodeDetail(&detail); err != nil {
		return nil, err
	}
	// The time is part of the ID, because duplicates have the same time and a later event does not.
	at := "/" + strconv.FormatInt(issued.Unix(), 10)
	var notice fleet.Notice
	switch e.DetailType {
	case spot, reservation:
		deadline := issued.Add(spotWarning)
		if detail.Action == "hibernate" { // hibernation begins at once
			deadline = issued
		}
		notice = spotNotice("spot"+at, fleet.SourceSQS, detail.Action, deadline)
	case rebalance:
		notice = fleet.Notice{ID: "rebalance" + at, Kind: fleet.Rebalance, Ends: issued.Add(rebalanceLife)}
	default:
		switch detail.State {
		case "pending":
			return nil, nil
		case "running":
			return []report{{instance: detail.Instance, started: true}}, nil
		case "stopping", "stopped", "shutting-down", "terminated":
			notice = fleet.Notice{ID: detail.State + at, Kind: fleet.StateChange, Detail: detail.State, Ends: issued.Add(stateChangeLife)}
		default:
			return nil, fmt.Errorf("%q is not a state of an instance", truncate(detail.State))
		}
	}
	return []report{{instance: detail.Instance, notice: &notice}}, nil
}

type lifecycleAction struct {
	AutoScalingGroupName string
	EC2InstanceID        string
	LifecycleActionToken string
	LifecycleHookName    string
	LifecycleTransition  string
}

func (a lifecycleAction) reports(issued time.Time) ([]report, error) {
	hook := fleet.Hook{Instance: a.EC2InstanceID, Group: a.AutoScalingGroupName, Name: a.LifecycleHookName, Token: a.LifecycleActionToken}
	r := report{instance: hook.Instance, hook: &hook}
	switch a.LifecycleTransition {
	case "autoscaling:TEST_NOTIFICATION":
		return nil, nil
	case "autoscaling:EC2_INSTANCE_LAUNCHING":
		hook.Launch, r.started = true, true
	case "autoscaling:EC2_INSTANCE_TERMINATING":
		r.notice = &fleet.Notice{
			ID: "hook/" + cmp.Or(hook.Token, hook.Name), Kind: fleet.ASGLifecycle,
			Detail: truncate("hook " + hook.Name + " of group " + hook.Group), Ends: issued.Add(fleet.HookLife), Group: truncate(hook.Group),
		}
	default:
		return nil, fmt.Errorf("%q is not a lifecycle transition", truncate(a.LifecycleTransition))
	}
	if hook.Group == "" || hook.Name == "" {
		return nil, errors.New("a lifecycle action lacks its group or its hook")
	}
	if max(len(hook.Group), len(hook.Name), len(hook.Token)) > maxName {
		return nil, fmt.Errorf("a lifecycle action has a name or token over the limit of %d bytes", maxName)
	}
	return []report{r}, nil
}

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
	event.EventARN = cmp.Or(event.EventARN, "health/"+event.EventTypeCode)
	if len(event.EventARN) > maxName {
		return nil, fmt.Errorf("a Health event has an eventArn over the limit of %d bytes", maxName)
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
		reports = append(reports, report{instance: id, notice: new(event.notice(entity, issued))})
	}
	return reports, nil
}

func (e *healthEvent) notice(entity healthEntity, issued time.Time) fleet.Notice {
	if strings.EqualFold(e.StatusCode, "closed") || strings.EqualFold(entity.Status, "resolved") {
		return fleet.Notice{
			ID: e.EventARN, Kind: fleet.ScheduledEvent, Detail: truncate(e.EventTypeCode),
			Cancelled: true, Ends: issued.Add(maxRetention),
		}
	}
	notice, err := scheduledNotice(e.EventARN, fleet.SourceSQS, e.EventTypeCode, e.StartTime, e.EndTime)
	if err != nil { // an event with no known start may begin at any time
		notice.Deadline = issued
	}
	// AWS stops failing hardware at some time after the date that it gives.
	if from := fleet.Latest(notice.Deadline, issued); effectOf(e.EventTypeCode) == fleet.Failing {
		notice.Ends = from.Add(maxRetention)
	} else if notice.Ends.IsZero() {
		notice.Ends = from.Add(eventLife)
	}
	return notice
}
