package asg

import (
	"os/exec"
	"syscall"
)

// dieWithParent leaves nothing behind when a test binary is killed or panics.
func dieWithParent(cmd *exec.Cmd) {
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
}
