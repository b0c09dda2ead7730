package pmi1

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"

	"golang.org/x/sys/unix"
)

// A rankConn is the server's end of a rank's socket, which must have SO_PASSCRED. Any of the rank's processes may hold
// the other end, so it notes which of them has written last.
type rankConn struct {
	*os.File
	sender int32 // a process id, or 0
}

func (c *rankConn) Read(data []byte) (n int, err error) {
	raw, err := c.SyscallConn()
	if err != nil {
		return 0, err
	}
	control, controlSize := make([]byte, unix.CmsgSpace(unix.SizeofUcred)), 0
	closed := raw.Read(func(fd uintptr) bool {
		n, controlSize, _, _, err = unix.Recvmsg(int(fd), data, control, unix.MSG_CMSG_CLOEXEC)
		return !errors.Is(err, unix.EAGAIN)
	})
	if n <= 0 {
		return 0, cmp.Or(closed, err, io.EOF)
	}
	messages, _ := unix.ParseSocketControlMessage(control[:controlSize]) // the kernel wrote them
	for _, message := range messages {
		if credentials, err := unix.ParseUnixCredentials(&message); err == nil {
			c.sender = credentials.Pid
		}
	}
	return n, nil
}

// senderIsIsolated reports whether the last sender has a /dev/shm other than the host's, as under Apptainer's --contain.
func (c *rankConn) senderIsIsolated() bool {
	ours, ourErr := os.Stat("/dev/shm")
	theirs, theirErr := os.Stat(fmt.Sprintf("/proc/%d/root/dev/shm", c.sender))
	return ourErr == nil && theirErr == nil && !os.SameFile(ours, theirs)
}
