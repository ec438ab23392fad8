package config

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"unicode"

	"go.yaml.in/yaml/v3"

	"node-recycler/internal/input"
)

// The file is read as a tree of text. YAML's own idea of types never applies,
// so "no", "22:00" and "010" reach their parsers as they were typed.

// parseYAML returns the one document in data, or nil if there is none.
func parseYAML(data []byte) (*yaml.Node, error) {
	// Text copied from a web page has no-break spaces, which YAML does not treat as white space.
	return onlyDocument(bytes.ReplaceAll(data, []byte("\u00a0"), []byte(" ")))
}

func onlyDocument(data []byte) (*yaml.Node, error) {
	if input.YAMLEntries(data) > maxEntries {
		return nil, fmt.Errorf("it has more lines and list items than the limit of %d", maxEntries)
	}
	var root *yaml.Node
	for decoder := yaml.NewDecoder(bytes.NewReader(data)); ; {
		var document yaml.Node
		switch err := decoder.Decode(&document); {
		case errors.Is(err, io.EOF):
			return root, checkAliases(root)
		case err != nil && strings.Contains(err.Error(), "anchor"):
			// The library would quote the rest of the value, which may be secret.
			return nil, errors.New(`a value that starts with "*" or "&" needs quotes`)
		case err != nil:
			return nil, fmt.Errorf(`%w; indent with spaces and not tabs, remove any Markdown fence, and put quotes around a value that holds ": " or starts with a sign`, err)
		case isNull(document.Content[0]):
			continue
		case root != nil:
			return nil, fmt.Errorf(`line %d starts a second document; remove the "---"`, document.Line)
		default:
			root = document.Content[0]
		}
	}
}

const (
	maxEntries = 100_000
	// maxAliased is how much text the aliases of a document may stand for, all together.
	maxAliased = 1 << 20
)

// checkAliases refuses a document that is small only until its aliases are expanded, or has no end then.
func checkAliases(root *yaml.Node) error {
	if root == nil {
		return nil
	}
	// Each list grows while it is read.
	written, aliased := []*yaml.Node{root}, []*yaml.Node{}
	for i := 0; i < len(written); i++ {
		written = append(written, written[i].Content...)
		if written[i].Kind == yaml.AliasNode {
			aliased = append(aliased, written[i].Alias)
		}
	}
	size := 0
	for i := 0; i < len(aliased); i++ {
		n := aliased[i]
		size += len(n.Value) + len(", ")*len(n.Content)
		if size > maxAliased {
			return fmt.Errorf("its aliases stand for more text than the limit of %d MiB; use fewer, and none inside its own anchor", maxAliased>>20)
		}
		aliased = append(aliased, children(n)...)
	}
	return nil
}

func isNull(n *yaml.Node) bool { return n.Kind == yaml.ScalarNode && n.Tag == "!!null" }

// children returns a node's content with aliases followed.
func children(n *yaml.Node) []*yaml.Node {
	all := slices.Clone(n.Content)
	for i, child := range all {
		if child.Kind == yaml.AliasNode {
			all[i] = child.Alias
		}
	}
	return all
}

func scalar(n *yaml.Node) (string, error) {
	switch {
	case n.Kind != yaml.ScalarNode:
		return "", errors.New("write one value here, in quotes if it has brackets, braces or a colon")
	case !strings.HasPrefix(n.Tag, "!!"), n.Style&yaml.TaggedStyle != 0 && n.Tag != "!!str":
		return "", errors.New(`a value that starts with "!" needs quotes`)
	case isNull(n):
		return "", nil
	}
	return input.Trim(n.Value), nil
}

// joinList reads one value, or a list of them.
func joinList(n *yaml.Node, separator string, read func(*yaml.Node) (string, error)) (string, error) {
	if n.Kind != yaml.SequenceNode {
		return read(n)
	}
	var items []string
	size := 0
	for _, child := range children(n) {
		item, err := read(child)
		size += len(item)
		if err != nil || size > maxValue {
			return "", errors.Join(err, checkLength(size))
		}
		items = append(items, item)
	}
	return strings.Join(items, separator), nil
}

