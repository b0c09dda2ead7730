package bootstrap

import (
	"bytes"
	"context"
	"fmt"
	"net"
	"os"
	"strconv"
)

// AloneAddress returns the socket at which the agent with a process id hears of programs that run as a job of one rank.
func AloneAddress(pid int) string { return "@gorun/alone/" + strconv.Itoa(pid) }

// reportAlone tells the nearest agent among this process's ancestors, if there is one, that the process has no launcher's
// variables. A wrapper such as env -i may have dropped them, and the agent judges whether that is a fault.
func reportAlone(ctx context.Context) {
	for pid := os.Getppid(); pid > 1; pid = parentOf(pid) {
		if reportAloneTo(ctx, pid) {
			return
		}
	}
}

// reportAloneTo reports whether a process is an agent. It returns once that has taken note.
func reportAloneTo(ctx context.Context, pid int) bool {
	conn, err := net.DialUnix("unix", nil, &net.UnixAddr{Name: AloneAddress(pid)})
	if err != nil {
		return false
	}
	defer conn.Close()
	if peer, err := Peer(conn); err != nil || int(peer.Pid) != pid {
		return false
	}
	stop := context.AfterFunc(ctx, func() { _ = conn.Close() })
	defer stop()
	_, _ = conn.Read(make([]byte, 1)) // the agent only closes the connection
	return true
}

// parentOf returns the id of a process's parent, or 0.
func parentOf(pid int) (parent int) {
	status, _ := os.ReadFile("/proc/" + strconv.Itoa(pid) + "/status")
	_, rest, _ := bytes.Cut(status, []byte("\nPPid:"))
	_, _ = fmt.Sscan(string(rest), &parent)
	return parent
}
