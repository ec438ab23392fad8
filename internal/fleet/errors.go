package fleet

import "errors"

// Adapters wrap these errors, so that a caller can tell one failure from
// another. Any other error is transient and leaves the outcome unknown.
var (
	// ErrGone means that the object, VM, operation or lifecycle action does not exist.
	ErrGone = errors.New("gone")
	// ErrConflict means that a precondition failed: read again, and decide again.
	ErrConflict = errors.New("changed meanwhile")
	// ErrDenied means that valid credentials lack a permission. Nothing was done.
	ErrDenied = errors.New("permission denied")
	// ErrRefused means that a request was rejected, or that its operation failed.
	// Nothing was done.
	ErrRefused = errors.New("refused")
	// ErrRateLimited means that the same request may succeed later.
	ErrRateLimited = errors.New("rate limited")
	// ErrCredentials means that there are no credentials, or bad ones.
	ErrCredentials = errors.New("no usable credentials")
)

// BlockedError is an eviction that a PDB or an admission webhook does not allow now.
type BlockedError struct{ Blocker }

func (e *BlockedError) Error() string { return "blocked by " + e.By }

// Permanent reports whether the same request would fail again until a person
// changes something.
func Permanent(err error) bool { return errors.Is(err, ErrRefused) || errors.Is(err, ErrDenied) }

// IgnoreGone returns nil for ErrGone, and any other error as it is.
func IgnoreGone(err error) error {
	if errors.Is(err, ErrGone) {
		return nil
	}
	return err
}
