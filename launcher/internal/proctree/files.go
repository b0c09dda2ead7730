package proctree

import (
	"errors"
	"io/fs"
	"os"
	"slices"
	"strconv"

	"golang.org/x/sys/unix"
)

// FileName returns the name that /proc gives to one of this process's descriptors, such as "pipe:[1234]".
func FileName(fd int) string {
	name, _ := os.Readlink("/proc/self/fd/" + strconv.Itoa(fd))
	return name
}

// HasWriter reports whether any process has the other end of a pipe or terminal open.
func HasWriter(fd int) bool {
	state := []unix.PollFd{{Fd: int32(fd)}}
	_, _ = unix.Poll(state, 0)
	return state[0].Revents&unix.POLLHUP == 0
}

// MayHold reports whether the process has a file open that has one of these names in /proc, or may have. Its standard input
// does not count, since that may be the same terminal as the output that it has redirected.
// A set-user-ID program hides its files, and a process that is exiting may just have passed them to a child.
func (p Process) MayHold(names []string) bool {
	descriptors, err := os.ReadDir(p.file("fd"))
	return err != nil || slices.ContainsFunc(descriptors, func(fd os.DirEntry) bool {
		name, err := os.Readlink(p.file("fd/" + fd.Name()))
		return errors.Is(err, fs.ErrPermission) || fd.Name() != "0" && slices.Contains(names, name)
	}) || Dying(p.PID)
}
