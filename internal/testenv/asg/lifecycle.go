package asg

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"time"

	sdk "github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
)

// Action is a lifecycle action.
type Action struct {
	Group    string
	Hook     string
	Instance string
	Token    string
	Launch   bool
}

// Progress is how an Action has been answered.
type Progress struct {
	Heartbeats int
	Result     string // "" while it waits; else "CONTINUE" or "ABANDON"
	Completed  time.Time
}

type action struct {
	Action
	Progress
}

func (c *action) waiting() bool { return c.Result == "" }

// Terminating begins a terminate hook, as a scale-in or an instance refresh does.
// The instance waits until the action is completed, and is then terminated and
// replaced. Sending the action's message is left to the caller.
func (a *AWS) Terminating(group, instance string) Action {
	return a.begin(group, instance, "drain", false)
}

// TerminatingInEKS begins the terminate hook that EKS puts on a managed node group.
func (a *AWS) TerminatingInEKS(group, instance string) Action {
	return a.begin(group, instance, "Terminate-LC-Hook", false)
}

// Launching begins a launch hook. Sending its message is left to the caller.
func (a *AWS) Launching(group, instance string) Action { return a.begin(group, instance, "join", true) }

func (a *AWS) begin(group, instance, hook string, launch bool) Action {
	c := Action{
		Group: group, Hook: hook, Instance: instance, Launch: launch,
		Token: fmt.Sprintf("00000000-0000-4000-8000-%012d", moto.names.Add(1)),
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	a.actions[c.Token] = &action{Action: c}
	return c
}

// HookTerminations gives a group a terminate hook: from now on, a request to
// terminate one of its instances begins an action, and sends its message to q.
func (a *AWS) HookTerminations(group string, q Queue) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.hooks[group] = q
}

// Progress returns how an instance's latest action has been answered.
func (a *AWS) Progress(instance string) Progress {
	a.mu.Lock()
	defer a.mu.Unlock()
	latest := &action{}
	for _, c := range a.actions {
		if c.Instance == instance && c.Token > latest.Token {
			latest = c
		}
	}
	return latest.Progress
}

// answer handles the requests that concern a lifecycle hook, and forwards all others to moto.
func (a *AWS) answer(w http.ResponseWriter, r *http.Request, call Call, proxy http.Handler) {
	var problem string
	switch call.Action {
	case Heartbeat, Complete:
		problem = a.answerAction(r.Context(), call)
	case Terminate:
		var held bool
		if held, problem = a.holdTermination(r.Context(), call.Params.Get("InstanceId")); !held {
			proxy.ServeHTTP(w, r)
			return
		}
	case Describe:
		if a.failsInOutage(call) {
			refuse(w, r, Unavailable())
		} else {
			proxy.ServeHTTP(w, r)
		}
		return
	case Activities:
		a.listActivities(w, call)
		return
	case Groups:
		listGroups(w, r, call, proxy)
		return
	case "DescribeAutoScalingInstances":
		rewrite(w, r, proxy, a.markWaiting)
		return
	case "ReceiveMessage":
		rewrite(w, r, proxy, a.backdate)
		return
	default:
		proxy.ServeHTTP(w, r)
		return
	}
	if problem != "" {
		refuse(w, r, Failure{Status: http.StatusBadRequest, Code: "ValidationError", Message: problem})
		return
	}
	_, _ = fmt.Fprintf(w, "<%[1]sResponse><%[1]sResult/></%[1]sResponse>", call.Action)
}

// rewrite sends on moto's answer after changing it.
func rewrite(w http.ResponseWriter, r *http.Request, proxy http.Handler, change func(string) string) {
	r.Header.Set("Accept-Encoding", "identity")
	answer := httptest.NewRecorder()
	proxy.ServeHTTP(answer, r)
	w.WriteHeader(answer.Code)
	_, _ = fmt.Fprint(w, change(answer.Body.String()))
}

func (a *AWS) answerAction(ctx context.Context, call Call) (problem string) {
	c, found := a.advance(call)
	if !found {
		return "No active Lifecycle Action found with instance ID " + call.Params.Get("InstanceId")
	}
	if call.Action == Complete && !c.Launch {
		// This fails for an instance that a test has made up or already terminated. The error does not matter.
		_, _ = a.Scaling.TerminateInstanceInAutoScalingGroup(context.WithoutCancel(ctx), &autoscaling.TerminateInstanceInAutoScalingGroupInput{
			InstanceId: &c.Instance, ShouldDecrementDesiredCapacity: sdk.Bool(false),
		})
	}
	return ""
}

// advance applies a heartbeat or a completion to the waiting action that it names.
func (a *AWS) advance(call Call) (Action, bool) {
	a.mu.Lock()
	defer a.mu.Unlock()
	p := call.Params
	for _, c := range a.actions {
		named := p.Get("LifecycleActionToken") == c.Token || !p.Has("LifecycleActionToken") && p.Get("InstanceId") == c.Instance
		if !named || !c.waiting() || p.Get("AutoScalingGroupName") != c.Group || p.Get("LifecycleHookName") != c.Hook {
			continue
		}
		if call.Action == Heartbeat {
			c.Heartbeats++
		} else {
			c.Result, c.Completed = p.Get("LifecycleActionResult"), call.At
		}
		return c.Action, true
	}
	return Action{}, false
}

// holdTermination reports whether a hook takes the request over from moto.
func (a *AWS) holdTermination(ctx context.Context, instance string) (held bool, problem string) {
	if a.waits(instance) {
		return true, "The instance is already terminating"
	}
	out, err := a.Scaling.DescribeAutoScalingInstances(ctx, &autoscaling.DescribeAutoScalingInstancesInput{InstanceIds: []string{instance}})
	if err != nil {
		return true, err.Error()
	}
	if len(out.AutoScalingInstances) == 0 { // moto would answer 500
		return true, "Instance Id not found - No managed instance found for instance ID: " + instance
	}
	group := sdk.ToString(out.AutoScalingInstances[0].AutoScalingGroupName)
	a.mu.Lock()
	q, hooked := a.hooks[group]
	a.mu.Unlock()
	if hooked {
		if err := q.send(context.WithoutCancel(ctx), a.Terminating(group, instance).Event(time.Now())); err != nil {
			return true, err.Error()
		}
	}
	return hooked, ""
}

// waits reports whether an instance is held by a terminate hook.
func (a *AWS) waits(instance string) bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, c := range a.actions {
		if c.Instance == instance && !c.Launch && c.waiting() {
			return true
		}
	}
	return false
}

// markWaiting corrects moto's list of instances for those that a hook holds.
func (a *AWS) markWaiting(list string) string {
	members := strings.SplitAfter(list, "</member>")
	for k, member := range members {
		_, rest, _ := strings.Cut(member, "<InstanceId>")
		if id, _, _ := strings.Cut(rest, "<"); a.waits(id) {
			members[k] = strings.Replace(member, ">InService<", ">Terminating:Wait<", 1)
		}
	}
	return strings.Join(members, "")
}
