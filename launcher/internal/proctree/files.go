package proctree

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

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

// OutputFiles returns the paths of the files that this user's running copies of this program are writing on this machine,
// by themselves or through tee.
func OutputFiles() map[string]bool {
	self, written := programName(os.Getpid()), map[string]bool{}
	var tees []int
	for _, pid := range numberedEntries("/proc") {
		switch programName(pid) {
		case "": // it is another user's
		case self:
			addWritten(written, pid)
		case "tee":
			tees = append(tees, pid)
		}
	}
	for _, pid := range tees {
		if input, _ := os.Readlink(Process{PID: pid}.file("fd/0")); written[input] {
			addWritten(written, pid)
		}
	}
	return written
}

func programName(pid int) string {
	path, _ := Process{PID: pid}.Executable()
	_, name := filepath.Split(strings.TrimSuffix(path, " (deleted)"))
	return name
}

// addWritten adds the names of what a process has open only for writing. It touches no file, whose server might not answer.
func addWritten(names map[string]bool, pid int) {
	dir := Process{PID: pid}.file("fd")
	for _, fd := range numberedEntries(dir) {
		link := dir + "/" + strconv.Itoa(fd)
		name, err := os.Readlink(link)
		if err != nil {
			continue
		}
		if info, err := os.Lstat(link); err == nil && info.Mode()&0o600 == 0o200 { // the link's mode shows how it was opened
			names[name] = true
		}
	}
}
