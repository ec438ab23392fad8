package fleet

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"
)

// The names under which state is stored. Each has one writer.
const (
	Prefix = "node-recycler/"

	StateAnnotation   = Prefix + "state"   // the controller
	RequestAnnotation = Prefix + "recycle" // an operator
	// NoticesPrefix, followed by a writer's name, is that writer's annotation.
	NoticesPrefix = Prefix + "notices-"
	AgentNotices  = NoticesPrefix + "agent"
	QueueNotices  = NoticesPrefix + "queue"

	DoNotDisrupt     = Prefix + "do-not-disrupt"
	LegacyAnnotation = "estafette.io/gke-preemptible-killer-state"
)

const (
	formatVersion = 1
	// MaxNotices is the most notices that one writer may keep on one Node.
	MaxNotices = 64
)

// ErrNewerFormat marks stored state that only a later release can read.
var ErrNewerFormat = errors.New("written by a later release of node-recycler")

type versioned struct {
	Version int `json:"v"`
}

type storedState struct {
	versioned
	State
}

type storedNotices struct {
	versioned
	Notices []Notice `json:"notices"`
}

type storedLedger struct {
	versioned
	Ledger
}

type storedRequest struct {
	versioned
	Now bool      `json:"now,omitempty"`
	At  time.Time `json:"at"`
}

type storedSteering struct {
	versioned
	Steering
}

type stored interface {
	storedState | storedNotices | storedLedger | storedRequest | storedSteering
}

func encode[T stored](value T) (string, error) {
	text, err := json.Marshal(value)
	if err != nil {
		return "", fmt.Errorf("encode state: %w", err)
	}
	return string(text), nil
}

// decode reads the version first, as a later format may not fit T at all.
func decode[T stored](text string) (T, error) {
	var value, none T
	var head versioned
	if err := json.Unmarshal([]byte(text), &head); err != nil {
		return none, fmt.Errorf("not the JSON that we write: %w", err)
	}
	if head.Version > formatVersion {
		return none, fmt.Errorf("format %d is %w", head.Version, ErrNewerFormat)
	}
	if head.Version != formatVersion {
		return none, fmt.Errorf(`it lacks "v":%d`, formatVersion)
	}
	if err := json.Unmarshal([]byte(text), &value); err != nil {
		return none, fmt.Errorf("not the JSON that we write: %w", err)
	}
	return value, nil
}

// EncodeState returns the text of StateAnnotation.
func EncodeState(s State) (string, error) { return encode(storedState{versioned{formatVersion}, s}) }

// DecodeState reads StateAnnotation.
func DecodeState(text string) (State, error) {
	s, err := decode[storedState](text)
	if r := s.Retirement; r != nil {
		known := r.Phase == Draining || r.Phase == Detaching || r.Phase == Releasing || r.Phase == Waiting
		if !known || r.Started.IsZero() {
			return State{}, fmt.Errorf("a retirement in phase %q makes no sense", r.Phase)
		}
	}
	return s.State, err
}

// EncodeNotices returns the text of one writer's notices annotation.
func EncodeNotices(notices []Notice) (string, error) {
	if err := checkNotices(notices); err != nil {
		return "", err
	}
	return encode(storedNotices{versioned{formatVersion}, notices})
}

// DecodeNotices reads one writer's notices annotation. Agents run on every
// node, so nothing stored here can ask for an expiry, a repair or a recycle.
func DecodeNotices(text string) ([]Notice, error) {
	s, err := decode[storedNotices](text)
	if err == nil {
		err = checkNotices(s.Notices)
	}
	if err != nil {
		return nil, err
	}
	return s.Notices, nil
}

func checkNotices(notices []Notice) error {
	if len(notices) > MaxNotices {
		return fmt.Errorf("%d notices are more than the limit of %d", len(notices), MaxNotices)
	}
	for _, c := range notices {
		if !c.Kind.FromCloud() {
			return fmt.Errorf("%q is not a kind of cloud notice", c.Kind)
		}
	}
	return nil
}

// EncodeLedger returns the text of the controller's key in the ConfigMap.
func EncodeLedger(l Ledger) (string, error) { return encode(storedLedger{versioned{formatVersion}, l}) }

// DecodeLedger reads the controller's key in the ConfigMap.
func DecodeLedger(text string) (Ledger, error) {
	l, err := decode[storedLedger](text)
	return l.Ledger, err
}

// EncodeRequest returns the text of RequestAnnotation.
func EncodeRequest(now bool, at time.Time) (string, error) {
	return encode(storedRequest{versioned{formatVersion}, now, at.UTC()})
}

// DecodeRequest reads RequestAnnotation. By hand, it is "true" or "now".
func DecodeRequest(text string) (Request, error) {
	switch strings.ToLower(strings.TrimSpace(text)) {
	case "", "false":
		return Request{}, nil
	case "true":
		return Request{ID: text}, nil
	case "now":
		return Request{ID: text, Now: true}, nil
	}
	r, err := decode[storedRequest](text)
	if err != nil {
		return Request{}, fmt.Errorf(`write "true" or "now": %w`, err)
	}
	return Request{ID: text, Now: r.Now, At: r.At}, nil
}

// EncodeSteering returns the text of the operators' key in the ConfigMap.
func EncodeSteering(s Steering) (string, error) {
	return encode(storedSteering{versioned{formatVersion}, s})
}

// DecodeSteering reads the operators' key in the ConfigMap. By hand, it is
// "pause" or "resume", and then any reason. What cannot be read was probably
// meant as a pause, and is one.
func DecodeSteering(text string) Steering {
	word, reason, _ := strings.Cut(strings.TrimSpace(text), " ")
	switch strings.ToLower(word) {
	case "", "resume":
		return Steering{ID: text}
	case "pause":
		return Steering{ID: text, Paused: true, Reason: reason}
	}
	s, err := decode[storedSteering](text)
	if err != nil {
		return Steering{ID: text, Paused: true, Reason: fmt.Sprintf(`the stored steering is unreadable (%v): write "pause" or "resume"`, err)}
	}
	s.ID = text
	return s.Steering
}
