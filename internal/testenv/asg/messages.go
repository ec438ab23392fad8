package asg

import (
	"encoding/json"
	"net/http"
	"time"
)

// object is JSON as AWS spells it, kept apart from the types that read it.
type object map[string]any

func (o object) String() string {
	text, err := json.Marshal(o)
	if err != nil {
		panic(err) // it holds only strings, and lists and objects of them
	}
	return string(text)
}

func event(source, detailType string, at time.Time, detail object) string {
	return object{
		"version": "0", "id": unique("event"), "account": "123456789012", "region": Region, "resources": []string{},
		"source": source, "detail-type": detailType, "time": at.UTC().Format(time.RFC3339Nano), "detail": detail,
	}.String()
}

// Spot is a warning, given at this time, of an interruption two minutes later.
// A message dated before its instance was made counts as out of date.
func Spot(instance string, at time.Time) string {
	return event("aws.ec2", "EC2 Spot Instance Interruption Warning", at, object{"instance-id": instance, "instance-action": "terminate"})
}

// Rebalance is a rebalance recommendation.
func Rebalance(instance string, at time.Time) string {
	return event("aws.ec2", "EC2 Instance Rebalance Recommendation", at, object{"instance-id": instance})
}

// StateChange says that an instance has entered a state, such as "stopping".
func StateChange(instance, state string, at time.Time) string {
	return event("aws.ec2", "EC2 Instance State-change Notification", at, object{"instance-id": instance, "state": state})
}

// Health is a scheduled reboot. Events with one Name are the same event.
type Health struct {
	Name       string
	Instances  []string
	Start, End time.Time // End may be zero
	Closed     bool
}

// Event is the message about it that is sent at this time.
func (h Health) Event(at time.Time) string {
	const code = "AWS_EC2_INSTANCE_REBOOT_MAINTENANCE_SCHEDULED"
	var entities []object
	for _, id := range h.Instances {
		entities = append(entities, object{"entityValue": id})
	}
	detail := object{
		"eventArn": "arn:aws:health:" + Region + "::event/EC2/" + code + "/" + h.Name,
		"service":  "EC2", "eventTypeCode": code, "eventTypeCategory": "scheduledChange", "statusCode": "upcoming",
		"startTime": h.Start.UTC().Format(http.TimeFormat), "affectedEntities": entities,
	}
	if !h.End.IsZero() {
		detail["endTime"] = h.End.UTC().Format(http.TimeFormat)
	}
	if h.Closed {
		detail["statusCode"] = "closed"
	}
	return event("aws.health", "AWS Health Event", at, detail)
}

// Event is the action's message as EventBridge sends it.
func (c Action) Event(at time.Time) string {
	detailType := "EC2 Instance-terminate Lifecycle Action"
	if c.Launch {
		detailType = "EC2 Instance-launch Lifecycle Action"
	}
	return event("aws.autoscaling", detailType, at, c.fields())
}

// Direct is the action's message as Auto Scaling itself sends it.
func (c Action) Direct(at time.Time) string {
	fields := c.fields()
	fields["Service"], fields["Time"] = "AWS Auto Scaling", at.UTC().Format("2006-01-02T15:04:05.000Z")
	return fields.String()
}

func (c Action) fields() object {
	transition := "autoscaling:EC2_INSTANCE_TERMINATING"
	if c.Launch {
		transition = "autoscaling:EC2_INSTANCE_LAUNCHING"
	}
	return object{
		"AutoScalingGroupName": c.Group, "LifecycleHookName": c.Hook, "EC2InstanceId": c.Instance,
		"LifecycleActionToken": c.Token, "LifecycleTransition": transition,
	}
}

// Trial is the test notification that Auto Scaling sends when a hook is made.
func Trial(group string) string {
	return object{"Service": "AWS Auto Scaling", "Event": "autoscaling:TEST_NOTIFICATION", "AutoScalingGroupName": group}.String()
}

// SNS wraps a message as a topic does.
func SNS(body string) string {
	return object{"Type": "Notification", "MessageId": unique("message"), "Message": body}.String()
}
