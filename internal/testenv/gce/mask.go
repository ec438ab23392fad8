package gce

import (
	"encoding/json"
	"strings"
)

// mask is a field mask such as a,b.c or a,b/c,d(e,f). An empty one keeps everything.
// It is honoured so that a client that forgets to ask for a field does not get it.
type mask map[string]mask

func parseMask(fields string) mask {
	root := mask{}
	open, at := []mask{root}, root
	for fields != "" {
		end := strings.IndexAny(fields+",", ",./()")
		if name := fields[:end]; name != "" {
			if at[name] == nil {
				at[name] = mask{}
			}
			at = at[name]
		}
		if end == len(fields) {
			break
		}
		switch fields[end] {
		case '(':
			open = append(open, at)
		case ')':
			open = open[:max(1, len(open)-1)]
		case ',':
			at = open[len(open)-1]
		}
		fields = fields[end+1:]
	}
	return root
}

func (m mask) apply(value []byte) []byte {
	var list []json.RawMessage
	var object map[string]json.RawMessage
	switch {
	case len(m) == 0:
	case value[0] == '[' && json.Unmarshal(value, &list) == nil:
		for i := range list {
			list[i] = m.apply(list[i])
		}
		return marshal(list)
	case value[0] == '{' && json.Unmarshal(value, &object) == nil:
		for name, field := range object {
			if sub, ok := m[name]; ok {
				object[name] = sub.apply(field)
			} else {
				delete(object, name)
			}
		}
		return marshal(object)
	}
	return value
}
