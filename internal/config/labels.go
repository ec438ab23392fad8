package config

import (
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/selection"
	"k8s.io/apimachinery/pkg/util/validation"

	"node-recycler/internal/input"
)

func selector(target *labels.Selector) parser { return parserFor(target, selectorShape, parseSelector) }

func parseSelector(text string) (labels.Selector, error) {
	s, err := labels.Parse(text)
	if err != nil || s.Empty() {
		// The library's own message is long and full of regular expressions.
		return nil, fmt.Errorf(`%s is not a label selector; write it as for kubectl -l: "pool=batch", "pool in (a, b), !gpu"`, input.Quote(text))
	}
	return s, nil
}

func filters(target *labels.Selector) parser { return parserFor(target, filtersShape, parseFilters) }

func parseFilters(text string) (labels.Selector, error) {
	refuse := func(piece, why string) (labels.Selector, error) {
		return nil, fmt.Errorf(`%s %s; write "key: a, b; other: c"`, input.Quote(piece), why)
	}
	all := labels.NewSelector()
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
		all, keys = all.Add(*need), append(keys, key)
	}
	if len(keys) == 0 {
		return refuse(text, "names no label")
	}
	return all, nil
}

// splitTrimmed splits text at any of the separators, and drops what is blank.
func splitTrimmed(text, separators string) []string {
	var out []string
	for _, piece := range strings.FieldsFunc(text, func(r rune) bool { return strings.ContainsRune(separators, r) }) {
		if piece = input.Trim(piece); piece != "" {
			out = append(out, piece)
		}
	}
	return out
}

func namespace(target *string) parser {
	return parserFor(target, "name", func(text string) (string, error) {
		if len(validation.IsDNS1123Label(text)) > 0 {
			return "", fmt.Errorf("%s is not a namespace; write lower-case letters, digits and dashes", input.Quote(text))
		}
		return text, nil
	})
}
