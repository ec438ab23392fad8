package demo

import (
	"cmp"
	"context"
	"errors"
	"net"
	"slices"
	"sync/atomic"
	"time"

	"node-recycler/internal/backoff"
	"node-recycler/internal/fleet"
	"node-recycler/internal/history"
	"node-recycler/internal/input"
	"node-recycler/internal/plan"
	"node-recycler/internal/report"
)

// The simulated clock advances at each frame, by less while a node is retiring.
const (
	frameInterval = 250 * time.Millisecond
	step          = 4 * time.Second
	maxPerFrame   = 5 * time.Minute
)

// address keeps the demo on loopback, whatever a controller would listen on.
func (o *Options) address() (string, error) {
	given := o.listen
	if given == "" {
		_, port, _ := net.SplitHostPort(o.Getenv("METRICS_LISTEN_ADDRESS"))
		given = ":" + cmp.Or(port, "9001")
	}
	host, port, err := net.SplitHostPort(given)
	if host == "" || host == "localhost" {
		host = "127.0.0.1"
	}
	if err != nil || !net.ParseIP(host).IsLoopback() {
		return "", input.Errorf("--listen: %s is not a loopback address; write one such as 127.0.0.1:9001", input.Quote(given))
	}
	return net.JoinHostPort(host, port), nil
}

func (o *Options) servePage(ctx context.Context) error {
	address, err := o.address()
	if err != nil {
		return err
	}
	var d *demo // set before the server answers
	var shown atomic.Pointer[plan.Result]
	metrics := report.NewMetrics(o.Version, shown.Load)
	metrics.SetLeader(true)
	server, err := report.Listen(report.ServerOptions{Address: address, Metrics: metrics, Page: &report.PageOptions{
		Latest: shown.Load, Refresh: time.Second, Version: o.Version, Banner: "Demo: a simulated cluster on a fast clock.",
		History: func(ctx context.Context, recent []fleet.Outcome) history.History { return history.Read(ctx, d, recent) },
	}})
	if err != nil {
		return err
	}
	d, err = o.newDemo()
	if err != nil {
		return errors.Join(err, server.Close())
	}
	d.printf("\nThe status page is at http://%s/ until you press Ctrl-C.\n", server.Addr())
	served := make(chan error, 1)
	go func() { served <- server.Serve(ctx) }()
	for d.nextFrame(ctx) == nil {
		shown.Store(d.Plan())
		backoff.Sleep(ctx, frameInterval)
	}
	return <-served
}

// ReadHistory makes the demo a history.Source. It may be called while the simulation runs.
func (d *demo) ReadHistory(context.Context) ([]byte, error) {
	return *cmp.Or(d.history.Load(), new([]byte)), nil
}

// remember adds an outcome to the history, which drops what is too old.
func (d *demo) remember(o fleet.Outcome) {
	data, err := history.Read(context.Background(), d, []fleet.Outcome{o}).Encode(o.Ended)
	if err != nil {
		d.printf("The history cannot be stored: %v\n", err)
		return
	}
	d.history.Store(&data)
}

// nextFrame advances by maxPerFrame, but stops at any step in which a node is retiring.
func (d *demo) nextFrame(ctx context.Context) error {
	retiring := func(e plan.Entry) bool { return e.Node.Retiring() && e.Node.Phase() != fleet.Waiting }
	for range maxPerFrame / step {
		if err := d.RunUntil(ctx, d.Now().Add(step)); err != nil || slices.ContainsFunc(d.Plan().Entries, retiring) {
			return err
		}
	}
	return nil
}
