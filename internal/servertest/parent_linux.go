package servertest

import "syscall"

// endWithParent keeps a test that is killed from leaving its server behind.
func endWithParent(attr *syscall.SysProcAttr) { attr.Pdeathsig = syscall.SIGKILL }
