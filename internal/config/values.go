package config

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"node-recycler/internal/input"
	"node-recycler/internal/plan"
)

// shape is the kind of value that a setting takes. Help shows it, and it
// decides what the file may hold in place of plain text.
type shape string

const (
	boolShape     shape = "bool"
	rulesShape    shape = "rules"
	filtersShape  shape = "filters"
	selectorShape shape = "selector"
	headersShape  shape = "json"
)

// parser checks a value, which is trimmed and not empty, and stores it.
type parser struct {
	shape shape
	parse func(string) error
	// bounds is the range of a duration, in words.
	bounds string
}

// with returns p with another way to parse.
func (p parser) with(parse func(string) error) parser {
	p.parse = parse
	return p
}

// parserFor makes a parser out of a function that returns the value.
func parserFor[T any](target *T, s shape, read func(string) (T, error)) parser {
	return parser{shape: s, parse: func(text string) (err error) {
		*target, err = read(text)
		return err
	}}
}

func text(target *string, s shape) parser {
	return parserFor(target, s, func(text string) (string, error) { return text, nil })
}

// rules are checked later, as a calendar, together with the zone.
func rules(target *string) parser { return text(target, rulesShape) }

func boolean(target *bool) parser { return parserFor(target, boolShape, input.Bool) }

func duration(target *time.Duration, lowest, highest time.Duration) parser {
	bounds := input.FormatDuration(lowest) + " to " + input.FormatDuration(highest)
	p := parserFor(target, "duration", func(text string) (time.Duration, error) {
		d, err := input.Duration(text)
		if err == nil && (d < lowest || d > highest) {
			err = fmt.Errorf("%s is out of range; write a duration from %s", input.Quote(text), bounds)
		}
		return d, err
	})
	p.bounds = bounds
	return p
}

// grace is never 0, which would remove the Pod object while its containers may still run.
func grace(target *time.Duration) parser {
	p := duration(target, 0, week)
	return p.with(func(text string) error {
		err := p.parse(text)
		*target = max(*target, time.Second)
		return err
	})
}

// errUnset is how a parser asks for the default.
var errUnset = errors.New("unset")

// optional lets a word stand for "unset", as -1 does in aws-node-termination-handler.
func optional(p parser) parser {
	return p.with(func(text string) error {
		if slices.Contains([]string{"-1", "none", "never", "off"}, strings.ToLower(text)) {
			return errUnset
		}
		return p.parse(text)
	})
}

func countOrPercent(target *plan.Share) parser {
	return parserFor(target, "n|n%", func(text string) (plan.Share, error) {
		digits, percent := strings.CutSuffix(text, "%")
		value, err := strconv.Atoi(strings.TrimSpace(digits))
		var problem string
		switch {
		case err != nil:
			problem = "is not a whole number"
		case value < 1:
			problem = "would never let a node be retired (use the pause command for that)"
		case percent && value > 100, value > 100_000:
			problem = "is more than a whole pool"
		default:
			return plan.Share{Value: value, Percent: percent}, nil
		}
		return plan.Share{}, fmt.Errorf(`%s %s; write a count from 1, such as "2", or a percentage from "1%%" to "100%%"`, input.Quote(text), problem)
	})
}

func choice[T ~string](target *T, choices ...T) parser {
	var words []string
	for _, c := range choices {
		words = append(words, string(c))
	}
	return parserFor(target, shape(strings.Join(words, "|")), func(text string) (T, error) {
		if word := strings.ToLower(text); slices.Contains(words, word) {
			return T(word), nil
		}
		last := len(words) - 1
		return "", fmt.Errorf("%s is not a choice; write %s or %s", input.Quote(text), strings.Join(words[:last], ", "), words[last])
	})
}

// alias lets other words stand for a parser's choices.
func alias(p parser, meanings map[string]string) parser {
	return p.with(func(text string) error {
		if meaning, ok := meanings[strings.ToLower(text)]; ok {
			text = meaning
		}
		return p.parse(text)
	})
}

func logFormat(target *string) parser {
	return alias(choice(target, "text", "json"),
		map[string]string{"plaintext": "text", "console": "text", "stackdriver": "json", "v3": "json"})
}

func logLevel(target *string) parser {
	return alias(choice(target, "debug", "info", "warn", "error"), map[string]string{"trace": "debug", "warning": "warn"})
}
