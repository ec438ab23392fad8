package config

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"go.yaml.in/yaml/v3"
	"k8s.io/apimachinery/pkg/util/validation"

	"node-recycler/internal/input"
	"node-recycler/internal/plan"
)

const (
	maxFile  = 256 << 10
	maxItems = 200 // pools, or repair conditions

	poolsKey      = "pools"
	conditionsKey = "repairConditions"
	nameKey       = "name"
	selectorKey   = "selector"
)

// reader turns a YAML document into a layer.
type reader struct {
	source string // for messages
	// published text may come from a later release, and must not set anything
	// local. Its unknown and local keys are skipped with a warning.
	published bool
	settings  []setting
	warnings  []string
	// paths are the keys that lead to each node. If they are set, messages have them in place of lines.
	paths map[*yaml.Node]string
}

func readFile(path string) (layer, error) {
	file, err := os.Open(path)
	if err != nil {
		return layer{}, fmt.Errorf("%s (--config): %w", configFile, err)
	}
	defer func() { _ = file.Close() }()
	data, err := readText(file, maxFile)
	if err == nil && isEmpty(data) {
		err = errors.New(`it is empty, as after a failed export; write it again, or put "{}" in it if it should set nothing`)
	}
	if err != nil {
		return layer{}, fmt.Errorf("%s (--config): %s: %w", configFile, path, err)
	}
	return (&reader{source: path}).read(data)
}

// isEmpty reports whether data is what a failed export leaves: nothing, white space, "---" or "null".
// A comment shows that a person wrote the file.
func isEmpty(data []byte) bool {
	root, err := parseYAML(bytes.TrimSpace(data))
	return root == nil && err == nil && !bytes.Contains(data, []byte("#"))
}

func readText(from io.Reader, limit int64) ([]byte, error) {
	data, err := input.ReadText(from, limit)
	if errors.Is(err, input.ErrTooLarge) {
		err = fmt.Errorf("%w of %d KiB", err, limit>>10)
	}
	return data, err
}

func (r *reader) read(data []byte) (layer, error) {
	root, err := parseYAML(data)
	if err != nil {
		return layer{}, fmt.Errorf("%s: %w", r.source, err)
	}
	if root == nil {
		// Every line may be commented out by mistake, and the defaults allow all hours.
		return layer{warnings: []string{"there is nothing in " + r.source + ", so the defaults apply"}}, nil
	}
	return r.document(root)
}

func (r *reader) document(root *yaml.Node) (layer, error) {
	r.settings = allSettings()
	keys := r.keys(func(s setting) bool {
		return s.published() || !r.published && s.visibility != flagOnly && s.name != configFile
	})
	fields, err := r.fields(root, append(keys, conditionsKey, poolsKey))
	if err != nil {
		return layer{}, err
	}
	l, err := r.layer(fields)
	if err != nil {
		return layer{}, err
	}
	l.pools, err = list(r, fields[poolsKey], poolsKey, r.pool, func(p pool) string { return p.name })
	l.warnings = r.warnings
	return l, err
}

func (r *reader) at(n *yaml.Node) string {
	if r.paths != nil {
		return strings.TrimSuffix(r.source+": "+r.paths[n], ": ")
	}
	return fmt.Sprintf("%s line %d", r.source, n.Line)
}

func (r *reader) keys(allowed func(setting) bool) []string {
	var keys []string
	for _, s := range r.settings {
		if allowed(s) {
			keys = append(keys, s.key())
		}
	}
	return keys
}

// normalizeKey makes drainTimeout, DRAIN_TIMEOUT and --drain-timeout the same key.
func normalizeKey(key string) string {
	return strings.ToLower(strings.NewReplacer("_", "", "-", "", " ", "").Replace(input.Trim(key)))
}

