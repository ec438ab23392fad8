package kube

import (
	"encoding/binary"
	"strings"
	"testing"
	"unicode/utf16"

	"sigs.k8s.io/yaml"

	"node-recycler/internal/fleet"
)

func nodeJSON(name string) string {
	return `{"kind":"Node","metadata":{"name":"` + name + `","creationTimestamp":"2026-03-02T12:00:00Z"}}`
}

func TestReadingNodesHoweverTheyWereSaved(t *testing.T) {
	list := `{"kind":"List","items":[` + nodeJSON("b") + ",\n" + nodeJSON("a") + "]}\n"
	asYAML := func(text string) string { return string(must(yaml.JSONToYAML([]byte(text)))(t)) }
	wide := func(order binary.AppendByteOrder, text string) string {
		var data []byte
		for _, unit := range utf16.Encode([]rune(text)) {
			data = order.AppendUint16(data, unit)
		}
		return string(data)
	}
	documents := "---\n# saved\n---\n" + asYAML(nodeJSON("b")) + "---\n" + asYAML(nodeJSON("a")) + "---\n"
	for name, text := range map[string]string{
		"JSON":                list,
		"YAML":                asYAML(list),
		"the API's own list":  strings.NewReplacer(`"kind":"Node",`, "", `"List"`, `"NodeList"`).Replace(list),
		"several JSON values": nodeJSON("b") + "\n" + nodeJSON("a"),
		"a bare array":        "[" + nodeJSON("b") + "," + nodeJSON("a") + "]",
		"several documents":   documents,
		"CRLF with a BOM":     "\ufeff" + strings.ReplaceAll(documents, "\n", "\r\n"),
		"UTF-16LE with a BOM": wide(binary.LittleEndian, "\ufeff"+list),
		"UTF-16LE":            wide(binary.LittleEndian, asYAML(list)),
		"UTF-16BE with a BOM": wide(binary.BigEndian, "\ufeff"+asYAML(list)),
		"UTF-16BE":            wide(binary.BigEndian, list),
	} {
		t.Run(name, func(t *testing.T) {
			nodes := must(Reader{}.ReadNodes(strings.NewReader(text), "f"))(t)
			equal(t, "nodes", nodes, []*fleet.Node{{Name: "a", Created: noon}, {Name: "b", Created: noon}})
		})
	}
}

func TestWhatIsNotNodesIsRefusedWithTheFix(t *testing.T) {
	for text, want := range map[string]string{
		" \n":                                      "is empty",
		"NAME STATUS AGE\na Ready 1d\n":            "is kubectl's table",
		"a   Ready   <none>   1d   v1.34\n":        "is kubectl's table",
		"node/a\nnode/b\n":                         "holds no Kubernetes objects",
		`{"kind":"List","items":[{"kind":"Pod"}]}`: `holds a "Pod", not Nodes`,
		nodeJSON("a") + nodeJSON("a"):              `has node "a" twice`,
		nodeJSON("a")[:40]:                         "is not whole JSON or YAML",
		"kind: Node\nmetadata: {name: a}":          `node "a" has no metadata.creationTimestamp`,
		`{"kind":"List","items":[null]}`:           "node 1 has no valid metadata.name",
		"kind: Node\nmetadata: {name: a, creationTimestamp: today}": "node 1 cannot be read",
	} {
		says(t, errorOf(Reader{}.ReadNodes(strings.NewReader(text), "nodes.json")), "nodes.json: "+want)
	}
	says(t, errorOf(Reader{}.readNodes(strings.NewReader(strings.Repeat(" ", 1<<20+1)), 1<<20)), "limit of 1 MiB")
}
