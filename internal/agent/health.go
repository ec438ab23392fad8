package agent

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"
)

// repeatAfter is the least time between two complaints about one part.
const repeatAfter = 10 * time.Minute

const nodePart = "access to the Node"

func feedPart(name string) string { return "feed " + name }

// Health says whether a notice would get through now. The zero value is ready
// for use, by several goroutines.
type Health struct {
	mu    sync.Mutex
	parts map[string]condition
}

type condition struct {
	err        error
	complained time.Time
	announced  bool // the last that was logged of this part is a failure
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

// expect adds a part that is not well until it has answered.
func (h *Health) expect(part string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.put(part, condition{err: errors.New("no answer yet")})
}

// set records how a part is doing, and reports whether that is worth a log line.
// Neither a part that stays down nor one that flaps is news more than once in a while.
func (h *Health) set(part string, err error, now time.Time) (news bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	c := h.parts[part]
	c.err = err
	switch {
	case err == nil:
		news, c.announced = c.announced, false
	case now.Sub(c.complained) >= repeatAfter:
		news, c.announced, c.complained = true, true, now
	}
	h.put(part, c)
	return news
}

func (h *Health) put(part string, c condition) {
	if h.parts == nil {
		h.parts = map[string]condition{}
	}
	h.parts[part] = c
}
