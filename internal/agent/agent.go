// Package agent copies the notices of a machine's metadata server to that machine's own Node. It
// must not know a cloud SDK or a Kubernetes client, and it leaves every decision to the
// controller.
package agent

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/sirupsen/logrus"

	"node-recycler/internal/backoff"
	"node-recycler/internal/fleet"
)

// recheckEvery is how often the Node is read while it has a notice, in case the Node has been
// created again or has only now reported its boot id.
const recheckEvery = time.Minute

// A preemption also shuts the node down, so the signal to stop can come just before its notice.
const (
	// lastLook is how long the feeds are still watched after that signal.
	lastLook = time.Second
	// lastWrite is how long an urgent notice is then tried. The kubelet gives a pod 15 s.
	lastWrite = 10 * time.Second
)

// retry allows several attempts within the 30 s warning of a preemption.
var retry = backoff.Backoff{First: 250 * time.Millisecond, Max: 5 * time.Second}

// Store reaches the agent's Node.
type Store interface {
	GetNode(ctx context.Context, name string) (*fleet.Node, error)
	// UpdateNotices calls change with the Node as it is now, perhaps more than
	// once, and writes only if the notices come back different.
	UpdateNotices(ctx context.Context, node, annotation string, change func(n *fleet.Node, old []fleet.Notice) []fleet.Notice) error
}

// Options configure Run.
type Options struct {
	Node string
	// Feeds returns the feeds of a cloud, named as by fleet.Node.Cloud. It is called only for the
	// Node's own cloud.
	Feeds func(cloud string) []fleet.Feed
	Store Store
	Log   logrus.FieldLogger
	// DryRun logs notices without storing them.
	DryRun bool
	// Health is kept up to date.
	Health *Health
}

type agent struct {
	Options
	changed chan struct{}

	mu      sync.Mutex
	reports []feedReport // one for each feed
	// cancelWrite cancels the write that is in progress, if there is one.
	cancelWrite context.CancelFunc
	// unwritten is closed once the last urgent notice is on the Node.
	unwritten chan struct{}

	// The Node and its notices as they were last read or written.
	node   *fleet.Node
	stored []fleet.Notice
}

// Run copies notices to the Node until shortly after ctx ends, and then returns nil. It fails only at the
// start, and only for errors that a retry cannot fix.
func Run(ctx context.Context, opts Options) error {
	opts.Log = opts.Log.WithField("node", opts.Node)
	a := &agent{Options: opts, changed: make(chan struct{}, 1), cancelWrite: func() {}}
	if err := a.waitForProviderID(ctx); err != nil || ctx.Err() != nil {
		return err
	}
	feeds := a.Feeds(a.node.Cloud())
	if len(feeds) == 0 {
		return fmt.Errorf("node %s has providerID %q, of a cloud whose notices cannot be read: keep the agent off it with a node selector",
			a.Node, a.node.ProviderID)
	}

	for _, feed := range feeds {
		a.reports = append(a.reports, feedReport{feed: feed.Name})
		a.Health.expect(feedPart(feed.Name))
	}
	a.recordHealth(nodePart, nil)
	a.Log.WithField("cloud", a.node.Cloud()).Info("Watching the metadata server for notices")

	stopping := ctx
	ctx, stop := context.WithCancel(context.WithoutCancel(ctx))
	var watchers sync.WaitGroup
	defer watchers.Wait()
	watchers.Go(func() {
		defer stop()
		<-stopping.Done()
		a.awaitLastWrite()
	})
	for k, feed := range feeds {
		watchers.Go(func() {
			feed.Watch(ctx, func(notices []fleet.Notice, err error) { a.receive(k, feed.Name, notices, err) })
		})
	}
	a.reconcile(ctx)
	return nil
}

// awaitLastWrite delays the end of the agent until no urgent notice is left to be written.
func (a *agent) awaitLastWrite() {
	time.Sleep(lastLook)
	a.mu.Lock()
	unwritten := a.unwritten
	a.mu.Unlock()
	if unwritten == nil {
		return
	}
	select {
	case <-unwritten:
	case <-time.After(lastWrite):
		a.Log.Error("Stopping, although an urgent notice could not be written to the Node")
	}
}

