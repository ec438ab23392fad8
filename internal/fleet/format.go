package fleet

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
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

	DoNotDisrupt = Prefix + "do-not-disrupt"
	// SoftTaint has the effect PreferNoSchedule. Its prefix keeps the cluster autoscaler from copying it to new nodes.
	SoftTaint = "status-taint.cluster-autoscaler.kubernetes.io/node-recycler"
	// NoticeTaintPrefix begins the keys of the taints of TAINT_NODE.
	NoticeTaintPrefix = "aws-node-termination-handler/"
	LegacyAnnotation  = "estafette.io/gke-preemptible-killer-state"
)

// MaxNotices is the most notices that one writer may keep on one Node.
const MaxNotices = 64

// The latest version of each stored format. Every earlier version is read whole.
//
// A release ignores fields that it does not know, and leaves a version that it
// does not know alone. So a new field needs no new version.
const (
	stateVersion    = 2
	noticesVersion  = 1
	ledgerVersion   = 1
	requestVersion  = 1
	steeringVersion = 2
)

// ErrNewerFormat marks stored state that only a later release can read.
var ErrNewerFormat = errors.New("written by a later release of node-recycler")

type versioned struct {
	Version int `json:"v"`
}

// storedState is State in either version. Version 1 records our marks inside the
// retirement. Version 2 has State.Owned, so a mark can exist without a retirement.
type storedState struct {
	versioned
	State
	Retirement *storedRetirement `json:"retirement,omitempty"`
}

type storedRetirement struct {
	Retirement
	OwnsCordon    bool `json:"ownsCordon,omitempty"`
	OwnsExclusion bool `json:"ownsExclusion,omitempty"`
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
	Now   bool      `json:"now,omitempty"`
	Force bool      `json:"force,omitempty"`
	Roll  bool      `json:"roll,omitempty"`
	Gap   string    `json:"gap,omitempty"` // such as "10m0s"
	At    time.Time `json:"at"`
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
func decode[T stored](text string, latest int) (T, error) {
	var value, none T
	var head versioned
	if err := json.Unmarshal([]byte(text), &head); err != nil {
		return none, fmt.Errorf("not the JSON that we write: %w", err)
	}
	if head.Version > latest {
		return none, fmt.Errorf("format %d is %w", head.Version, ErrNewerFormat)
	}
	if head.Version < 1 {
		return none, errors.New(`it lacks "v":1`)
	}
	if err := json.Unmarshal([]byte(text), &value); err != nil {
		return none, fmt.Errorf("not the JSON that we write: %w", err)
	}
	// Go reads some times that it refuses to write, such as one with the offset +24:00.
	if _, err := json.Marshal(value); err != nil {
		return none, fmt.Errorf("not the JSON that we write: %w", err)
	}
	return value, nil
}

// EncodeState returns the text of StateAnnotation.
func EncodeState(s State) (string, error) {
	stored := storedState{versioned: versioned{stateVersion}, State: s}
	if s.Retirement != nil {
		stored.Retirement = &storedRetirement{Retirement: *s.Retirement}
	}
	return encode(stored)
}

// DecodeState reads StateAnnotation.
func DecodeState(text string) (State, error) {
	stored, err := decode[storedState](text, stateVersion)
	s, r := stored.State, stored.Retirement
	if r == nil {
		return s, err
	}
	if !slices.Contains(storedPhases, r.Phase) || r.Started.IsZero() {
		return State{}, fmt.Errorf("its retirement has the unknown phase %q, or no start", r.Phase)
	}
	s.Retirement = &r.Retirement
	s.Owned.Cordon, s.Owned.Exclusion = s.Owned.Cordon || r.OwnsCordon, s.Owned.Exclusion || r.OwnsExclusion
	return s, nil
}

// EncodeNotices returns the text of one writer's notices annotation.
func EncodeNotices(notices []Notice) (string, error) {
	if err := checkNotices(notices); err != nil {
		return "", err
	}
	return encode(storedNotices{versioned{noticesVersion}, notices})
}

// DecodeNotices reads one writer's notices annotation. Agents run on every
// node, so nothing stored here can ask for an expiry, a repair or a recycle.
func DecodeNotices(text string) ([]Notice, error) {
	s, err := decode[storedNotices](text, noticesVersion)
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
	for _, notice := range notices {
		if !notice.Kind.FromCloud() {
			return fmt.Errorf("%q is not a kind of cloud notice", notice.Kind)
		}
	}
	return nil
}

// EncodeLedger returns the text of the controller's key in the ConfigMap.
func EncodeLedger(l Ledger) (string, error) { return encode(storedLedger{versioned{ledgerVersion}, l}) }

// DecodeLedger reads the controller's key in the ConfigMap.
func DecodeLedger(text string) (Ledger, error) {
	l, err := decode[storedLedger](text, ledgerVersion)
	return l.Ledger, err
}

// EncodeRequest returns the text of RequestAnnotation.
func EncodeRequest(r Request) (string, error) {
	stored := storedRequest{versioned: versioned{requestVersion}, Now: r.Now, Force: r.Force, Roll: r.Roll, At: r.At.UTC()}
	if r.Gap > 0 {
		stored.Gap = r.Gap.String()
	}
	return encode(stored)
}

// DecodeRequest reads RequestAnnotation. By hand, it is "true", "now" or "force", which is also now.
func DecodeRequest(text string) (Request, error) {
	switch strings.ToLower(strings.TrimSpace(text)) {
	case "", "false":
		return Request{}, nil
	case "true":
		return Request{ID: text}, nil
	case "now":
		return Request{ID: text, Now: true}, nil
	case "force":
		return Request{ID: text, Now: true, Force: true}, nil
	}
	r, err := decode[storedRequest](text, requestVersion)
	if err != nil {
		return Request{}, fmt.Errorf(`write "true", "now" or "force": %w`, err)
	}
	gap, err := time.ParseDuration(cmp.Or(r.Gap, "0s"))
	if err != nil || gap < 0 || gap > MaxGap {
		return Request{}, fmt.Errorf(`write its "gap" as a duration of at most %.0fh, such as "10m"`, MaxGap.Hours())
	}
	return Request{ID: text, Now: r.Now, Force: r.Force, Roll: r.Roll, Gap: gap, At: r.At}, nil
}

// EncodeSteering returns the text of the operators' key in the ConfigMap.
func EncodeSteering(s Steering) (string, error) {
	return encode(storedSteering{versioned{steeringVersion}, s})
}

// DecodeSteering reads the operators' key in the ConfigMap. By hand, it is "pause", "pause --soft" or
// "resume", and then any reason. Text that cannot be read counts as a pause.
func DecodeSteering(text string) Steering {
	word, reason, _ := strings.Cut(strings.TrimSpace(text), " ")
	switch strings.ToLower(word) {
	case "", "resume":
		return Steering{ID: text}
	case "pause":
		flag, rest, _ := strings.Cut(strings.TrimSpace(reason), " ")
		if strings.EqualFold(flag, "--soft") {
			return Steering{ID: text, Paused: true, Soft: true, Reason: strings.TrimSpace(rest)}
		}
		return Steering{ID: text, Paused: true, Reason: reason}
	}
	s, err := decode[storedSteering](text, steeringVersion)
	if err != nil {
		return Steering{ID: text, Paused: true, Reason: fmt.Sprintf(`the stored steering is unreadable (%v): write "pause" or "resume"`, err)}
	}
	s.ID = text
	return s.Steering
}