// joinMapping reads a mapping, and writes each entry with format.
func joinMapping(n *yaml.Node, separator string, format func(key string, value *yaml.Node) (string, error)) (string, error) {
	if n.Kind != yaml.MappingNode {
		return scalar(n)
	}
	var keys, items []string
	size := 0
	for pair := range slices.Chunk(children(n), 2) {
		if slices.Contains(keys, pair[0].Value) {
			return "", fmt.Errorf("the key on line %d comes twice; remove one", pair[0].Line)
		}
		item, err := format(pair[0].Value, pair[1])
		size += len(item)
		if err != nil || size > maxValue {
			return "", errors.Join(err, checkLength(size))
		}
		keys, items = append(keys, pair[0].Value), append(items, item)
	}
	return strings.Join(items, separator), nil
}

// flatten returns the text that a variable would hold for this value.
func flatten(n *yaml.Node, s shape) (string, error) {
	switch s {
	case rulesShape:
		if mayBeSplitRule(n) {
			return "", errors.New("in [brackets] a comma may end a rule or continue it; put quotes around each rule")
		}
		return joinList(n, "\n", scalar)
	case filtersShape:
		return joinList(n, "; ", flattenFilters)
	case selectorShape:
		return joinList(n, ", ", flattenSelector)
	case matchersShape:
		return flattenMatchers(n)
	case headersShape:
		return flattenHeaders(n)
	}
	return scalar(n)
}

// mayBeSplitRule reports whether YAML may have cut one rule in two, as in
// [Mon, Wed 09:00-12:00]. The sign is two unquoted neighbours of different forms.
func mayBeSplitRule(n *yaml.Node) bool {
	if n.Kind != yaml.SequenceNode || n.Style&yaml.FlowStyle == 0 {
		return false
	}
	form := func(rule string) [2]bool {
		first, _, _ := strings.Cut(rule, "-")
		return [2]bool{strings.Contains(rule, ":"), strings.Contains(first, ":") && !strings.ContainsFunc(first, unicode.IsLetter)}
	}
	for i := 1; i < len(n.Content); i++ {
		if a, b := n.Content[i-1], n.Content[i]; a.Style == 0 && b.Style == 0 && form(a.Value) != form(b.Value) {
			return true
		}
	}
	return false
}

func flattenFilters(n *yaml.Node) (string, error) {
	return joinMapping(n, "; ", func(key string, value *yaml.Node) (string, error) {
		values, err := joinList(value, ", ", scalar)
		return key + ": " + values, err
	})
}

func flattenSelector(n *yaml.Node) (string, error) {
	if content := children(n); n.Kind == yaml.MappingNode && len(content) == 2 && content[0].Value == "matchLabels" {
		n = content[1]
	}
	return joinMapping(n, ", ", func(key string, value *yaml.Node) (string, error) {
		values, err := joinList(value, ", ", scalar)
		if err != nil {
			return "", errors.New(`write a label selector as for kubectl -l, in quotes: "pool in (a, b), !gpu"`)
		}
		return key + " in (" + values + ")", nil
	})
}

// flattenMatchers also reads a list, as under "matchers" in Alertmanager's configuration.
func flattenMatchers(n *yaml.Node) (string, error) {
	text, err := joinList(n, ", ", scalar)
	if err == nil && n.Kind == yaml.SequenceNode && text == "" {
		err = errors.New("a list with no matcher could mean every alert or no alert; add a matcher, or write none")
	}
	return text, err
}

func flattenHeaders(n *yaml.Node) (string, error) {
	members, err := joinMapping(n, ",", func(key string, value *yaml.Node) (string, error) {
		text, err := scalar(value)
		if err != nil {
			return "", err
		}
		object, err := json.Marshal(map[string]string{key: text})
		return strings.Trim(string(object), "{}"), err
	})
	if n.Kind == yaml.MappingNode && members != "" {
		members = "{" + members + "}"
	}
	return members, err
}

func checkLength(size int) error {
	if size > maxValue {
		return fmt.Errorf("the value is longer than the limit of %d KiB", maxValue>>10)
	}
	return nil
}
