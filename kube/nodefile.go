package kube

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"
	"unicode/utf16"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/yaml"

	"node-recycler/internal/fleet"
)

// MaxNodeFile is the most that ReadNodes reads. kubectl prints about 100 MB for
// 5,000 of GKE's Nodes.
const MaxNodeFile = 512 << 20

const saveNodes = `save the output of "kubectl get nodes -o json"`

// ReadNodes reads what "kubectl get nodes -o json" or "-o yaml" prints, however
// it was saved, and returns the nodes sorted by name. Errors begin with name.
func (r Reader) ReadNodes(in io.Reader, name string) ([]*fleet.Node, error) {
	nodes, err := r.readNodes(in, MaxNodeFile)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	return nodes, nil
}

func (r Reader) readNodes(in io.Reader, limit int) ([]*fleet.Node, error) {
	data, err := io.ReadAll(io.LimitReader(in, int64(limit)+1))
	if err != nil {
		return nil, fmt.Errorf("cannot be read: %w", err)
	}
	if len(data) > limit {
		return nil, fmt.Errorf(`is larger than the limit of %d MiB: save one pool at a time, with "kubectl get nodes -l LABEL=VALUE -o json"`, limit>>20)
	}
	data = toUTF8(data)
	if first, _, _ := bytes.Cut(bytes.TrimSpace(data), []byte("\n")); isTable(string(first)) {
		return nil, errors.New("is kubectl's table, which lacks the labels and times: " + saveNodes)
	}

	file := nodeFile{reader: r}
	decoder := yaml.NewYAMLOrJSONDecoder(bytes.NewReader(data), 4096)
	for documents := 0; ; {
		var document json.RawMessage
		switch err := decoder.Decode(&document); {
		case errors.Is(err, io.EOF) && documents == 0:
			return nil, errors.New("is empty: " + saveNodes)
		case errors.Is(err, io.EOF):
			return file.sorted()
		case err != nil:
			return nil, fmt.Errorf("is not whole JSON or YAML (%w): %s", err, saveNodes)
		case len(document) == 0 || string(document) == "null":
			continue
		}
		documents++
		if err := file.addDocument(document); err != nil {
			return nil, err
		}
	}
}

func isTable(line string) bool {
	words := strings.Fields(line)
	return len(words) > 1 && (words[0] == "NAME" || strings.HasPrefix(words[1], "Ready") || strings.HasPrefix(words[1], "NotReady"))
}

// toUTF8 undoes what editors and PowerShell's ">" do to text.
func toUTF8(data []byte) []byte {
	var order binary.ByteOrder
	switch {
	case len(data) < 2:
	case data[0] == 0xff && data[1] == 0xfe, data[0] != 0 && data[1] == 0:
		order = binary.LittleEndian
	case data[0] == 0xfe && data[1] == 0xff, data[0] == 0 && data[1] != 0:
		order = binary.BigEndian
	}
	if order != nil {
		units := make([]uint16, len(data)/2)
		for i := range units {
			units[i] = order.Uint16(data[2*i:])
		}
		data = []byte(string(utf16.Decode(units)))
	}
	// Files that were joined have a byte order mark in the middle too.
	if mark := []byte("\ufeff"); bytes.Contains(data, mark) {
		data = bytes.ReplaceAll(data, mark, nil)
	}
	return data
}

type nodeFile struct {
	reader Reader
	nodes  []*fleet.Node
}

// addDocument takes a Node, a list, or the bare array that "jq .items" prints.
func (f *nodeFile) addDocument(document json.RawMessage) error {
	var list struct {
		Kind  string            `json:"kind"`
		Items []json.RawMessage `json:"items"`
	}
	var err error
	if document[0] == '[' {
		list.Kind, err = "List", json.Unmarshal(document, &list.Items)
	} else {
		err = json.Unmarshal(document, &list)
	}
	switch {
	case err != nil, list.Kind == "" && list.Items == nil:
		return errors.New("holds no Kubernetes objects: " + saveNodes)
	case list.Kind != "" && list.Kind != "List" && list.Kind != "NodeList":
		return f.addNode(document)
	}
	for _, item := range list.Items {
		if err := f.addNode(item); err != nil {
			return err
		}
	}
	return nil
}

func (f *nodeFile) addNode(item json.RawMessage) error {
	var full corev1.Node
	err := json.Unmarshal(item, &full)
	switch number := len(f.nodes) + 1; {
	case full.Kind != "" && full.Kind != "Node": // the API's own lists leave it out
		return fmt.Errorf("holds a %q, not Nodes: %s", full.Kind, saveNodes)
	case err != nil:
		return fmt.Errorf("node %d cannot be read (%w): %s", number, err, saveNodes)
	case len(validation.IsDNS1123Subdomain(full.Name)) > 0:
		return fmt.Errorf("node %d has no valid metadata.name (%q): %s", number, full.Name, saveNodes)
	case full.CreationTimestamp.IsZero():
		return fmt.Errorf("node %q has no metadata.creationTimestamp, which its age comes from: %s", full.Name, saveNodes)
	}
	f.nodes = append(f.nodes, f.reader.Node(&full))
	return nil
}

func (f *nodeFile) sorted() ([]*fleet.Node, error) {
	sortNodes(f.nodes)
	for i := 1; i < len(f.nodes); i++ {
		if f.nodes[i].Name == f.nodes[i-1].Name {
			return nil, fmt.Errorf(`has node %q twice: keep one listing, and save it with ">" rather than ">>"`, f.nodes[i].Name)
		}
	}
	return f.nodes, nil
}
