package history

import (
	"bytes"
	"cmp"
	"compress/gzip"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"node-recycler/internal/fleet"
)

const (
	// MaxAge is how long a retirement is kept.
	MaxAge = 8 * 24 * time.Hour
	// MaxSize is the most that is stored, after compression. It fits a ConfigMap.
	MaxSize = 900 << 10

	// These limit the text before compression. An empty object takes two bytes of text and
	// hundreds of memory, so the length alone would not limit the memory that reading takes.
	maxText    = 8 << 20
	maxObjects = 100_000
	maxValues  = 1_000_000

	version = 1
)

var errTooLarge = fmt.Errorf("it unpacks to more than the limit of %d MiB, %d JSON objects or %d values", maxText>>20, maxObjects, maxValues)

// header is the first line of the stored text. Each further line is a watchedLine or a fleet.Outcome.
type header struct {
	Version int       `json:"v"`
	CutAt   time.Time `json:"cutAt,omitzero"`
}

// watchedLine holds only one VM, because package json keeps a whole line in memory.
type watchedLine struct {
	Watched fleet.WatchedVM `json:"watched"`
}

// textLimit is a Writer that fails once the text is past a limit. It also counts
// braces and commas within strings, which are few.
type textLimit struct{ length, objects, values int }

func (l *textLimit) Write(text []byte) (int, error) {
	l.length += len(text)
	l.objects += bytes.Count(text, []byte("{"))
	l.values += bytes.Count(text, []byte(","))
	if l.length > maxText || l.objects > maxObjects || l.values > maxValues {
		return 0, errTooLarge
	}
	return len(text), nil
}

// Decode reads a stored history. Empty data is an empty history. Of one that is damaged,
// it returns the part before the damage together with the error.
func Decode(data []byte) (h History, err error) {
	if len(data) == 0 {
		return h, nil
	}
	text, err := gzip.NewReader(bytes.NewReader(data))
	if err != nil {
		return h, fmt.Errorf("not the gzip file that we write: %w", err)
	}
	lines := json.NewDecoder(io.TeeReader(text, &textLimit{}))
	var head header
	err = lines.Decode(&head)
	if err == nil && head.Version > version {
		return h, fmt.Errorf("format %d is %w", head.Version, fleet.ErrNewerFormat)
	}
	h.CutAt = head.CutAt
	for err == nil {
		err = h.addLine(lines)
	}
	switch {
	case errors.Is(err, errTooLarge):
		return History{}, err
	case !errors.Is(err, io.EOF):
		return h, fmt.Errorf("not the JSON that we write: %w", err)
	}
	return h, nil
}

func (h *History) addLine(lines *json.Decoder) error {
	var line struct {
		watchedLine
		fleet.Outcome
	}
	switch err := lines.Decode(&line); {
	case err != nil:
		return err
	case line.Watched.Node != "":
		h.Watched = append(h.Watched, line.Watched)
	case line.Node != "":
		h.Outcomes = append(h.Outcomes, line.Outcome)
	default:
		return errors.New("a retirement names no node")
	}
	return nil
}

// Encode returns the history as it is stored, without the retirements that are too old or do not fit.
func (h History) Encode(now time.Time) ([]byte, error) {
	drop := slices.IndexFunc(h.Outcomes, func(o fleet.Outcome) bool { return now.Sub(o.Ended) <= MaxAge })
	if drop < 0 {
		drop = len(h.Outcomes)
	}
	for {
		if drop > 0 {
			h.CutAt, h.Outcomes = fleet.Latest(h.CutAt, h.Outcomes[drop-1].Ended), h.Outcomes[drop:]
		}
		data, err := h.encode()
		if !errors.Is(err, errTooLarge) || len(h.Outcomes) == 0 {
			return data, err
		}
		drop = len(h.Outcomes)/20 + 1
	}
}

func (h History) encode() ([]byte, error) {
	var data bytes.Buffer
	zip := gzip.NewWriter(&data)
	lines := json.NewEncoder(io.MultiWriter(&textLimit{}, zip))
	err := lines.Encode(header{version, h.CutAt})
	for _, vm := range h.Watched {
		err = cmp.Or(err, lines.Encode(watchedLine{vm}))
	}
	for _, o := range h.Outcomes {
		err = cmp.Or(err, lines.Encode(o))
	}
	err = cmp.Or(err, zip.Close())
	if err == nil && data.Len() > MaxSize {
		err = errTooLarge
	}
	return data.Bytes(), err
}
