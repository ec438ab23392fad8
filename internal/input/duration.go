package input

import (
	"cmp"
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"
	"unicode"
)

// Day is 24 hours of elapsed time.
const Day = 24 * time.Hour

// maxDuration keeps sums of durations from overflowing.
const maxDuration = 100 * 365 * Day

var units = map[string]time.Duration{
	"ms": time.Millisecond,
	"s":  time.Second, "sec": time.Second, "secs": time.Second, "second": time.Second, "seconds": time.Second,
	"m": time.Minute, "min": time.Minute, "mins": time.Minute, "minute": time.Minute, "minutes": time.Minute,
	"h": time.Hour, "hr": time.Hour, "hrs": time.Hour, "hour": time.Hour, "hours": time.Hour,
	"d": Day, "day": Day, "days": Day, "w": 7 * Day, "week": 7 * Day, "weeks": 7 * Day,
}

// Duration reads bare seconds, or numbers with units from "ms" to "w":
// "300", "5m", "1d12h", "1.5 hours". It is never negative.
func Duration(text string) (time.Duration, error) {
	text = Trim(text)
	refuse := func(why string) (time.Duration, error) {
		return 0, fmt.Errorf(`%s %s; write seconds ("300") or give units ("90s", "5m", "1d12h")`, Quote(text), why)
	}
	rest := strings.TrimPrefix(text, "+")
	switch {
	case rest == "":
		return refuse("is not a duration")
	case rest[0] == '-':
		return refuse("is negative")
	case strings.Trim(rest, "0123456789.") == "":
		rest += "s"
	}
	var total float64
	for rest != "" {
		var digits, word string
		digits, rest = cutWhile(rest, func(r rune) bool { return r == '.' || '0' <= r && r <= '9' })
		word, rest = cutWhile(rest, unicode.IsLetter)
		number, err := strconv.ParseFloat(digits, 64)
		unit := units[strings.ToLower(word)]
		switch {
		case err != nil || unit == 0:
			return refuse("is not a duration")
		case word == "M" && !strings.ContainsAny(text, "hHsS"):
			return refuse("could be minutes or months")
		}
		total += number * float64(unit)
	}
	if total > float64(maxDuration) {
		return refuse("is more than a hundred years")
	}
	return time.Duration(math.Round(total/float64(time.Millisecond))) * time.Millisecond, nil
}

// cutWhile cuts off the leading runes for which in is true, and the white space after them.
func cutWhile(text string, in func(rune) bool) (head, rest string) {
	rest = strings.TrimLeftFunc(text, in)
	return text[:len(text)-len(rest)], strings.TrimLeftFunc(rest, isBlank)
}

// FormatDuration writes d as a person would, and as Duration reads it: "1d12h".
func FormatDuration(d time.Duration) string {
	var text string
	for _, name := range []string{"d", "h", "m", "s", "ms"} {
		if unit := units[name]; d >= unit {
			text += strconv.FormatInt(int64(d/unit), 10) + name
			d %= unit
		}
	}
	return cmp.Or(text, "0s")
}

// ShortDuration writes a duration in its two largest units.
func ShortDuration(d time.Duration) string {
	switch {
	case d >= 2*Day:
		d = d.Truncate(time.Hour)
	case d >= time.Hour:
		d = d.Truncate(time.Minute)
	}
	return FormatDuration(d.Truncate(time.Second))
}
