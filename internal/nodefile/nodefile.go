// Package nodefile owns reading Nodes from a file that kubectl wrote. It must not
// contact a cluster.
package nodefile

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"node-recycler/internal/fleet"
	"node-recycler/internal/input"
	"node-recycler/kube"
)

const (
	// maxSize is the most that Read reads. kubectl prints about 100 MB for 5,000 Nodes of GKE.
	maxSize = 512 << 20
	// maxNode is the most text for one Node. Kubernetes allows it 256 KiB of annotations.
	maxNode = 512 << 10
	// maxNodes is four times the size of the largest cluster that Kubernetes supports.
	maxNodes     = 20_000
	maxDocuments = 3 * maxNodes
)

const savePool = `save one pool at a time, with "kubectl get nodes -l LABEL=VALUE -o json"`

const saveNodes = `save the output of "kubectl get nodes -o json"`

// Read reads what "kubectl get nodes -o json" or "-o yaml" prints, however it was
// saved, and returns the nodes sorted by name. Errors begin with name.
func Read(in io.Reader, name string, r kube.Reader) ([]*fleet.Node, error) {
	nodes, err := read(in, r, maxSize)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	return nodes, nil
}

func read(in io.Reader, r kube.Reader, limit int64) ([]*fleet.Node, error) {
	data, err := input.ReadText(in, limit)
	if errors.Is(err, input.ErrTooLarge) {
		return nil, fmt.Errorf("%w of %d MiB: %s", err, limit>>20, savePool)
	} else if err != nil {
		return nil, err
	}
	start := bytes.TrimSpace(data)
	if first, _, _ := strings.Cut(string(start[:min(len(start), 1000)]), "\n"); isTable(first) {
		return nil, errors.New("is kubectl's table, which lacks the labels and times: " + saveNodes)
	}

	file := nodeFile{reader: r}
	mayBeJSON := bytes.HasPrefix(start, []byte("{")) || bytes.HasPrefix(start, []byte("["))
	if mayBeJSON {
		err = file.readJSON(data)
	}
	// YAML in flow style begins as JSON does.
	if _, badSyntax := errors.AsType[*json.SyntaxError](err); !mayBeJSON || badSyntax {
		file = nodeFile{reader: r}
		err = file.readYAML(data)
	}
	if err != nil {
		return nil, err
	}
	if !file.hasDocument {
		return nil, errors.New("is empty: " + saveNodes)
	}
	return file.sorted()
}

func isTable(line string) bool {
	words := strings.Fields(line)
	return len(words) > 1 && (words[0] == "NAME" || strings.HasPrefix(words[1], "Ready") || strings.HasPrefix(words[1], "NotReady"))
}

type nodeFile struct {
	reader      kube.Reader
	nodes       []*fleet.Node
	hasDocument bool
	// documents counts empty ones too.
	documents int
}

func (f *nodeFile) readJSON(data []byte) error {
	decoder := json.NewDecoder(bytes.NewReader(data))
	return f.addDocuments(func() (document json.RawMessage, err error) {
		err = decoder.Decode(&document)
		return document, err
	})
}

// addDocuments adds each document that next returns, until io.EOF.
func (f *nodeFile) addDocuments(next func() (json.RawMessage, error)) error {
	for {
		document, err := next()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return fmt.Errorf("is not complete JSON or YAML (%w): %s", err, saveNodes)
		}
		if err := f.addDocument(document); err != nil {
			return err
		}
	}
}

// addDocument accepts a Node, a list, or the bare array that "jq .items" prints.
func (f *nodeFile) addDocument(document json.RawMessage) error {
	f.documents++
	if f.documents > maxDocuments {
		return fmt.Errorf("has more documents than the limit of %d: %s", maxDocuments, saveNodes)
	}
	if string(document) == "null" {
		return nil
	}
	f.hasDocument = true
	if document[0] == '[' {
		return f.addItems(document)
	}
	var list struct {
		Kind  string          `json:"kind"`
		Items json.RawMessage `json:"items"`
	}
	err := json.Unmarshal(document, &list)
	switch {
	case err != nil, list.Kind == "" && list.Items == nil:
		return errNoObjects
	case list.Kind != "" && list.Kind != "List" && list.Kind != "NodeList":
		return f.addNode(document)
	case list.Items == nil, string(list.Items) == "null":
		return nil
	}
	return f.addItems(list.Items)
}

var errNoObjects = errors.New("holds no Kubernetes objects: " + saveNodes)

// addItems decodes one item at a time, so that a long list of something else is refused at its start.
func (f *nodeFile) addItems(array json.RawMessage) error {
	decoder := json.NewDecoder(bytes.NewReader(array))
	if token, _ := decoder.Token(); token != json.Delim('[') {
		return errNoObjects
	}
	for decoder.More() {
		var item json.RawMessage
		if err := decoder.Decode(&item); err != nil {
			return err
		}
		if err := f.addNode(item); err != nil {
			return err
		}
	}
	return nil
}

func (f *nodeFile) addNode(item json.RawMessage) error {
	number := len(f.nodes) + 1
	if number > maxNodes {
		return fmt.Errorf("has more nodes than the limit of %d: %s", maxNodes, savePool)
	}
	if len(item) > maxNode {
		return fmt.Errorf("node %d is larger than the limit of %d KiB: %s", number, maxNode>>10, saveNodes)
	}
	var full corev1.Node
	err := json.Unmarshal(item, &full)
	switch {
	case full.Kind != "" && full.Kind != "Node": // the API server leaves out the kind of a list's items
		return fmt.Errorf("holds a %s, not Nodes: %s", input.Quote(full.Kind), saveNodes)
	case err != nil:
		return fmt.Errorf("node %d cannot be read (%w): %s", number, err, saveNodes)
	case len(validation.IsDNS1123Subdomain(full.Name)) > 0:
		return fmt.Errorf("node %d has no valid metadata.name (%s): %s", number, input.Quote(full.Name), saveNodes)
	case full.CreationTimestamp.IsZero():
		return fmt.Errorf("node %q has no metadata.creationTimestamp, which its age comes from: %s", full.Name, saveNodes)
	}
	f.nodes = append(f.nodes, f.reader.Node(&full))
	return nil
}

func (f *nodeFile) sorted() ([]*fleet.Node, error) {
	slices.SortFunc(f.nodes, func(a, b *fleet.Node) int { return strings.Compare(a.Name, b.Name) })
	for i := 1; i < len(f.nodes); i++ {
		if f.nodes[i].Name == f.nodes[i-1].Name {
			return nil, fmt.Errorf(`has node %q twice: keep one listing, and save it with ">" rather than ">>"`, f.nodes[i].Name)
		}
	}
	return f.nodes, nil
}
