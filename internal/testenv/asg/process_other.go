//go:build !linux

package asg

import "os/exec"

func dieWithParent(*exec.Cmd) {}
