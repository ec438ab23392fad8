package windows

import (
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"
)

type tokenKind int

const (
	endToken     tokenKind = iota // ";", a new line or the end of the text
	commaToken                    // "," "and"
	toToken                       // "-" "to" ".."
	weekdayToken                  // "Mon"
	daysToken                     // "weekends"
	dateToken                     // "2026-12-24"
	clockToken                    // "09:00" "5pm" "noon"
	allDayToken                   // "all day"
	cronToken                     // "cron(...) for 4h"
	fillerToken                   // space, comments, and words that only help a reader
	wordToken                     // a day's name, or a mistake
	badDateToken                  // "03/04/2026"
)

type token struct {
	source
	kind tokenKind
}

type pattern struct {
	kind tokenKind
	re   *regexp.Regexp
}

// patterns match folded text. The first that matches wins.
var patterns = sync.OnceValue(func() []pattern {
	match := func(kind tokenKind, expr string) pattern {
		return pattern{kind, regexp.MustCompile(`^(?:` + expr + `)`)}
	}
	return []pattern{
		match(endToken, `"* *[;\n][ "]*|"+ *(?:#[^\n]*)?(?:\n[ "]*|$)`),
		match(fillerToken, ` +|#[^\n]*|(?:from|on|at)\b`),
		match(commaToken, `[,&]|and\b`),
		match(toToken, `-+>?|\.{2,3}|…|(?:to|until|till|through|thru)\b`),
		match(cronToken, `cron\b *(?:\([^()\n;]*\)(?: *for\b)?(?: *[\d.]+ *[a-z]*)*|[^\n;]*)`),
		match(dateToken, `\d{4}(?:-\d\d?-\d\d?|/\d\d?/\d\d?|\.\d\d?\.\d\d?)\b:?`),
		match(daysToken, `(?:every ?day|daily|always|24[/x]7|weekdays?|weekends?)\b:?`),
		match(badDateToken, `\d+/\d+(?:/\d+)?|\d+(?:-\d\d?-|\.\d\d?\.)\d{4}\b|\d{4}-\d\d?-\d[\dtz:]*`),
		match(clockToken, `(?:12 ?)?(?:noon|midday|midnight)\b|\d+(?:[:.]\d+)*(?:h\d*\b| *[ap](?:\.m\b\.?|m\b))?`),
		match(allDayToken, `all[ -]?day\b`),
		match(fillerToken, `every\b`),
		match(wordToken, `\pL[\pL/_]*:?`),
	}
})

// lex splits a list into tokens. The last one is an endToken.
func lex(src source) ([]token, error) {
	var tokens []token
	for !src.empty() {
		var t token
		t, src = nextToken(src)
		switch t.kind {
		case fillerToken:
			continue
		case badDateToken:
			return nil, t.refuse(`is not a date that reads one way; write year-month-day, then any hours, such as "2026-12-24" or "2026-12-24 18:00-22:00"`)
		case wordToken:
			if _, ok := weekdayNamed(t.word()); !ok {
				return nil, unknownWord(t.source)
			}
			t.kind = weekdayToken
			if rest := src.folded(); strings.HasPrefix(rest, ".") && !strings.HasPrefix(rest, "..") {
				_, src = src.cut(1) // "Mon."
			}
		}
		tokens = append(tokens, t)
	}
	return append(tokens, token{src, endToken}), nil
}

func nextToken(src source) (token, source) {
	for _, p := range patterns() {
		if match := p.re.FindString(src.folded()); match != "" {
			head, tail := src.cut(len(match))
			return token{head, p.kind}, tail
		}
	}
	n := strings.IndexAny(src.folded(), " ,;\n")
	if n < 0 {
		n = len(src.folded())
	}
	head, tail := src.cut(n)
	return token{head, wordToken}, tail
}

// word returns a day or date without the colon of "Mon: 09:00-12:00".
func (t token) word() string { return strings.TrimSuffix(t.folded(), ":") }

// weekdayNamed recognises a day by two or more of its first letters, or by its plural.
func weekdayNamed(word string) (time.Weekday, bool) {
	for d := time.Sunday; d <= time.Saturday; d++ {
		if len(word) >= 2 && strings.HasPrefix(strings.ToLower(d.String())+"s", word) {
			return d, true
		}
	}
	return time.Wednesday, word == "weds"
}

func monthNamed(word string) (time.Month, bool) {
	for m := time.January; m <= time.December; m++ {
		if len(word) >= 3 && strings.HasPrefix(strings.ToLower(m.String()), word) {
			return m, true
		}
	}
	return 0, false
}

// unknownWord guesses what the writer meant, so that the error can suggest the right fix.
func unknownWord(src source) error {
	word := src.folded()
	_, month := monthNamed(word)
	first, _, _ := strings.Cut(word, "/")
	_, dayList := weekdayNamed(first)
	switch {
	case month:
		return src.refuse(`is not how a date is written; write year-month-day, such as "2026-12-24"`)
	case dayList:
		return src.refuse(`is not a day; write a list as "Sat, Sun" and a range as "Mon-Fri"`)
	case strings.ContainsAny(word[:1], "*?@"):
		return src.refuse(`looks like cron; write it with a length, such as "cron(0 2 * * *) for 4h"`)
	case strings.ContainsAny(word[:1], `"[]`):
		return src.refuse(`has a quote or bracket in the way; write plain rules with ";" between them, such as "Mon-Fri 22:00-06:00; Sat"`)
	case word == "except" || word == "not" || word == "but":
		return src.refuse("is not part of a rule; put exceptions in BLACKLIST_HOURS")
	case slices.Contains(strings.Fields("z utc gmt cet cest bst ist jst est edt cst cdt mst mdt pst pdt"), word) || findZone(word) != nil:
		return src.refuse("is a time zone; leave it out of the rule and set TIMEZONE")
	}
	return src.refuse(`is not a day, a date or a time; write rules such as "Mon-Fri 22:00-06:00; Sat, Sun; 2026-12-24"`)
}
