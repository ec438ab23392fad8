package windows

import (
	"fmt"
	"strings"
	"time"
)

// The limits on one list. They bound the time and memory of every method.
const (
	maxBytes = 16 << 10
	maxRules = 500
	// maxPieces counts dates, ranges of hours, and the separate windows that a
	// cron rule opens in a day.
	maxPieces = 1500
)

func parseList(l list, text string) ([]rule, error) {
	rules, err := parseRules(l, text)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", l.setting(), err)
	}
	return rules, nil
}

func parseRules(l list, text string) ([]rule, error) {
	if len(text) > maxBytes {
		return nil, fmt.Errorf("%d bytes is over the limit of %d; join days and dates into ranges", len(text), maxBytes)
	}
	src := newSource(text).trim()
	switch word := src.folded(); {
	case word == "", l == forbidding && (word == "never" || word == "none"):
		return nil, nil
	case word == "never" || word == "none":
		return nil, src.refuse("could never open; leave it empty to allow all time, or use the pause command to stop for a while")
	}
	tokens, err := lex(src)
	if err != nil {
		return nil, err
	}
	p := parser{list: l, tokens: tokens}
	for p.at < len(tokens) {
		if err := p.line(); err != nil {
			return nil, err
		}
	}
	if l == allowing && len(p.rules) == 0 {
		// Probably a template that rendered nothing: that must not allow everything.
		return nil, src.refuse(`holds no rule; write one, such as "22:00-06:00", or leave it empty to allow all time`)
	}
	return p.rules, checkSize(p.rules)
}

func checkSize(rules []rule) error {
	if len(rules) > maxRules {
		return fmt.Errorf("%d rules is over the limit of %d; list days that share their hours in one rule", len(rules), maxRules)
	}
	pieces := 0
	for _, r := range rules {
		pieces += len(r.dates) + len(r.hours)
		if r.cron != nil {
			pieces += len(r.cron.windows)
		}
	}
	if pieces > maxPieces {
		return fmt.Errorf("%d dates, ranges and daily cron windows is over the limit of %d; write fewer, longer windows", pieces, maxPieces)
	}
	return nil
}

// parser reads this grammar, in which commas are optional:
//
//	line  = { rule } end
//	rule  = cron | days [ hours ] | hours
//	days  = { weekday [ to weekday ] | date [ to date ] | "weekends" ... }
//	hours = { clock to clock | "all day" }
type parser struct {
	list   list
	tokens []token
	at     int
	rules  []rule
}

func (p *parser) peek() token { return p.tokens[p.at] }

func (p *parser) last() token { return p.tokens[p.at-1] }

// take consumes the next token if it is of this kind.
func (p *parser) take(kind tokenKind) bool {
	if p.peek().kind != kind {
		return false
	}
	p.at++
	return true
}

// next moves past any commas, but only if one of these kinds follows them.
func (p *parser) next(kinds ...tokenKind) bool {
	at := p.at
	for p.tokens[at].kind == commaToken {
		at++
	}
	for _, kind := range kinds {
		if p.tokens[at].kind == kind {
			p.at = at
			return true
		}
	}
	return false
}

func (p *parser) nextIsDay() bool { return p.next(weekdayToken, daysToken, dateToken) }

func (p *parser) nextIsHours() bool { return p.next(clockToken, allDayToken) }