// fields returns a mapping's values by their known keys. A null value counts as absent.
func (r *reader) fields(n *yaml.Node, known []string) (map[string]*yaml.Node, error) {
	if n.Kind != yaml.MappingNode {
		return nil, fmt.Errorf(`%s: expected "key: value", with a space after the colon`, r.at(n))
	}
	spellings := map[string]string{}
	for _, key := range known {
		spellings[normalizeKey(key)] = key
	}
	fields, lines := map[string]*yaml.Node{}, map[string]int{}
	for pair := range slices.Chunk(children(n), 2) {
		key, ok := spellings[normalizeKey(pair[0].Value)]
		switch {
		case !ok && r.published:
			r.warnings = append(r.warnings, fmt.Sprintf("%s have %s, which this release does not take from there; use the controller's release",
				r.source, input.Quote(pair[0].Value)))
		case !ok:
			return nil, fmt.Errorf("%s: %w", r.at(pair[0]), r.unknown(pair[0].Value, known))
		case lines[key] != 0:
			return nil, fmt.Errorf("%s: %s is already set on line %d; remove one", r.at(pair[0]), key, lines[key])
		default:
			lines[key] = pair[0].Line
			if !isNull(pair[1]) {
				fields[key] = pair[1]
			}
		}
	}
	return fields, nil
}

// withoutValue shortens an unknown key. If the space after the colon is missing, the key
// includes its value, which may be secret.
func withoutValue(key string) string {
	if end := strings.IndexFunc(key, func(c rune) bool { return c == '=' || c == ':' || unicode.IsSpace(c) }); end > 0 {
		return key[:end] + "..."
	}
	return key
}

func (r *reader) unknown(key string, known []string) error {
	if key == "<<" {
		return errors.New(`merging with "<<" is not supported; a pool already inherits the top-level settings`)
	}
	key = withoutValue(key)
	i := slices.IndexFunc(r.settings, func(s setting) bool { return normalizeKey(s.name) == normalizeKey(key) })
	switch {
	case i >= 0 && (r.settings[i].visibility == flagOnly || r.settings[i].name == configFile):
		return fmt.Errorf("%s cannot be set in the file; use --%s", key, r.settings[i].flag())
	case i >= 0 && slices.Contains(known, selectorKey) && r.settings[i].parser.shape != selectorShape:
		return fmt.Errorf("%s cannot differ from pool to pool; set it at the top level", key)
	}
	if nearest := input.Nearest(normalizeKey(key), known); nearest != "" {
		return fmt.Errorf("unknown key %s; did you mean %q?", input.Quote(key), nearest)
	}
	if len(known) < 5 {
		return fmt.Errorf("unknown key %s; the keys here are %s", input.Quote(key), strings.Join(known, ", "))
	}
	return fmt.Errorf(`unknown key %s; check its indentation, or see "node-recycler run --help" for the settings`, input.Quote(key))
}

func (r *reader) layer(fields map[string]*yaml.Node) (l layer, err error) {
	l.values = map[string]value{}
	source := fromFile
	if r.published {
		source = fromDefault
	}
	for _, s := range r.settings {
		if n := fields[s.key()]; n != nil {
			text, err := flatten(n, s.parser.shape)
			if err == nil && s.name == whitelist && n.Kind == yaml.SequenceNode && input.Trim(text) == "" {
				err = errors.New(`a list with no rule could mean never or always; add a rule, or write "" to allow all time`)
			}
			// Rules may have comments, and their parser refuses such a byte anywhere else.
			if s.parser.shape != rulesShape && strings.ContainsRune(text, utf8.RuneError) {
				err = errors.New("the value has a byte that is not UTF-8; save the file as UTF-8")
			}
			if err != nil {
				return layer{}, fmt.Errorf("%s (%s): %w", s.name, r.at(n), err)
			}
			l.values[s.name] = value{text, r.at(n), source}
		}
	}
	l.conditions, err = list(r, fields[conditionsKey], conditionsKey, r.condition,
		func(t plan.Toleration) string { return t.Condition + "=" + t.Status })
	return l, err
}

