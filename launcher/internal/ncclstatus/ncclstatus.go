// Package ncclstatus queries the status service (RAS) that NCCL 2.24 and later runs inside its processes.
package ncclstatus

import (
	"bufio"
	"context"
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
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
	for socket, address := range loopbackListeners(port) {
		if slices.ContainsFunc(pids, func(pid int) bool { return hasSocket(pid, socket) }) {
			return requestStatus(ctx, netip.AddrPortFrom(address, port))
		}
	}
	return nil
}

// loopbackListeners finds the sockets that accept loopback connections on a port. It maps the name of each, as /proc/PID/fd
// shows it, to its address.
func loopbackListeners(port uint16) map[string]netip.Addr {
	const listening = "0A"
	found := map[string]netip.Addr{}
	for file, loopback := range map[string]netip.Addr{"tcp": netip.AddrFrom4([4]byte{127, 0, 0, 1}), "tcp6": netip.IPv6Loopback()} {
		table, _ := os.ReadFile("/proc/self/net/" + file)
		for line := range strings.Lines(string(table)) {
			fields := strings.Fields(line)
			if len(fields) < 10 || fields[3] != listening {
				continue
			}
			digits, ours := strings.CutSuffix(fields[1], fmt.Sprintf(":%04X", port))
			address := parseAddress(digits)
			if address.IsUnspecified() {
				address = loopback
			}
			if ours && address.IsLoopback() {
				found["socket:["+fields[9]+"]"] = address
			}
		}
	}
	return found
}

// parseAddress parses an address from /proc/net/tcp, which is written as 32-bit words in this machine's byte order.
func parseAddress(digits string) netip.Addr {
	raw, _ := hex.DecodeString(digits)
	for i := 0; i+4 <= len(raw); i += 4 {
		binary.NativeEndian.PutUint32(raw[i:], binary.BigEndian.Uint32(raw[i:]))
	}
	address, _ := netip.AddrFromSlice(raw)
	return address.Unmap()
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
