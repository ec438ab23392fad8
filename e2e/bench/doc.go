// Package bench measures the built binary, as the chart runs it, against a real
// API server. It prints a table of figures and targets, and a table of what
// workloads notice of a retirement. It sees the product from outside only: through
// /proc, the API server and the cloud stand-ins.
//
//	go test -run '^$' -bench . -benchtime 1x ./e2e/bench
//
// It needs Linux. A missed target is printed and fails nothing, as a busy machine
// misses them too. docs/performance.md has the method.
package bench
