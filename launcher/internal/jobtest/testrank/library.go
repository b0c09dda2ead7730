package main

import (
	"log"
	"runtime"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/gorun-hpc/gorun/collective"
)

// mismatch makes a Reduce, from which the odd rank's call differs in what.
func mismatch(c *collective.Comm, what string, odd bool) error {
	values, op, root := make([]int32, 4), collective.Sum, 0
	if odd {
		switch what {
		case "call":
			return c.Barrier()
		case "type":
			return collective.Reduce(c, make([]float32, 4), make([]float32, 4), op, root)
		case "count":
			values = values[:3]
		case "zero":
			values = nil
		case "operator":
			op = collective.Max
		case "root":
			root = 1
		}
	}
	return collective.Reduce(c, values, values, op, root)
}

// bulk passes a buffer round the ring, and then sums it.
func bulk(c *collective.Comm, mebibytes int) {
	mine, theirs := make([]int32, mebibytes<<18), make([]int32, mebibytes<<18)
	for i := range mine {
		mine[i] = int32(i + c.Rank())
	}
	n := c.Size()
	previous := (c.Rank() + n - 1) % n
	_, err := collective.Sendrecv(c, theirs, previous, 0, mine, (c.Rank()+1)%n, 0)
	check(err)
	check(collective.Allreduce(c, mine, mine, collective.Sum))
	for i := range mine {
		if theirs[i] != int32(i+previous) || mine[i] != int32(n*i+n*(n-1)/2) {
			log.Fatalf("element %d is wrong", i)
		}
	}
}

// denySingleCopy forbids reading and writing other processes' memory, as containers do.
func denySingleCopy() error {
	const isCall, answer = unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K, unix.BPF_RET | unix.BPF_K
	filter := []unix.SockFilter{
		{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS}, // the call's number
		{Code: isCall, K: unix.SYS_PROCESS_VM_READV, Jt: 2},
		{Code: isCall, K: unix.SYS_PROCESS_VM_WRITEV, Jt: 1},
		{Code: answer, K: unix.SECCOMP_RET_ALLOW},
		{Code: answer, K: unix.SECCOMP_RET_ERRNO | uint32(unix.EPERM)},
	}
	program := unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	if err := unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0); err != nil {
		return err
	}
	if _, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, unix.SECCOMP_FILTER_FLAG_TSYNC, uintptr(unsafe.Pointer(&program))); errno != 0 {
		return errno
	}
	return nil
}
