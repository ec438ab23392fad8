//go:build !linux

package testenv

import "os/exec"

// Only Linux can do this. Elsewhere, children outlive a test process that is killed.
func dieWithParent(*exec.Cmd) {}
