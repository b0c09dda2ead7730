// Package ncclstatus queries the status service (RAS) that NCCL 2.24 and later runs inside its processes.
package ncclstatus

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/gorun-hpc/gorun/launcher/internal/tcptable"
)

const (
	defaultPort = 28028
	maxAnswer   = 256 << 10
	maxLines    = 10
	maxWidth    = 200
)

// Query returns NCCL's errors and warnings, or nil if none of the processes runs the service. setting is their NCCL_RAS_ADDR.
// Query connects only to a loopback port on which one of them listens, because on a shared host the port may belong to another
// job.
func Query(ctx context.Context, pids []int, setting string) []string {
	port := uint16(defaultPort)
	if _, text, err := net.SplitHostPort(setting); err == nil {
		number, _ := strconv.ParseUint(text, 10, 16)
		port = uint16(number)
	}
	for _, socket := range tcptable.Sockets() {
		address := loopbackFor(socket.Local.Addr().Unmap())
		isTheirs := func(pid int) bool { return hasSocket(pid, socket.Name) }
		if socket.IsListening && socket.Local.Port() == port && address.IsLoopback() && slices.ContainsFunc(pids, isTheirs) {
			return requestStatus(ctx, netip.AddrPortFrom(address, port))
		}
	}
	return nil
}

// loopbackFor returns a loopback address for one that stands for every interface, and any other as it is.
func loopbackFor(listening netip.Addr) netip.Addr {
	switch listening {
	case netip.IPv4Unspecified():
		return netip.AddrFrom4([4]byte{127, 0, 0, 1})
	case netip.IPv6Unspecified():
		return netip.IPv6Loopback()
	}
	return listening
}

func hasSocket(pid int, socket string) bool {
	descriptors, _ := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", pid))
	return slices.ContainsFunc(descriptors, func(path string) bool {
		target, _ := os.Readlink(path)
		return target == socket
	})
}

func requestStatus(ctx context.Context, address netip.AddrPort) []string {
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", address.String())
	if err != nil {
		return nil
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	// TIMEOUT is how many seconds NCCL waits for its peers.
	_, _ = io.WriteString(conn, "CLIENT PROTOCOL 2\nTIMEOUT 1\nSTATUS\n")
	answer := bufio.NewReader(io.LimitReader(conn, maxAnswer))
	if greeting, _ := answer.ReadString('\n'); !strings.HasPrefix(greeting, "SERVER PROTOCOL ") {
		return nil
	}
	text, _ := io.ReadAll(answer)
	return errorsAndWarnings(string(text))
}

// errorsAndWarnings returns the lines of the report's last two sections, Errors and Warnings.
func errorsAndWarnings(answer string) []string {
	_, text, complete := strings.Cut(answer, "\nErrors\n")
	if !complete {
		return []string{"its status did not come in time, as when a process does not answer; `ncclras` there waits longer"}
	}
	var lines []string
	for line := range strings.Lines(text) {
		line = strings.TrimRight(line, "=\r\n ")
		if line != "" && line != "Warnings" {
			lines = append(lines, strings.ToValidUTF8(line[:min(len(line), maxWidth)], "?"))
		}
	}
	switch {
	case lines == nil:
		return []string{"no errors or warnings"}
	case len(lines) > maxLines:
		return append(lines[:maxLines], "... (`ncclras` there gives the rest)")
	}
	return lines
}
