package windows

import (
	"cmp"
	"slices"
	"time"
)

const (
	minute = 60
	hour   = 60 * minute
	day    = 24 * hour
)

// interval is [start, end) in seconds. They are Unix seconds for an instant,
// and for a wall-clock time the Unix seconds at which a clock in UTC would show
// it. Wall-clock arithmetic is then plain addition: every day has 24 hours.
type interval struct{ start, end int64 }

func (iv interval) length() int64 { return iv.end - iv.start }

func (iv interval) shift(by int64) interval { return interval{iv.start + by, iv.end + by} }

func (iv interval) clip(to interval) interval {
	return interval{max(iv.start, to.start), min(iv.end, to.end)}
}

func utc(seconds int64) time.Time { return time.Unix(seconds, 0).UTC() }

// midnight returns the start of a wall-clock time's day, before 1970 too.
func midnight(wall int64) int64 { return wall - (wall%day+day)%day }

// add appends iv unless it is empty, or joins it to the last interval if it
// continues that one.
func add(list []interval, iv interval) []interval {
	if iv.length() <= 0 {
		return list
	}
	if n := len(list) - 1; n >= 0 && list[n].start <= iv.start && iv.start <= list[n].end {
		list[n].end = max(list[n].end, iv.end)
		return list
	}
	return append(list, iv)
}

// merge sorts list and joins what touches or overlaps, in place.
func merge(list []interval) []interval {
	slices.SortFunc(list, func(a, b interval) int { return cmp.Compare(a.start, b.start) })
	merged := list[:0]
	for _, iv := range list {
		merged = add(merged, iv)
	}
	return merged
}

// subtract returns the parts of list that are not in removed. Both must be merged.
func subtract(list, removed []interval) []interval {
	var rest []interval
	for _, iv := range list {
		for len(removed) > 0 && removed[0].start < iv.end {
			rest = add(rest, interval{iv.start, removed[0].start})
			iv.start = max(iv.start, removed[0].end)
			if removed[0].end > iv.end {
				break // it also overlaps the next interval
			}
			removed = removed[1:]
		}
		rest = add(rest, iv)
	}
	return rest
}
