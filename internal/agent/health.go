package agent

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"
)

// logInterval is the shortest time between two error logs about one part.
const logInterval = 10 * time.Minute

const nodePart = "access to the Node"

func feedPart(name string) string { return "feed " + name }

// Health reports whether a notice could be stored now. Its zero value is safe for concurrent use.
type Health struct {
	mu    sync.Mutex
	parts map[string]condition
}

type condition struct {
	err           error
	lastLogged    time.Time
	failureLogged bool // the last log line about this part was a failure
}

// Err is nil while every feed answers and the Node can be written.
func (h *Health) Err() error {
	h.mu.Lock()
	defer h.mu.Unlock()
	if len(h.parts) == 0 {
		return errors.New("the Node has not been read yet")
	}
	var errs []error
	for _, part := range slices.Sorted(maps.Keys(h.parts)) {
		if err := h.parts[part].err; err != nil {
			errs = append(errs, fmt.Errorf("%s: %w", part, err))
		}
	}
	return errors.Join(errs...)
}

// expect adds a part that counts as failing until its first report.
func (h *Health) expect(part string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.put(part, condition{err: errors.New("no answer yet")})
}

// set records a part's state, and reports whether to log it. A failure is logged at most once in
// logInterval, even if the part keeps failing and recovering.
func (h *Health) set(part string, err error, now time.Time) (shouldLog bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	c := h.parts[part]
	c.err = err
	switch {
	case err == nil:
		shouldLog, c.failureLogged = c.failureLogged, false
	case now.Sub(c.lastLogged) >= logInterval:
		shouldLog, c.failureLogged, c.lastLogged = true, true, now
	}
	h.put(part, c)
	return shouldLog
}

func (h *Health) put(part string, c condition) {
	if h.parts == nil {
		h.parts = map[string]condition{}
	}
	h.parts[part] = c
}
