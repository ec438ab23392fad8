package nodefile

import (
	"encoding/binary"
	"fmt"
	"runtime"
	"strings"
	"testing"
	"time"
	"unicode/utf16"

	"sigs.k8s.io/yaml"

	"node-recycler/internal/fleet"
	"node-recycler/internal/testenv"
	"node-recycler/internal/testenv/assert"
	"node-recycler/kube"
)

func nodeJSON(name string) string {
	return `{"kind":"Node","metadata":{"name":"` + name + `","creationTimestamp":"2026-03-02T12:00:00Z"}}`
}

func TestReadingNodesHoweverTheyWereSaved(t *testing.T) {
	noon := time.Date(2026, 3, 2, 12, 0, 0, 0, time.UTC)
	list := `{"kind":"List","items":[` + nodeJSON("b") + ",\n" + nodeJSON("a") + "]}\n"
	asYAML := func(text string) string { return string(testenv.Must(yaml.JSONToYAML([]byte(text)))(t)) }
	wide := func(order binary.AppendByteOrder, text string) string {
		var data []byte
		for _, unit := range utf16.Encode([]rune(text)) {
			data = order.AppendUint16(data, unit)
		}
		return string(data)
	}
	documents := "---\n# saved\n---\n" + asYAML(nodeJSON("b")) + "---\n" + asYAML(nodeJSON("a")) + "---\n"
	for name, text := range map[string]string{
		"JSON":                  list,
		"YAML":                  asYAML(list),
		"the API's own list":    strings.NewReplacer(`"kind":"Node",`, "", `"List"`, `"NodeList"`).Replace(list),
		"several JSON values":   nodeJSON("b") + "\n" + nodeJSON("a"),
		"a bare array":          "[" + nodeJSON("b") + "," + nodeJSON("a") + "]",
		"a bare YAML list":      asYAML("[" + nodeJSON("b") + "," + nodeJSON("a") + "]"),
		"indented items":        "kind: List\nitems:\n\n  - " + nodeJSON("b") + "\n# next\n  -\n    " + nodeJSON("a") + "\nmetadata: {}\n...\n",
		"YAML in flow style":    "--- " + list,
		"flow style, no quotes": `{kind: List, items: [` + nodeJSON("b") + "," + nodeJSON("a") + "]}",
		"JSON between dashes":   nodeJSON("b") + "\n---\n" + nodeJSON("a"),
		"a YAML directive":      "%YAML 1.1\n---\n" + asYAML(list),
		"quoted keys":           strings.Replace(asYAML(list), "items:", `"items":`, 1),
		"dashes in a text":      strings.ReplaceAll(asYAML(list), "  kind: Node\n", "  kind: Node\n  note: |\n    ---\n\n    items:\n    - x\n"),
		"several documents":     documents,
		"CRLF with a BOM":       "\ufeff" + strings.ReplaceAll(documents, "\n", "\r\n"),
		"two files joined":      "\ufeff" + nodeJSON("b") + "\n\ufeff" + nodeJSON("a"),
		"UTF-16LE with a BOM":   wide(binary.LittleEndian, "\ufeff"+list),
		"UTF-16BE with a BOM":   wide(binary.BigEndian, "\ufeff"+asYAML(list)),
	} {
		t.Run(name, func(t *testing.T) {
			nodes := testenv.Must(Read(strings.NewReader(text), "f", kube.Reader{}))(t)
			assert.Equal(t, "nodes", nodes, []*fleet.Node{{Name: "a", Created: noon, Unlabelled: true}, {Name: "b", Created: noon, Unlabelled: true}})
		})
	}
}

func TestAFileWithoutValidNodesIsRefusedWithTheFix(t *testing.T) {
	for text, want := range map[string]string{
		" \n":                                                       "is empty",
		"NAME STATUS AGE\na Ready 1d\n":                             "is kubectl's table",
		"a   Ready   <none>   1d   v1.34\n":                         "is kubectl's table",
		"node/a\nnode/b\n":                                          "holds no Kubernetes objects",
		`{"kind":"List","items":[{"kind":"Pod"}]}`:                  `holds a "Pod", not Nodes`,
		nodeJSON("a") + nodeJSON("a"):                               `has node "a" twice`,
		nodeJSON("a")[:40]:                                          "is not complete JSON or YAML",
		"kind: Node\nkind: Node\n":                                  `is not complete JSON or YAML (line 2: the key "kind" comes twice`,
		"kind: List\nitems:\n- a: b\n c\n":                          "is not complete JSON or YAML (yaml: line ",
		"items:\n- kind: Node\n\tspec: {}\n":                        "is not complete JSON or YAML (yaml: line ",
		"# nothing\n---\n":                                          "is empty",
		"kind: Node\nmetadata: {name: a}":                           `node "a" has no metadata.creationTimestamp`,
		`{"kind":"List","items":[null]}`:                            "node 1 has no valid metadata.name",
		"kind: Node\nmetadata: {name: a, creationTimestamp: today}": "node 1 cannot be read",
	} {
		_, err := Read(strings.NewReader(text), "nodes.json", kube.Reader{})
		assert.Contains(t, fmt.Sprint(err), "nodes.json: "+want)
	}
}

