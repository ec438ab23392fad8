package nodefile

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"slices"

	"go.yaml.in/yaml/v3"

	"node-recycler/internal/input"
)

// The YAML library holds a whole document in memory, at many times the size of its text.
// These limits allow about 300 Nodes as kubectl prints them.
const (
	maxYAMLSize    = 8 << 20
	maxYAMLEntries = 150_000
)

// tagDirective defines a text that the library copies for each use, so a small file could need any amount of memory.
var tagDirective = regexp.MustCompile(`%TAG[ \t]+!`)

func (f *nodeFile) readYAML(data []byte) error {
	switch {
	case input.YAMLEntries(data) > maxYAMLEntries:
		return fmt.Errorf("is not valid JSON, and has more lines and list items than the limit of %d for YAML: %s", maxYAMLEntries, saveNodes)
	case len(data) > maxYAMLSize:
		return fmt.Errorf("is not valid JSON, and is larger than the limit of %d MiB for YAML: %s", maxYAMLSize>>20, saveNodes)
	case tagDirective.Match(data):
		return errors.New("has a %TAG directive, which kubectl never writes: " + saveNodes)
	}
	decoder := yaml.NewDecoder(bytes.NewReader(data))
	return f.addDocuments(func() (json.RawMessage, error) { return nextAsJSON(decoder) })
}

func nextAsJSON(decoder *yaml.Decoder) ([]byte, error) {
	var document yaml.Node
	if err := decoder.Decode(&document); err != nil {
		return nil, err
	}
	value, err := jsonValue(document.Content[0])
	if err != nil {
		return nil, err
	}
	var text bytes.Buffer
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false) // each "<" would take six bytes
	err = encoder.Encode(value)
	return bytes.TrimSpace(text.Bytes()), err
}

// jsonValue takes the place of the library's decoding, which expands aliases to any size, and
// whose time grows with the square of the number of keys.
func jsonValue(n *yaml.Node) (value any, err error) {
	switch {
	case n.Kind == yaml.AliasNode:
		return nil, errors.New("it has an alias, which kubectl never writes")
	case n.Kind == yaml.SequenceNode:
		list := make([]any, len(n.Content))
		for i, child := range n.Content {
			list[i], err = jsonValue(child)
			if err != nil {
				return nil, err
			}
		}
		return list, nil
	case n.Kind == yaml.MappingNode:
		object := map[string]any{}
		for pair := range slices.Chunk(n.Content, 2) {
			if _, repeated := object[pair[0].Value]; repeated {
				return nil, fmt.Errorf("line %d: the key %.80q comes twice", pair[0].Line, pair[0].Value)
			}
			object[pair[0].Value], err = jsonValue(pair[1])
			if err != nil {
				return nil, err
			}
		}
		return object, nil
	case n.Tag == "!!str", n.Tag == "!!timestamp":
		return n.Value, nil
	}
	err = n.Decode(&value)
	return value, err
}
