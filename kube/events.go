package kube

import (
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"node-recycler/internal/fleet"
)

const (
	// eventQueue holds all the Events of 200 retirements at once.
	eventQueue = 2048
	// podEventQueue holds those of their pods, so that they cannot crowd out the others.
	podEventQueue = 8192
	// plannedEventQueue holds the EvictionPlanned Events of 500 nodes with 30 pods each, which a new leader may send at once.
	plannedEventQueue = 16384
	eventWriters      = 2
	maxEventText      = 1024
)

// Recorder writes Kubernetes Events in the background, and drops them if its queue is full.
type Recorder struct {
	client          *Client
	queue, podQueue chan *corev1.Event
	// plannedQueue has one writer of its own, so that an EvictionPlanned Event delays no other.
	plannedQueue          chan *fleet.Event
	cancel, cancelPlanned context.CancelFunc
	writers               sync.WaitGroup
	flush                 time.Duration // how long Close waits for the queues
	// warned is set from the first failed write, which is a warning, until one works.
	warned atomic.Bool

	mu       sync.Mutex
	closed   bool
	dropping bool
}

// Events returns a Recorder, which the caller must close. It keeps writing after
// ctx ends, so that the Events of a shutdown are recorded.
func (c *Client) Events(ctx context.Context) *Recorder {
	writing, cancel := context.WithCancel(context.WithoutCancel(ctx))
	writingPlanned, cancelPlanned := context.WithCancel(fleet.WithPriority(ctx, fleet.Background))
	r := &Recorder{
		client: c, queue: make(chan *corev1.Event, eventQueue), podQueue: make(chan *corev1.Event, podEventQueue),
		plannedQueue: make(chan *fleet.Event, plannedEventQueue), cancel: cancel, cancelPlanned: cancelPlanned, flush: 2 * time.Second,
	}
	write := func(ctx context.Context, queue chan *corev1.Event) {
		for event := range queue {
			if ctx.Err() == nil {
				r.write(ctx, event)
			}
		}
	}
	for range eventWriters {
		r.writers.Go(func() { write(writing, r.queue) })
		r.writers.Go(func() { write(fleet.WithPriority(writing, fleet.Background), r.podQueue) })
	}
	r.writers.Go(func() { r.writePlanned(writingPlanned) })
	return r
}

// Record queues an Event, if it is one that an operator would look for on the
// pod, the Namespace, the Node or our ConfigMap, and those for the owners of disrupted workloads. It never blocks.
func (r *Recorder) Record(e fleet.Event) {
	if e.Repeat || !worthRecording(e) {
		return
	}
	e.Time = cmp.Or(e.Time, time.Now())
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.closed {
		return
	}
	switch {
	case e.Reason == fleet.ReasonEvictionPlanned:
		enqueue(r, r.plannedQueue, new(e))
	case e.Pod != nil, e.Namespace != nil:
		enqueue(r, r.podQueue, r.client.kubernetesEvent(e))
	default:
		enqueue(r, r.queue, r.client.kubernetesEvent(e))
	}
	for _, event := range r.client.ownerEvents(e) {
		enqueue(r, r.podQueue, event)
	}
}

func enqueue[E corev1.Event | fleet.Event](r *Recorder, queue chan *E, event *E) {
	select {
	case queue <- event:
		r.dropping = r.dropping && len(r.queue)+len(r.podQueue)+len(r.plannedQueue) > eventQueue/2
	default:
		if !r.dropping {
			r.client.log.Warn("Dropping Kubernetes Events: the API server is not keeping up")
		}
		r.dropping = true
	}
}

// Close returns once what is queued has been written, or after two seconds.
// It does not wait for EvictionPlanned Events, because the next leader sends those again.
func (r *Recorder) Close() {
	r.cancelPlanned()
	r.mu.Lock()
	if !r.closed {
		r.closed = true
		close(r.queue)
		close(r.podQueue)
	}
	r.mu.Unlock()
	timeout := time.AfterFunc(r.flush, r.cancel)
	defer timeout.Stop()
	r.writers.Wait()
	r.cancel()
}

func worthRecording(e fleet.Event) bool {
	switch e.Reason {
	case fleet.ReasonPlanned, fleet.ReasonSkipped, fleet.ReasonDryRun:
		return false
	case fleet.ReasonPaused, fleet.ReasonResumed:
		return true
	default:
		return e.Node != nil || e.Warning
	}
}