// endless is a file that repeats one byte.
type endless byte

func (e endless) Read(p []byte) (int, error) {
	for i := range p {
		p[i] = byte(e)
	}
	return len(p), nil
}

func TestAFileThatNeverEndsIsRefused(t *testing.T) {
	_, err := read(endless('a'), kube.Reader{}, 16<<20)
	assert.Contains(t, fmt.Sprint(err), "limit of 16 MiB: save one pool at a time")
}

func TestASmallFileIsRefusedWithLittleMemory(t *testing.T) {
	const size = 8 << 20
	const tooManyEntries = `than the limit of 150000 for YAML: save the output of "kubectl get nodes -o json"`
	repeat := func(text string) string { return strings.Repeat(text, size/len(text)) }
	for name, c := range map[string]struct{ text, want string }{
		"a YAML list":            {repeat("- a\n"), tooManyEntries},
		"a list on one line":     {"- [" + repeat("a,") + "]", tooManyEntries},
		"many YAML documents":    {repeat("---\nkind: List\nx: [" + strings.Repeat("a,", 100_000) + "]\n"), tooManyEntries},
		"a long YAML text":       {"a: " + repeat("x"), "limit of 8 MiB"},
		"a long tag, many times": {"%TAG ! " + strings.Repeat("x", 100_000) + "\n--- [" + strings.Repeat("!a b,", 2000) + "]", "%TAG"},
		"a JSON list":            {"[" + repeat("1,") + "1]", "node 1 cannot be read"},
		"a list in a JSON node":  {`{"kind":"Node","status":{"conditions":[` + repeat("{},") + "{}]}}", "limit of 512 KiB"},
		"aliases":                {"a: &a " + strings.Repeat("x", 100_000) + "\nb: [" + strings.Repeat("*a,", 2000) + "]", "it has an alias"},
		"empty lists":            {repeat(`{"items":[]}`), "more documents than the limit of 60000"},
	} {
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		_, err := Read(strings.NewReader(c.text), "f", kube.Reader{})
		runtime.ReadMemStats(&after)
		if allocated := after.TotalAlloc - before.TotalAlloc; allocated > 20*size || !strings.Contains(fmt.Sprint(err), c.want) {
			t.Errorf("%s: got %.200v after allocating %d MiB, want %q", name, err, allocated>>20, c.want)
		}
	}
}

func TestTooManyNodesAreRefused(t *testing.T) {
	_, err := Read(strings.NewReader(strings.Repeat(nodeJSON("a"), 20_001)), "f", kube.Reader{})
	assert.Contains(t, fmt.Sprint(err), "more nodes than the limit of 20000")
}

func TestLargeClustersAreRead(t *testing.T) {
	// The kubelet lists 50 images, which are most of the text of a real Node.
	image := `{"names":["example.com/team/app@sha256:` + strings.Repeat("0", 64) + `","example.com/team/app:v1.2.3"],"sizeBytes":123456789}`
	status := `,"status":{"images":[` + strings.Repeat(image+",", 49) + image + "]}}"
	list := func(count int) []byte {
		items := make([]string, count)
		for i := range items {
			items[i] = strings.TrimSuffix(nodeJSON(fmt.Sprint("node-", i)), "}") + status
		}
		return []byte(`{"kind":"List","items":[` + strings.Join(items, ",") + "]}")
	}
	for name, c := range map[string]struct {
		text  string
		count int
	}{
		"JSON":       {string(list(1000)), 1000}, // past the limits for YAML
		"YAML":       {string(testenv.Must(yaml.JSONToYAML(list(300)))(t)), 300},
		"flow style": {"---\n" + string(list(100)), 100},
	} {
		nodes := testenv.Must(Read(strings.NewReader(c.text), name, kube.Reader{}))(t)
		assert.Equal(t, name, len(nodes), c.count)
	}
}
