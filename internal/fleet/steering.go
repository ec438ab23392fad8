package fleet

import (
	"slices"
	"time"
)

// Steering is what operators have paused and resumed.
type Steering struct {
	// ID is the stored text, so that any edit is a new Steering. "" is none.
	ID     string `json:"-"`
	Paused bool   `json:"paused"`
	// Soft means that the pause gives way at each node's last safe start, and cancels no drain.
	Soft   bool      `json:"soft,omitempty"`
	At     time.Time `json:"at,omitzero"`
	Until  time.Time `json:"until,omitzero"`
	Reason string    `json:"reason,omitempty"`
	By     string    `json:"by,omitempty"` // the user who asked
	// Pool is set in the pause of one pool. The fields above are otherwise about all pools.
	Pool string `json:"pool,omitempty"`

	// Pools are the pauses of single pools.
	Pools []Steering `json:"pools,omitempty"`
	// LastPool is the pool that the last command named, if it named one.
	LastPool string `json:"lastPool,omitempty"`
	// LastPoolAt makes the text of each such command differ, so that the controller sees it.
	LastPoolAt time.Time `json:"lastPoolAt,omitzero"`
}

// PausedAt reports whether this pause is in force. It does not look at Pools.
func (s Steering) PausedAt(now time.Time) bool {
	return s.Paused && (s.Until.IsZero() || now.Before(s.Until))
}

// For returns the hard pause that holds a pool for longest: its own, or that of all pools. If
// there is none, PausedAt of the result is false.
func (s Steering) For(pool string, now time.Time) Steering { return s.longest(pool, false, now) }

// SoftFor is For for the soft pauses. A pool can have both.
func (s Steering) SoftFor(pool string, now time.Time) Steering { return s.longest(pool, true, now) }

func (s Steering) longest(pool string, soft bool, now time.Time) (longest Steering) {
	if s.Soft == soft && s.PausedAt(now) {
		longest = s
	}
	for _, own := range s.Pools {
		if own.Pool == pool && own.Soft == soft && own.PausedAt(now) && (!longest.Paused || CompareTimes(own.Until, longest.Until) > 0) {
			longest = own
		}
	}
	return longest
}

// InForce returns the pauses that are in force, that of all pools first.
func (s Steering) InForce(now time.Time) []Steering {
	return slices.DeleteFunc(append([]Steering{s}, s.Pools...), func(pause Steering) bool { return !pause.PausedAt(now) })
}

// Own returns the pause that is in force for exactly this pool, or for all pools if pool is empty.
// If there is none, the result is not Paused.
func (s Steering) Own(pool string, now time.Time) Steering {
	for _, pause := range s.InForce(now) {
		if pause.Pool == pool {
			return pause
		}
	}
	return Steering{}
}

// With returns the steering after a pause or a resume, of command.Pool or else of all pools.
// It replaces the pause that Own returns, whether that is soft or hard. All other pauses stay.
func (s Steering) With(command Steering) Steering {
	pools := slices.DeleteFunc(slices.Clone(s.Pools), func(own Steering) bool { return own.Pool == command.Pool || !own.PausedAt(command.At) })
	switch {
	case command.Pool == "":
		s = command
	case command.Paused:
		pools = append(pools, command)
	}
	s.Pools, s.LastPool = pools, command.Pool
	if command.Pool != "" {
		s.LastPoolAt = command.At
	}
	return s
}

// Resumed reports whether the last command was a resume that covers a pool.
func (s Steering) Resumed(pool string) bool {
	if s.LastPool == "" {
		return !s.Paused
	}
	return pool == s.LastPool && !slices.ContainsFunc(s.Pools, func(own Steering) bool { return own.Pool == pool })
}

// ResumeCommand is the command that ends this pause.
func (s Steering) ResumeCommand() string {
	if s.Pool != "" {
		return "node-recycler resume --pool " + s.Pool
	}
	return "node-recycler resume"
}

// Details says why the pause was asked for and by whom, to follow a sentence about it. It may be empty.
func (s Steering) Details() (text string) {
	if s.Reason != "" {
		text = " (" + s.Reason + ")"
	}
	if s.By != "" {
		text += ", asked for by " + s.By
	}
	return text
}
