package fleet

import "slices"

// AvoidHoursAnnotation is on a Namespace. It has rules like those of AVOID_HOURS.
const AvoidHoursAnnotation = "node-recycler/avoid-hours"

// Namespace is a Namespace that has the AvoidHoursAnnotation.
type Namespace struct {
	Name, UID string
	// AvoidHours is the annotation's text. It has not been checked.
	AvoidHours string
	// Refused says why the annotation is ignored whatever it says, such as a limit. AvoidHours is empty then.
	Refused string
}

// Namespaces are the Namespaces that have the AvoidHoursAnnotation. The zero value is none.
type Namespaces struct {
	// List is sorted by name, and is never changed.
	List  []Namespace
	State ReadState
}

// Equal reports whether nothing has changed.
func (n Namespaces) Equal(other Namespaces) bool {
	return n.State == other.State && slices.Equal(n.List, other.List)
}

// ReadState says whether the Namespaces and their pods are known.
type ReadState uint8

// The states.
const (
	Read       ReadState = iota
	Reading              // the first lists have not been answered yet
	Unreadable           // a list was denied, or has never succeeded
)