// list reads a list, and refuses two items with the same identity. It returns nil only if n is nil.
func list[T pool | plan.Toleration](r *reader, n *yaml.Node, key string, read func(*yaml.Node) (T, error), identity func(T) string) ([]T, error) {
	switch {
	case n == nil:
		return nil, nil
	case n.Kind != yaml.SequenceNode:
		return nil, fmt.Errorf(`%s: %s is a list; start each item with "- "`, r.at(n), key)
	case len(n.Content) > maxItems:
		return nil, fmt.Errorf("%s: %s has more items than the limit of %d", r.at(n), key, maxItems)
	}
	items := []T{}
	for _, child := range children(n) {
		item, err := read(child)
		if err != nil {
			return nil, err
		}
		if slices.ContainsFunc(items, func(other T) bool { return identity(other) == identity(item) }) {
			return nil, fmt.Errorf("%s: %s has %s twice; remove or rename one", r.at(child), key, identity(item))
		}
		items = append(items, item)
	}
	return items, nil
}

// require parses a field that an item must have.
func (r *reader) require(item *yaml.Node, fields map[string]*yaml.Node, key string, p parser) error {
	n := fields[key]
	if n == nil {
		return fmt.Errorf("%s: this item has no %s; add one", r.at(item), key)
	}
	text, err := flatten(n, p.shape)
	if err == nil {
		err = p.parse(text)
	}
	if err != nil {
		return fmt.Errorf("%s: %s: %w", r.at(n), key, err)
	}
	return nil
}

func (r *reader) pool(n *yaml.Node) (p pool, err error) {
	keys := r.keys(func(s setting) bool { return s.visibility == perPool })
	fields, err := r.fields(n, append([]string{nameKey, selectorKey, conditionsKey}, keys...))
	if err != nil {
		return p, err
	}
	p.layer, err = r.layer(fields)
	return p, errors.Join(err,
		r.require(n, fields, nameKey, parserFor(&p.name, "name", poolName)),
		r.require(n, fields, selectorKey, parserFor(&p.selector, selectorShape, parseSelector)))
}

func poolName(text string) (string, error) {
	if text == "" || len(text) > 63 || strings.ContainsFunc(text, func(c rune) bool { return !unicode.IsPrint(c) }) {
		return "", fmt.Errorf("%s is not a name; write 1 to 63 characters on one line", input.Quote(text))
	}
	return text, nil
}

func (r *reader) condition(n *yaml.Node) (t plan.Toleration, err error) {
	fields, err := r.fields(n, []string{"condition", "status", "after"})
	if err != nil {
		return t, err
	}
	err = errors.Join(
		r.require(n, fields, "condition", parserFor(&t.Condition, "name", conditionName)),
		r.require(n, fields, "status", parserFor(&t.Status, "status", conditionStatus)),
		r.require(n, fields, "after", duration(&t.After, 0, 30*day)))
	if err == nil && t.Status == healthyStatus[t.Condition] {
		err = fmt.Errorf("%s: %s=%s is how a healthy node looks; give the status that is a fault", r.at(n), t.Condition, t.Status)
	}
	return t, err
}

// healthyStatus is known only for the conditions that Kubernetes itself sets.
var healthyStatus = map[string]string{
	"Ready": "True", "MemoryPressure": "False", "DiskPressure": "False", "PIDPressure": "False", "NetworkUnavailable": "False",
}

func conditionName(text string) (string, error) {
	if len(validation.IsQualifiedName(text)) > 0 {
		return "", fmt.Errorf(`%s is not a node condition; write its type, such as "KernelDeadlock"`, input.Quote(text))
	}
	if strings.EqualFold(text, "Ready") {
		return "Ready", nil
	}
	return text, nil
}

func conditionStatus(text string) (string, error) {
	switch b, err := input.Bool(text); {
	case strings.EqualFold(text, "Unknown"):
		return "Unknown", nil
	case err != nil:
		return "", fmt.Errorf("%s is not a status; write True, False or Unknown", input.Quote(text))
	case b:
		return "True", nil
	}
	return "False", nil
}
