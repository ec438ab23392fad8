// Package steering tests, through the built binary, what an operator can see and
// do: recycle, pause and resume, the plan, the webhook and the demo's page. It
// has only tests.
package steering
