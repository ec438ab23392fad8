package fleet

import "context"

// Priority decides which requests to the API server go first.
type Priority int

// The priorities. A context that has none is Normal.
const (
	Background Priority = iota - 1 // bulk writes, and reads that cost the API server a lot
	Normal
	Urgent // work on a node that the cloud is about to take
)

type priorityKey struct{}

// WithPriority returns a context whose requests have this priority.
func WithPriority(ctx context.Context, p Priority) context.Context {
	return context.WithValue(ctx, priorityKey{}, p)
}

// PriorityOf returns the priority of the requests that are made with ctx.
func PriorityOf(ctx context.Context) Priority {
	p, _ := ctx.Value(priorityKey{}).(Priority)
	return p
}
