package fleet

// Verdict is the result of a check.
type Verdict string

// The verdicts.
const (
	OK      Verdict = "ok"
	Warning Verdict = "warn"
	Failure Verdict = "FAIL"
)

// Finding is one line of a check.
type Finding struct {
	Verdict Verdict
	Subject string // what was checked: "rbac: create pods/eviction"
	Detail  string
	Fix     string // exactly what to do; empty if all is well
	// Stops is the work that cannot be done because of a Failure.
	Stops Work
}

// Work is a part of a retirement that needs permissions of its own.
type Work int

// The parts of a retirement, from none to all.
const (
	NoWork      Work = iota
	ReleaseWork      // deleting VMs and Nodes
	AllWork          // draining too
)
