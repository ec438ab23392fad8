package testenv

import (
	"cmp"
	"os/exec"
	"syscall"
)

// dieWithParent has the child killed when its parent ends, unless the command names another signal.
func dieWithParent(cmd *exec.Cmd) {
	cmd.SysProcAttr = cmp.Or(cmd.SysProcAttr, &syscall.SysProcAttr{})
	cmd.SysProcAttr.Pdeathsig = cmp.Or(cmd.SysProcAttr.Pdeathsig, syscall.SIGKILL)
}
