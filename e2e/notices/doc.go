// Package notices tests, through the built binary, what becomes of each cloud
// notice: from a metadata server, a queue, Compute or a label, to the drain and
// the release. It has only tests.
package notices
