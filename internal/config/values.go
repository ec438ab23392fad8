package config

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/selection"
	"k8s.io/apimachinery/pkg/util/validation"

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
	matchersShape shape = "matchers"
	headersShape  shape = "json"
)

// parser checks a value, which is trimmed and not empty, and stores it.
type parser struct {
	shape shape
	parse func(string) error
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

func boolean(target *bool) parser { return parserFor(target, boolShape, input.Bool) }

func duration(target *time.Duration, lowest, highest time.Duration) parser {
	return parserFor(target, "duration", func(text string) (time.Duration, error) {
		d, err := input.Duration(text)
		if err == nil && (d < lowest || d > highest) {
			err = fmt.Errorf("%s is out of range; write a duration from %s to %s",
				input.Quote(text), input.FormatDuration(lowest), input.FormatDuration(highest))
		}
		return d, err
	})
}

// grace is never 0, which would remove the Pod object while its containers may still run.
func grace(target *time.Duration) parser {
	p := duration(target, 0, week)
	return parser{shape: p.shape, parse: func(text string) error {
		err := p.parse(text)
		*target = max(*target, time.Second)
		return err
	}}
}

// errUnset is how a parser asks for the default.
var errUnset = errors.New("unset")

// optional lets a word stand for "unset", as -1 does in aws-node-termination-handler.
func optional(p parser) parser {
	return parser{shape: p.shape, parse: func(text string) error {
		if slices.Contains([]string{"-1", "none", "never", "off"}, strings.ToLower(text)) {
			return errUnset
		}
		return p.parse(text)
	}}
}

func parseShare(text string) (plan.Share, error) {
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
}

func choice[T ~string](target *T, choices ...T) parser {
	var words []string
	for _, c := range choices {
		words = append(words, string(c))
	}
	return parserFor(target, shape(strings.Join(words, "|")), func(text string) (T, error) {
		if i := slices.IndexFunc(words, func(word string) bool { return strings.EqualFold(word, text) }); i >= 0 {
			return choices[i], nil
		}
		last := len(words) - 1
		return "", fmt.Errorf("%s is not a choice; write %s or %s", input.Quote(text), strings.Join(words[:last], ", "), words[last])
	})
}

// alias lets other words stand for a parser's choices.
func alias(p parser, meanings map[string]string) parser {
	return parser{shape: p.shape, parse: func(text string) error {
		if meaning, ok := meanings[strings.ToLower(text)]; ok {
			text = meaning
		}
		return p.parse(text)
	}}
}

func logFormat(target *string) parser {
	return alias(choice(target, "text", "json"),
		map[string]string{"plaintext": "text", "console": "text", "stackdriver": "json", "v3": "json"})
}

func logLevel(target *string) parser {
	return alias(choice(target, "debug", "info", "warn", "error"), map[string]string{"trace": "debug", "warning": "warn"})
}

func webhookFormat(target *string) parser {
	return alias(choice(target, "auto", "slack", "teams", "google-chat"),
		map[string]string{"googlechat": "google-chat", "google chat": "google-chat", "msteams": "teams"})
}

func parseSelector(text string) (labels.Selector, error) {
	s, err := labels.Parse(text)
	if err != nil || s.Empty() {
		// The library's own message is long and full of regular expressions.
		return nil, fmt.Errorf(`%s is not a label selector; write it as for kubectl -l: "pool=batch", "pool in (a, b), !gpu"`, input.Quote(text))
	}
	return s, nil
}

func parseFilters(text string) (labels.Selector, error) {
	refuse := func(piece, why string) (labels.Selector, error) {
		return nil, fmt.Errorf(`%s %s; write "key: a, b; other: c"`, input.Quote(piece), why)
	}
	var all []labels.Requirement
	var keys []string
	for _, filter := range splitTrimmed(text, ";\n") {
		cut := strings.IndexAny(filter, ":=")
		if cut < 0 {
			return refuse(filter, "has no colon")
		}
		key, values := input.Trim(filter[:cut]), splitTrimmed(filter[cut+1:], ",")
		switch {
		case len(validation.IsQualifiedName(key)) > 0:
			return refuse(key, "is not a label key")
		case slices.Contains(keys, key):
			return refuse(key, "comes twice, but a node has only one value for it")
		case len(values) == 0:
			return refuse(filter, "has no value")
		}
		for _, v := range values {
			if len(validation.IsValidLabelValue(v)) > 0 {
				return refuse(v, "is not a label value")
			}
		}
		need, err := labels.NewRequirement(key, selection.In, values)
		if err != nil {
			return nil, err
		}
		all, keys = append(all, *need), append(keys, key)
	}
	if len(keys) == 0 {
		return refuse(text, "names no label")
	}
	return labels.NewSelector().Add(all...), nil
}

// splitTrimmed splits text at any of the separators, and drops what is blank.
func splitTrimmed(text, separators string) []string {
	var out []string
	for _, piece := range strings.FieldsFunc(text, func(r rune) bool { return strings.ContainsRune(separators, r) }) {
		piece = input.Trim(piece)
		if piece != "" {
			out = append(out, piece)
		}
	}
	return out
}

func parseLabelKey(text string) (string, error) {
	if len(validation.IsQualifiedName(text)) > 0 {
		return "", fmt.Errorf(`%s is not a label key; write one key and no value, such as "pool" or "example.com/pool"`, input.Quote(text))
	}
	return text, nil
}

func parseNamespace(text string) (string, error) {
	if len(validation.IsDNS1123Label(text)) > 0 {
		return "", fmt.Errorf("%s is not a namespace; write lower-case letters, digits and dashes", input.Quote(text))
	}
	return text, nil
}

func parseObjectName(text string) (string, error) {
	if len(validation.IsDNS1123Subdomain(text)) > 0 {
		return "", fmt.Errorf("%s is not a name; write lower-case letters, digits, dots and dashes", input.Quote(text))
	}
	return text, nil
}

func parseImage(text string) (string, error) {
	if strings.Contains(text, "://") || strings.Trim(strings.ToLower(text), lowerAndDigits+"./:@_-") != "" {
		return "", fmt.Errorf(`%s is not an image; write it like "registry.k8s.io/pause:3.10"`, input.Quote(text))
	}
	return text, nil
}
