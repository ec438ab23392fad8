package fleet

import "context"

// Feed is a source of notices about the machine that an agent runs on.
type Feed struct {
	// Name is unique among feeds. The ID of each of its notices is Name, or
	// begins with Name and a slash.
	Name string
	// Watch runs until ctx ends, and retries by itself. It reports either all current
	// notices, which ends any others of this feed, or an error, which changes nothing.
	Watch func(ctx context.Context, report func([]Notice, error))
}
