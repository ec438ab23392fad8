package kube

import (
	"bytes"
	"net/http"
	"slices"

	"google.golang.org/protobuf/encoding/protowire"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/kubernetes/scheme"
	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
)

// newCoreClient is client-go's own client for the core group, with slimCodecs.
func newCoreClient(config rest.Config, shared *http.Client) (*coreclient.CoreV1Client, error) {
	config.APIPath, config.GroupVersion = "/api", &corev1.SchemeGroupVersion
	config.NegotiatedSerializer = slimCodecs{scheme.Codecs.WithoutConversion()}
	client, err := rest.RESTClientForConfigAndClient(&config, shared)
	return coreclient.New(client), err
}

// slimCodecs decode a Node without its images, resources and managed fields:
// most of its bytes. Decoding them only to drop them would be much of
// what a quiet controller does. It is safe because Nodes are only ever patched.
type slimCodecs struct{ runtime.NegotiatedSerializer }

func (c slimCodecs) DecoderToVersion(d runtime.Decoder, to runtime.GroupVersioner) runtime.Decoder {
	return slimDecoder{c.NegotiatedSerializer.DecoderToVersion(d, to)}
}

type slimDecoder struct{ runtime.Decoder }

func (d slimDecoder) Decode(data []byte, defaults *schema.GroupVersionKind, into runtime.Object) (runtime.Object, *schema.GroupVersionKind, error) {
	return d.Decoder.Decode(slim(data), defaults, into)
}

// How the API server's protobuf begins: its magic number, then version and kind.
const (
	wireMagic    = "k8s\x00"
	wireNode     = wireMagic + "\x0a\x0a\x0a\x02v1\x12\x04Node"
	wireNodeList = wireMagic + "\x0a\x0e\x0a\x02v1\x12\x08NodeList"
)

// cuts names the fields of a message to cut into, or with nil to leave out.
type cuts map[protowire.Number]cuts

// Field numbers from the API's .proto files, where they never change.
const (
	envelopeObject, listItems         = 2, 2
	nodeMetadata, nodeStatus          = 1, 3
	statusCapacity, statusAllocatable = 1, 2
	managedFields, statusImages       = 17, 8
)

// slim returns data as it is, unless that is a well-formed Node or list of them.
func slim(data []byte) []byte {
	isList := bytes.HasPrefix(data, []byte(wireNodeList))
	if !isList && !bytes.HasPrefix(data, []byte(wireNode)) {
		return data
	}
	object := cuts{nodeMetadata: {managedFields: nil}, nodeStatus: {statusCapacity: nil, statusAllocatable: nil, statusImages: nil}}
	if isList {
		object = cuts{listItems: object}
	}
	out := append(make([]byte, 0, len(data)/3), wireMagic...)
	if out, ok := (cuts{envelopeObject: object}).apply(out, data[len(wireMagic):]); ok {
		return out
	}
	return data
}

// apply appends what is left of message to out.
func (c cuts) apply(out, message []byte) (_ []byte, ok bool) {
	for len(message) > 0 {
		number, wireType, size := protowire.ConsumeField(message)
		if size < 0 {
			return nil, false
		}
		field := message[:size]
		message = message[size:]

		switch inner, named := c[number]; {
		case !named || wireType != protowire.BytesType:
			out = append(out, field...)
		case inner != nil:
			_, _, tag := protowire.ConsumeTag(field)
			value, _ := protowire.ConsumeBytes(field[tag:])
			out = append(out, field[:tag]...)
			start := len(out)
			if out, ok = inner.apply(out, value); !ok {
				return nil, false
			}
			out = slices.Insert(out, start, protowire.AppendVarint(nil, uint64(len(out)-start))...)
		}
	}
	return out, true
}
