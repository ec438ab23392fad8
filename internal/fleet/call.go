package fleet

// Call is one request to an outside API, for metrics and readiness.
type Call struct {
	API string // "kubernetes", "gce" or "aws"
	// Err is nil if the API gave a normal answer. That includes "not found", a conflict, and
	// an eviction that a PDB refuses.
	Err error
}
