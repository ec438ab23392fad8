package fleet

// Call is one request to an outside API, for metrics and readiness.
type Call struct {
	API string // "kubernetes", "gce" or "aws"
	// Err is nil if the API answered in the normal way, as it also does when it
	// says that something is gone, has changed, or is blocked by a budget.
	Err error
}