// line reads the rules up to a ";" or a new line.
func (p *parser) line() error {
	// Many people put the days last, as in "09:00-17:00 Mon-Fri". Here that
	// would open those days whole, so watch for hours, then days, then nothing.
	var hoursFirst, cronBefore *token
	for !p.next(endToken) {
		for p.take(commaToken) {
			continue
		}
		first := p.peek()
		r, err := p.rule()
		if err != nil {
			return err
		}
		r.list, r.text = p.list, strings.TrimSpace(first.through(p.last().source).typed())
		daysOnly := r.cron == nil && p.last().kind != clockToken && p.last().kind != allDayToken
		switch {
		case cronBefore != nil && cronBefore.end == p.before(first).end:
			return cronBefore.through(p.last().source).refuse(`has more after the length; separate rules with ";", such as "cron(0 2 1 * *) for 4h; Sun"`)
		case daysOnly && hoursFirst != nil && p.before(first).kind != commaToken:
			return hoursFirst.through(p.last().source).refuse(`has its days after its hours; put the days first, such as "Mon-Fri 09:00-17:00", or write ";" between two rules`)
		case daysOnly && hoursFirst != nil:
			r.doubt = `follows hours, so it is a rule of its own and holds all day; put the days first to give them those hours, or write ";" before them`
		case first.kind == clockToken:
			hoursFirst = &first
		case first.kind == cronToken:
			cronBefore = &first
		}
		p.rules = append(p.rules, r)
	}
	p.at++
	return nil
}

// before returns the token ahead of t, which must not be the first.
func (p *parser) before(t token) token {
	at := p.at
	for p.tokens[at].start >= t.start {
		at--
	}
	return p.tokens[at]
}

func (p *parser) rule() (rule, error) {
	first := p.peek()
	switch {
	case p.take(cronToken):
		return parseCron(first.source)
	case p.take(toToken):
		return rule{}, first.through(p.peek().source).trim().refuse(`has no start; write a range with two ends, such as "09:00-17:00" or "Mon-Fri"`)
	}

	var r rule
	items, err := p.days(&r)
	if err != nil {
		return r, err
	}
	if p.next(cronToken) && p.last().kind != commaToken {
		return r, first.through(p.peek().source).refuse(`puts days before cron; name them in its last field, such as "cron(0 2 * * mon-fri) for 4h", or write ";" between two rules`)
	} else if p.peek().kind == cronToken {
		p.backOverCommas()
	}
	if items == 0 {
		r.weekdays = everyDay
	}
	for p.nextIsHours() {
		h, err := p.hours(items > 0)
		if err != nil {
			return r, err
		}
		r.hours = append(r.hours, h)
	}
	switch {
	case len(r.hours) == 0:
		r.hours = []interval{{0, day}}
	case items > 1 && r.weekdays == everyDay:
		return r, first.through(p.last().source).refuse(`gives its hours to all seven days; write ";" after days that hold all day, such as "Sat, Sun; Mon-Fri 08:00-18:00", or leave the days out`)
	}
	return r, nil
}

func (p *parser) backOverCommas() {
	for p.last().kind == commaToken {
		p.at--
	}
}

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
		if items > 0 && (first.kind == dateToken) != (previous.kind == dateToken) {
			// "Fri, 2026-12-25" is more likely one day than every Friday.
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
	last, ranged := first, false
	if p.take(toToken) {
		switch last = p.peek(); {
		case last.kind == clockToken && p.tokens[p.at+1].kind == toToken:
			last = first // the dash of "Mon - 09:00-17:00" is only punctuation
		case first.kind != daysToken && p.take(first.kind):
			ranged = true
		default:
			return first.through(last.source).trim().refuse(`is not a range of days; write both ends alike, such as "Mon-Fri" or "2026-12-24..2027-01-02"`)
		}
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

func (p *parser) hours(onDays bool) (interval, error) {
	first := p.peek()
	p.at++
	if first.kind == allDayToken {
		return interval{0, day}, nil
	}
	if !p.take(toToken) {
		if next := p.peek(); next.kind == clockToken && !strings.Contains(first.folded(), ":") {
			return interval{}, first.through(next.source).refuse(`is not a range; write hours as "09:00-17:00" and cron as "cron(0 2 * * *) for 4h"`)
		}
	} else if last := p.peek(); p.take(clockToken) {
		return parseHours(first.source, last.source, onDays)
	} else if last.kind == weekdayToken || last.kind == dateToken {
		return interval{}, first.through(last.source).refuse(`runs from one day into another; write each day's part, such as "Fri 18:00-24:00; Sat, Sun; Mon 00:00-06:00"`)
	}
	return interval{}, first.refuse(`has no end; write a range, such as "09:00-17:00"`)
}
