package queue

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"testing"
	"time"

	"node-recycler/internal/fleet"
)

func newQueue() *Queue {
	return &Queue{Now: func() time.Time { return time.Unix(0, 0) }, Stepped: func(bool) {}}
}

func TestATaskThatHangsDelaysNoOtherAndIsNotRunTwice(t *testing.T) {
	q, runs := newQueue(), 0
	hang, done := make(chan struct{}), make(chan struct{})
	q.Add(Key{Name: "a"}, func(context.Context) (time.Time, error) { runs++; <-hang; return Finished, nil })
	q.Add(Key{Name: "b"}, func(context.Context) (time.Time, error) { close(done); return Finished, nil })
	q.Run(t.Context())
	<-done
	q.Enqueue(Key{Name: "a"})
	q.Run(t.Context())
	close(hang)
	q.Wait()
	if runs != 1 || q.NextDue().IsZero() {
		t.Errorf("it ran %d times and is due at %s; want one run, and another due for the Enqueue", runs, q.NextDue())
	}
}

func TestEscalateCancelsOnlyAStepThatIsNotUrgent(t *testing.T) {
	q, key := newQueue(), Key{Name: "a"}
	contexts, release := make(chan context.Context), make(chan struct{})
	q.Add(key, func(ctx context.Context) (time.Time, error) { contexts <- ctx; <-release; return Finished, nil })
	for _, urgent := range []bool{false, true} {
		q.Run(t.Context())
		ctx := <-contexts
		q.Escalate(key)
		if got := fleet.PriorityOf(ctx) == fleet.Urgent; got != urgent || (ctx.Err() == nil) != urgent {
			t.Errorf("urgent is %t, want %t; the context's error is %v", got, urgent, ctx.Err())
		}
		release <- struct{}{}
		q.Wait()
	}
}

func TestEnqueueShortensTheBackoffToASecondAndEscalateEndsIt(t *testing.T) {
	now, key := time.Unix(0, 0), Key{Name: "a"}
	q := &Queue{Now: func() time.Time { return now }, Sequential: true, Stepped: func(bool) {}}
	q.Add(key, func(context.Context) (time.Time, error) { return Finished, errors.New("timeout") })
	for i, want := range []time.Duration{0, time.Second, time.Second, time.Second} {
		now = q.NextDue()
		q.Run(t.Context())
		q.Enqueue(key)
		if got := q.NextDue().Sub(now); got != want {
			t.Errorf("after %d failures it is due in %s, want %s", i+1, got, want)
		}
	}
	q.Escalate(key)
	if got := q.NextDue().Sub(now); got != 0 {
		t.Errorf("once it is urgent, it is due in %s", got)
	}
}

func TestBackoff(t *testing.T) {
	for err, want := range map[error][]int{
		errors.New("timeout"): {1, 2, 4, 8, 16, 30, 30, 30, 30},
		fleet.ErrDenied:       {1, 2, 4, 8, 16, 32, 64, 120, 120},
		fleet.ErrConflict:     {0, 0, 0, 1, 2, 4, 8, 16, 30},
	} {
		var got []int
		for i := range want {
			got = append(got, int(Backoff(i+1, err)/time.Second))
		}
		if !slices.Equal(got, want) {
			t.Errorf("%v: got %v seconds, want %v", err, got, want)
		}
	}
}

func TestOnlyAFewBackgroundStepsRunAtOnceAndTheyDelayNoOtherTask(t *testing.T) {
	q, started, release := newQueue(), make(chan string, 100), make(chan struct{})
	add := func(add func(Key, Step), name string) {
		add(Key{Name: name}, func(context.Context) (time.Time, error) { started <- name; <-release; return Finished, nil })
	}
	for i := range maxInBackground + 3 {
		add(q.AddInBackground, strconv.Itoa(i))
	}
	q.Run(t.Context())
	if due := q.NextDue(); !due.IsZero() {
		t.Errorf("another background step is due at %s", due)
	}
	add(q.AddInBackground, "admitted")
	add(q.Add, "admitted")
	q.Run(t.Context())
	close(release)
	q.Wait()
	if len(started) != maxInBackground+1 {
		t.Errorf("%d steps have run, want %d in the background and one other", len(started), maxInBackground)
	}
	q.Run(t.Context())
	q.Wait()
	if len(started) != maxInBackground+4 {
		t.Errorf("in the end, %d steps have run", len(started))
	}
}

func TestBackgroundTasksSlowDownTogetherOnlyWhenManyFailInARow(t *testing.T) {
	q := newQueue()
	q.Sequential = true
	for failures := 1; failures <= maxInBackground; failures++ {
		q.AddInBackground(Key{Name: strconv.Itoa(failures)}, func(context.Context) (time.Time, error) { return Finished, errors.New("timeout") })
		if wait := q.NextDue().Sub(q.Now()); wait != 0 {
			t.Fatalf("after %d failures, the next is due in %s", failures-1, wait)
		}
		q.Run(t.Context())
	}
	q.AddInBackground(Key{Name: "next"}, func(context.Context) (time.Time, error) { return Finished, nil })
	if wait := q.NextDue().Sub(q.Now()); wait != minRetry {
		t.Errorf("the next is due in %s", wait)
	}
}
