package proctree

import "golang.org/x/sys/unix"

// A GroupKill has the kernel kill a process group when this process dies. It is to a group what the parent-death signal
// is to one child. The group's processes can see nothing of it.
//
// It is a pair of connected sockets that only this process holds, and that carry no data. Each is set to signal the
// group when the other is closed, because the order in which the kernel closes them is not defined.
type GroupKill struct{ sockets []int }

// KillGroupOnDeath arms a GroupKill. If the host does not allow one, the result does nothing.
func KillGroupOnDeath(group int) GroupKill {
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return GroupKill{}
	}
	for _, socket := range pair {
		_, _ = unix.FcntlInt(uintptr(socket), unix.F_SETOWN, -group)
		_, _ = unix.FcntlInt(uintptr(socket), unix.F_SETSIG, int(unix.SIGKILL))
		_, _ = unix.FcntlInt(uintptr(socket), unix.F_SETFL, unix.O_ASYNC)
	}
	return GroupKill{sockets: pair[:]}
}

// Cancel lets the group outlive this process. It may be called again.
func (k *GroupKill) Cancel() {
	for _, socket := range k.sockets { // both, before either is closed
		_, _ = unix.FcntlInt(uintptr(socket), unix.F_SETFL, 0)
	}
	for _, socket := range k.sockets {
		_ = unix.Close(socket)
	}
	k.sockets = nil
}