// waitForProviderID waits until the Node says which cloud it is in.
func (a *agent) waitForProviderID(ctx context.Context) error {
	for failures := 1; ; failures++ {
		n, err := a.Store.GetNode(ctx, a.Node)
		switch {
		case ctx.Err() != nil:
			return nil
		case errors.Is(err, fleet.ErrGone):
			return fmt.Errorf("there is no node %q: set NODE_NAME to the pod's spec.nodeName: %w", a.Node, err)
		case errors.Is(err, fleet.ErrDenied):
			return fmt.Errorf("the agent needs get and patch on nodes: %w", err)
		case err == nil && n.ProviderID != "":
			a.node = n
			return nil
		case err == nil:
			err = errors.New("it has no providerID yet, so its cloud is not known")
		}
		a.recordHealth(nodePart, err)
		if !retry.Wait(ctx, failures) {
			return nil
		}
	}
}

// receive records a feed's report. It never waits for the API server.
func (a *agent) receive(k int, feed string, notices []fleet.Notice, err error) {
	defer a.recordHealth(feedPart(feed), err)
	if err != nil {
		return
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	if last := &a.reports[k]; !last.received || !slices.Equal(last.notices, notices) {
		if slices.ContainsFunc(notices, urgent) && !slices.ContainsFunc(last.notices, urgent) {
			a.cancelWrite() // it may be slow, and the next write includes its changes
			a.unwritten = make(chan struct{})
		}
		last.received, last.notices = true, slices.Clone(notices)
		select {
		case a.changed <- struct{}{}:
		default:
		}
	}
}

// reconcile writes the Node whenever it differs from what the feeds say.
func (a *agent) reconcile(ctx context.Context) {
	failures := 0             // a write that failed may have been applied, so it must be repeated
	recheck := true           // an earlier agent may have stored notices
	var written chan struct{} // the last one that was closed
	for {
		writeCtx, cancel := context.WithCancel(ctx)
		a.mu.Lock()
		reports, unwritten := slices.Clone(a.reports), a.unwritten
		a.cancelWrite = cancel
		a.mu.Unlock()
		want := func(n *fleet.Node, old []fleet.Notice) []fleet.Notice {
			return desiredNotices(n, old, reports, time.Now().UTC())
		}

		before := a.stored
		if after := want(a.node, before); recheck || failures > 0 || !slices.Equal(after, before) {
			if slices.ContainsFunc(after, urgent) {
				writeCtx = fleet.WithPriority(writeCtx, fleet.Urgent)
			}
			err := a.write(writeCtx, want)
			if writeCtx.Err() == nil {
				a.recordHealth(nodePart, err)
			}
			failures++
			if err == nil {
				failures = 0
				a.logChanges(before)
			}
		}
		cancel()
		if ctx.Err() != nil {
			return
		}
		if failures == 0 && unwritten != written {
			close(unwritten)
			written = unwritten
		}

		var timer <-chan time.Time
		if failures > 0 {
			timer = time.After(retry.Delay(failures))
		} else if len(a.stored) > 0 {
			timer = time.After(recheckEvery)
		}
		select {
		case <-ctx.Done():
			return
		case <-a.changed:
			recheck = false
		case <-timer:
			recheck = true
		}
	}
}

// write changes the stored notices, and remembers the Node and its notices after the write.
func (a *agent) write(ctx context.Context, want func(*fleet.Node, []fleet.Notice) []fleet.Notice) error {
	if a.DryRun {
		a.stored = want(a.node, a.stored)
		return nil
	}
	node, stored := a.node, a.stored
	err := a.Store.UpdateNotices(ctx, a.Node, fleet.AgentNotices, func(n *fleet.Node, old []fleet.Notice) []fleet.Notice {
		node, stored = n, want(n, old)
		return stored
	})
	if err == nil {
		a.node, a.stored = node, stored
	}
	return err
}

func (a *agent) logChanges(before []fleet.Notice) {
	logNotice := func(notice fleet.Notice, message string) {
		fields := logrus.Fields{"kind": notice.Kind, "source": notice.Source, "notice": notice.ID}
		if !notice.Deadline.IsZero() {
			fields["deadline"] = notice.Deadline.Format(time.RFC3339)
		}
		if a.DryRun {
			message += " (dry run: the Node is not changed)"
		}
		a.Log.WithFields(fields).Info(message)
	}
	for _, notice := range a.stored {
		if !slices.Contains(before, notice) {
			logNotice(notice, "Notice reported")
		}
	}
	for _, notice := range before {
		if _, found := find(a.stored, notice.ID); !found {
			logNotice(notice, "Notice ended")
		}
	}
}

// recordHealth records whether a part is failing, and logs changes.
func (a *agent) recordHealth(part string, err error) {
	switch shouldLog := a.Health.set(part, err, time.Now()); {
	case shouldLog && err != nil:
		a.Log.WithError(err).Errorf("Notices may be missed: %s is failing", part)
	case shouldLog:
		a.Log.Infof("No longer failing: %s", part)
	}
}
