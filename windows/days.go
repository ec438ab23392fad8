package windows

import (
	"strings"
	"time"
)

// days reads a list of days into r and returns how many items it had.
func (p *parser) days(r *rule) (items int, err error) {
	var previous token
	for ; p.nextIsDay(); items++ {
		first := p.peek()
		comma := items > 0 && p.last().kind == commaToken
		before := r.weekdays
		if err := p.dayRange(r); err != nil {
			return 0, err
		}
		if items > 0 && (first.isEveryDay() || previous.isEveryDay()) {
			return 0, previous.through(p.last().source).refuse(`names some days and also every day; write one or the other, such as "Sat, Sun all day"`)
		}
		if items > 0 && (first.kind == dateToken) != (previous.kind == dateToken) {
			// "Fri, 2026-12-25" probably means one day, and not every Friday as well.
			labelled := first.kind == dateToken && before == 1<<utc(r.dates[len(r.dates)-1].start).Weekday()
			if !comma || labelled {
				return 0, previous.through(p.last().source).refuse(`could mean both or only where they meet; write the dates alone, or ";" between weekdays and dates`)
			}
		}
		previous = first
	}
	return items, nil
}

func (p *parser) dayRange(r *rule) error {
	first := p.peek()
	p.at++
	last, ranged := first, !p.dashBeforeHours() && p.take(toToken)
	if ranged {
		last = p.peek()
		if first.kind == daysToken || !p.take(first.kind) {
			return first.through(last.source).trim().refuse(`is not a range of days; write both ends alike, such as "Mon-Fri" or "2026-12-24..2027-01-02"`)
		}
	}
	if p.dashBeforeHours() {
		p.at++
	}
	whole := first.through(last.source)

	switch first.kind {
	case weekdayToken:
		from, _ := weekdayNamed(first.word())
		to, _ := weekdayNamed(last.word())
		if ranged && from == to {
			return whole.refuse(`could mean one day or the whole week; write %q or "Mon-Sun"`, from.String()[:3])
		}
		for d := from; d != to; d = (d + 1) % 7 {
			r.weekdays |= 1 << d
		}
		r.weekdays |= 1 << to
	case dateToken:
		from, err := parseDate(first)
		if err != nil {
			return err
		}
		to, err := parseDate(last)
		if err != nil {
			return err
		}
		if to < from {
			return whole.refuse("ends before it starts; write the earlier date first, and check the years")
		}
		r.dates = append(r.dates, interval{from, to + day})
	default:
		r.weekdays |= daysNamed(first.word())
	}
	return nil
}

// dashBeforeHours recognises the first dash of "Mon - 09:00-17:00", which is only punctuation.
func (p *parser) dashBeforeHours() bool {
	rest := p.tokens[p.at:]
	return len(rest) > 2 && rest[0].folded() == "-" && rest[1].kind == clockToken && rest[2].kind == toToken
}

func (t token) isDay() bool {
	return t.kind == weekdayToken || t.kind == daysToken || t.kind == dateToken
}

func (t token) isEveryDay() bool { return t.kind == daysToken && daysNamed(t.word()) == everyDay }

func daysNamed(word string) weekdays {
	switch strings.TrimSuffix(word, "s") {
	case "weekday":
		return everyDay &^ weekend
	case "weekend":
		return weekend
	}
	return everyDay
}

func parseDate(t token) (int64, error) {
	date, err := time.Parse("2006-1-2", strings.NewReplacer("/", "-", ".", "-").Replace(t.word()))
	if err != nil || date.Year() < 1970 {
		return 0, t.refuse(`is not a date on the calendar; write year-month-day from 1970 on, such as "2026-12-24"`)
	}
	return date.Unix(), nil
}
