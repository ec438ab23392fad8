package windows

import (
	"fmt"
	"strconv"
	"strings"
)

// notation is how a time is written, which decides whether it could mean either am or pm.
type notation int

const (
	hourOnly       notation = iota // "9": perhaps not a time at all
	ambiguous                      // "9:00", "11:30": 24-hour, unless the other end of the range suggests otherwise
	twelveHour                     // "9am"
	twentyFourHour                 // "09:00", "17:00", "noon"
)

type clock struct {
	seconds  int64 // since midnight, up to 24:00
	notation notation
}

// hours reads one range of hours. onDays says that its rule names days.
func (p *parser) hours(onDays bool) (interval, error) {
	first := p.peek()
	p.at++
	if first.kind == allDayToken {
		return interval{0, day}, nil
	}
	ranged := p.take(toToken)
	switch last := p.peek(); {
	case ranged && p.take(clockToken):
		return parseHours(first.source, last.source, onDays)
	case ranged && last.isDay():
		return interval{}, first.through(last.source).refuse(`runs from one day into another; write each day's part, such as "Fri 18:00-24:00; Sat, Sun; Mon 00:00-06:00"`)
	}
	return interval{}, first.refuse(`has no end; write a range, such as "09:00-17:00"`)
}

func parseHours(first, last source, onDays bool) (interval, error) {
	from, err := parseClock(first)
	if err != nil {
		return interval{}, err
	}
	to, err := parseClock(last)
	if err != nil {
		return interval{}, err
	}
	whole := first.through(last)
	start, end := from.seconds%day, to.seconds
	// What the range means if the writer had a 12-hour clock in mind.
	afternoon := interval{start, end + 12*hour}
	mayBeAfternoon := to.notation <= ambiguous && end < start && start < 13*hour && afternoon.length() > 0

	switch {
	case from.notation == twelveHour && to.notation <= ambiguous, to.notation == twelveHour && from.notation <= ambiguous:
		return interval{}, whole.refuse(`has am or pm at one end only; write both, such as "9am-5pm", or "09:00-17:00"`)
	case mayBeAfternoon && (to.notation == hourOnly || end < 10*hour) && end >= hour:
		return interval{}, whole.refuse("could end in the afternoon or the next morning; write %q or %q", hoursText(afternoon), hoursText(interval{start, end}))
	case from.notation == hourOnly || to.notation == hourOnly:
		return interval{}, whole.refuse("could be hours or dates; write hours with their minutes, such as %q", hoursText(interval{start, end}))
	case looksLikeYear(first) && looksLikeYear(last):
		return interval{}, whole.refuse(`could be hours or years; write %q, or dates such as "2026-01-01..2027-12-31"`, hoursText(interval{start, end}))
	case from.seconds == day && (onDays || end == day || end == 0):
		return interval{}, whole.refuse(`starts when its day is over; start at "00:00" on the day you mean`)
	case start == end:
		return interval{}, whole.refuse(`could mean no time or a whole day; write "00:00-24:00" for all day, or a different end`)
	case end < start:
		end += day
	}
	return interval{start, end}, nil
}

func looksLikeYear(src source) bool {
	year, err := strconv.Atoi(src.folded())
	return err == nil && year/100 == 20
}

func parseClock(src source) (clock, error) {
	text := strings.NewReplacer(" ", "", "a.m.", "am", "a.m", "am", "p.m.", "pm", "p.m", "pm", ".", ":").Replace(src.folded())
	switch strings.TrimPrefix(text, "12") {
	case "noon", "midday":
		return clock{12 * hour, twentyFourHour}, nil
	case "midnight":
		return clock{0, twentyFourHour}, nil
	}
	text, am := strings.CutSuffix(text, "am")
	text, pm := strings.CutSuffix(text, "pm")
	text, hourMark := strings.CutSuffix(text, "h") // "9h", and "9h30" below
	fields := strings.Split(strings.Replace(text, "h", ":", 1), ":")
	if len(fields) == 1 && len(text) == 4 {
		fields, hourMark = []string{text[:2], text[2:]}, true // "0900"
	}

	seconds, ok := clockSeconds(fields)
	h := seconds / hour
	if am || pm {
		if !ok || h < 1 || h > 12 {
			return clock{}, src.refuse(`is not a time of day; am and pm go with 1 to 12, such as "12am" (midnight) or "5:30pm"`)
		}
		seconds %= 12 * hour
		if pm {
			seconds += 12 * hour
		}
		return clock{seconds, twelveHour}, nil
	}
	switch {
	case !ok || seconds > day:
		return clock{}, src.refuse(`is not a time of day; write "00:00" to "24:00", and pass midnight as in "22:00-02:00"`)
	case len(fields) == 1 && !hourMark:
		return clock{seconds, hourOnly}, nil
	case h > 12 || fields[0][0] == '0':
		return clock{seconds, twentyFourHour}, nil
	}
	return clock{seconds, ambiguous}, nil
}

// clockSeconds adds up hours and, if they are there, minutes and seconds.
func clockSeconds(fields []string) (seconds int64, ok bool) {
	unit := int64(hour)
	for i, field := range fields {
		n, err := strconv.ParseInt(field, 10, 64)
		if err != nil || i > 2 || len(field) > 2 || i > 0 && (len(field) < 2 || n > 59) {
			return 0, false
		}
		seconds += n * unit
		unit /= 60
	}
	return seconds, true
}

func clockText(seconds int64) string {
	if seconds > day {
		seconds -= day
	}
	text := fmt.Sprintf("%02d:%02d", seconds/hour, seconds%hour/minute)
	if seconds%minute != 0 {
		text += fmt.Sprintf(":%02d", seconds%minute)
	}
	return text
}

func hoursText(h interval) string { return clockText(h.start) + "-" + clockText(h.end) }
