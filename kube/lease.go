package kube

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"strings"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/leaderelection"
	"k8s.io/client-go/tools/leaderelection/resourcelock"

	"node-recycler/internal/fleet"
)

// ErrLeaseLost means that the lease could not be renewed, or that another has it.
var ErrLeaseLost = errors.New("lost the lease")

// A leader that cannot renew stops after retry+renew, before duration is up.
// release keeps an unreachable API server from delaying shutdown.
type leaseTiming struct{ duration, renew, retry, release time.Duration }

var defaultLeaseTiming = leaseTiming{duration: 15 * time.Second, renew: 10 * time.Second, retry: 2 * time.Second, release: 2 * time.Second}

// Lead waits for the lease, writing nothing, and then calls lead, whose context
// ends when ctx does or the lease is lost. The lease is kept until lead returns,
// and then released. Lead returns ErrLeaseLost if it was lost, and may then be
// called again to stand by.
func (c *Client) Lead(ctx context.Context, lead func(context.Context)) error {
	leading, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	lock := c.newLock(func() { stop(ErrLeaseLost) })

	won := make(chan struct{})
	elector, err := leaderelection.NewLeaderElector(leaderelection.LeaderElectionConfig{
		Lock: lock, LeaseDuration: c.lease.duration, RenewDeadline: c.lease.renew, RetryPeriod: c.lease.retry,
		Callbacks: leaderelection.LeaderCallbacks{
			OnStartedLeading: func(context.Context) { close(won) },
			OnStoppedLeading: lock.lost,
		},
		// ReleaseOnCancel is not used, because it releases the lease before lead has returned.
	})
	if err != nil {
		return fmt.Errorf("set up leader election: %w", err)
	}

	detached := context.WithoutCancel(ctx)
	electing, stopElecting := context.WithCancel(detached)
	defer stopElecting()
	var election sync.WaitGroup
	election.Go(func() { elector.Run(electing) })

	select {
	case <-won:
		lead(leading)
	case <-leading.Done():
	}
	lost := errors.Is(context.Cause(leading), ErrLeaseLost)
	stopElecting()
	election.Wait()
	if lock.held {
		lock.release(detached)
	}
	if lost {
		return ErrLeaseLost
	}
	return nil
}

// leaseLock is client-go's lock, with requests that are bounded and observed.
// One goroutine uses it at a time.
type leaseLock struct {
	*resourcelock.LeaseLock
	client *Client
	lost   func()

	held    bool
	failing bool
}

func (c *Client) newLock(lost func()) *leaseLock {
	host, _ := os.Hostname()
	return &leaseLock{client: c, lost: lost, LeaseLock: &resourcelock.LeaseLock{
		LeaseMeta:  metav1.ObjectMeta{Namespace: c.namespace, Name: Name},
		Client:     c.api.CoordinationV1(),
		LockConfig: resourcelock.ResourceLockConfig{Identity: cmp.Or(c.podName, host) + "_" + strings.ToLower(rand.Text()[:8])},
	}}
}

// Get also stops us leading as soon as it sees another holder. The elector alone
// would keep trying to renew until its deadline.
func (l *leaseLock) Get(ctx context.Context) (record *resourcelock.LeaderElectionRecord, raw []byte, err error) {
	err = l.request(ctx, "get", func(ctx context.Context) error {
		record, raw, err = l.LeaseLock.Get(ctx)
		return err
	})
	if err == nil && record.HolderIdentity != l.Identity() {
		l.failing = l.failing && record.HolderIdentity == ""
		if l.held {
			l.held = false
			l.lost()
		}
	}
	return record, raw, err
}

func (l *leaseLock) Create(ctx context.Context, record resourcelock.LeaderElectionRecord) error {
	return l.write(ctx, "create", func(ctx context.Context) error { return l.client.needsNamespace(l.LeaseLock.Create(ctx, record)) })
}

func (l *leaseLock) Update(ctx context.Context, record resourcelock.LeaderElectionRecord) error {
	return l.write(ctx, "update", func(ctx context.Context) error { return l.LeaseLock.Update(ctx, record) })
}

func (l *leaseLock) write(ctx context.Context, verb string, send func(context.Context) error) error {
	err := l.request(ctx, verb, send)
	if err == nil {
		l.held, l.failing = true, false
	}
	return err
}

// request warns of the first failure in a row, because the elector does not report failures.
func (l *leaseLock) request(ctx context.Context, verb string, send func(context.Context) error) error {
	defer l.client.limiter.timeLease()()
	err := l.client.doNow(ctx, verb+" lease "+l.Describe(), send)
	routine := fleet.IgnoreGone(err) == nil || errors.Is(err, fleet.ErrConflict) || errors.Is(ctx.Err(), context.Canceled)
	if !routine && !l.failing {
		l.failing = true
		l.client.log.WithError(err).Warn("Cannot use the lease; trying again")
	}
	return err
}

// release lets a standby take over without waiting for the lease to expire.
func (l *leaseLock) release(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, l.client.lease.release)
	defer cancel()
	l.failing = true // This suppresses the warning that says "trying again".
	err := OnConflict(ctx, func() error {
		record, _, err := l.Get(ctx)
		if err != nil || !l.held {
			return err
		}
		record.HolderIdentity, record.LeaseDurationSeconds = "", 1
		return l.Update(ctx, *record)
	})
	if fleet.IgnoreGone(err) != nil {
		l.client.log.WithError(err).Warn("The lease was not released; it will expire by itself")
	}
}

// Leader returns who holds the lease, if anyone has renewed it recently.
func (c *Client) Leader(ctx context.Context) (string, error) {
	lease, err := get(ctx, c, "get lease "+c.ledgerKey(), c.api.CoordinationV1().Leases(c.namespace).Get, Name)
	if err != nil {
		return "", err
	}
	record := resourcelock.LeaseSpecToLeaderElectionRecord(&lease.Spec)
	// Twice the duration allows for an inaccurate clock on the caller's machine.
	if time.Since(record.RenewTime.Time) > 2*seconds(int64(record.LeaseDurationSeconds)) {
		return "", nil
	}
	return record.HolderIdentity, nil
}