func (c *Client) kubernetesEvent(e fleet.Event) *corev1.Event {
	event := &corev1.Event{
		ObjectMeta:     metav1.ObjectMeta{Namespace: c.namespace, Annotations: map[string]string{}},
		InvolvedObject: corev1.ObjectReference{APIVersion: "v1", Kind: "ConfigMap", Namespace: c.namespace, Name: Name},
		Type:           corev1.EventTypeNormal,
		Reason:         string(e.Reason),
		Source:         corev1.EventSource{Component: Name},
		FirstTimestamp: metav1.NewTime(e.Time),
		LastTimestamp:  metav1.NewTime(e.Time),
		Count:          1,

		ReportingController: Name,
		ReportingInstance:   c.podName,
	}
	if e.Node != nil {
		event.Namespace = metav1.NamespaceDefault // The API server accepts no other for a Node.
		event.InvolvedObject = corev1.ObjectReference{APIVersion: "v1", Kind: "Node", Name: e.Node.Name, UID: types.UID(e.Node.UID)}
	}
	event.Name = eventName(event.InvolvedObject.Name, rand.Uint64())
	if pod := e.Pod; pod != nil {
		moveTo(event, corev1.ObjectReference{APIVersion: "v1", Kind: "Pod", Namespace: pod.Namespace, Name: pod.Name, UID: types.UID(pod.UID)})
	}
	if namespace := e.Namespace; namespace != nil {
		// A Namespace is in no namespace, but the API server accepts an Event only in that of its object.
		moveTo(event, corev1.ObjectReference{APIVersion: "v1", Kind: "Namespace", Namespace: namespace.Name, Name: namespace.Name, UID: types.UID(namespace.UID)})
	}
	if e.Warning {
		event.Type = corev1.EventTypeWarning
	}
	if e.Reason == fleet.ReasonStarted {
		event.Reason = e.Kind.Reason()
	}

	var facts []string
	fact := func(name, value string) {
		if value != "" {
			event.Annotations[fleet.Prefix+name] = value
			facts = append(facts, name+" "+value)
		}
	}
	fact("kind", string(e.Kind))
	fact("source", string(e.Source))
	if e.Node == nil {
		fact("pool", e.Pool)
	}
	event.Message = shorten(e.Message, maxEventText)
	if len(facts) > 0 {
		event.Message += " (" + strings.Join(facts, ", ") + ")"
	}
	return event
}

// moveTo puts an Event on an object in a namespace. What it was on becomes its related object.
func moveTo(event *corev1.Event, object corev1.ObjectReference) {
	event.Namespace, event.Name = object.Namespace, eventName(object.Name, rand.Uint64())
	event.Related, event.InvolvedObject = new(event.InvolvedObject), object
}

// eventName does not leave the name to generateName, which adds so few random characters that one object's Events could collide.
func eventName(object string, suffix uint64) string {
	return fmt.Sprintf("%s.%016x", strings.TrimRight(shorten(object, 200), ".-"), suffix)
}

func shorten(text string, limit int) string {
	return strings.ToValidUTF8(text[:min(len(text), limit)], "")
}

func (r *Recorder) write(ctx context.Context, event *corev1.Event) {
	r.noteResult(ctx, event, r.client.createEvent(ctx, event))
}

func (r *Recorder) noteResult(ctx context.Context, event *corev1.Event, err error) {
	if err != nil {
		logf := r.client.log.WithError(err).Debugf
		if ctx.Err() == nil && !r.warned.Swap(true) {
			logf = r.client.log.WithError(err).Warnf
		}
		logf("Event %s on %s was not recorded", event.Reason, event.InvolvedObject.Name)
	} else {
		r.warned.Store(false)
	}
}

// WriteEvent returns once the API server has stored the Event.
func (c *Client) WriteEvent(ctx context.Context, e fleet.Event) error {
	e.Time = cmp.Or(e.Time, time.Now())
	return c.createEvent(ctx, c.kubernetesEvent(e))
}

func (c *Client) createEvent(ctx context.Context, event *corev1.Event) error {
	if event.InvolvedObject.Kind == "ConfigMap" {
		// "kubectl describe" finds Events by UID.
		if cm, err := c.GetConfigMap(ctx); err == nil {
			event.InvolvedObject.UID = cm.UID
		}
	}
	return c.Do(ctx, "create event", func(ctx context.Context) error {
		_, err := c.core.Events(event.Namespace).Create(ctx, event, metav1.CreateOptions{})
		return err
	})
}
