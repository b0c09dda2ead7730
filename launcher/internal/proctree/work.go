package proctree

import (
	"errors"
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// CPUTicksByThread returns the CPU time that each of the process's threads has used, by the thread's id.
func (p Process) CPUTicksByThread() map[int]int {
	ticks := map[int]int{}
	for _, id := range Threads(p.PID) {
		if thread, ok := readStat(id, p.file("task/"+strconv.Itoa(id)+"/stat")); ok {
			ticks[id] = thread.CPUTicks
		}
	}
	return ticks
}

var errStalled = errors.New("a TCP connection is sending lost data again")

// BytesMoved returns a count that grows with all that the process reads and writes, in files, pipes and TCP connections.
// It fails while the network holds up a transfer, because a count that stands still would then not mean that the process is idle.
func (p Process) BytesMoved() (uint64, error) {
	counters, err := os.ReadFile(p.file("io"))
	if err != nil {
		return 0, err
	}
	total, err := p.tcpBytes() // the kernel's counters leave out send and recv
	for line := range strings.Lines(string(counters)) {
		switch name, value, _ := strings.Cut(strings.TrimSpace(line), ": "); name {
		case "rchar", "wchar", "read_bytes", "write_bytes": // the last two include asynchronous I/O
			count, _ := strconv.ParseUint(value, 10, 64)
			total += count
		}
	}
	return total, err
}

// tcpBytes returns how much the process's open connections have carried. It needs Linux 5.6.
func (p Process) tcpBytes() (total uint64, _ error) {
	descriptors, err := os.ReadDir(p.file("fd"))
	if err != nil {
		return 0, err
	}
	process, err := unix.PidfdOpen(p.PID, 0)
	if err != nil {
		return 0, err
	}
	defer unix.Close(process)
	for _, descriptor := range descriptors {
		if name, _ := os.Readlink(p.file("fd/" + descriptor.Name())); !strings.HasPrefix(name, "socket:") {
			continue
		}
		number, _ := strconv.Atoi(descriptor.Name())
		socket, err := unix.PidfdGetfd(process, number, 0)
		if err != nil {
			return 0, err
		}
		info, err := unix.GetsockoptTCPInfo(socket, unix.IPPROTO_TCP, unix.TCP_INFO)
		_ = unix.Close(socket)
		if err != nil { // it is not TCP
			continue
		}
		if info.Retransmits > 0 {
			return 0, errStalled
		}
		total += info.Bytes_acked + info.Bytes_received
	}
	return total, nil
}
