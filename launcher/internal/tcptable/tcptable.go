// Package tcptable reads the kernel's table of TCP sockets, which has those of every user. Reading it takes milliseconds.
package tcptable

import (
	"encoding/binary"
	"encoding/hex"
	"net/netip"
	"os"
	"strconv"
	"strings"
)

// listening is how the table writes that state.
const listening = "0A"

// A Socket is one row of the table.
type Socket struct {
	Name          string // as /proc/PID/fd shows it
	Local, Remote netip.AddrPort
	IsListening   bool
	User          int
}

// Sockets returns the IPv4 and IPv6 sockets of this network namespace. The end of a connection that closed it first
// stays among them for a minute.
func Sockets() (sockets []Socket) {
	for _, file := range []string{"tcp", "tcp6"} {
		table, _ := os.ReadFile("/proc/self/net/" + file) // a host may have no IPv6
		for line := range strings.Lines(string(table)) {
			if fields := strings.Fields(line); len(fields) >= 10 && fields[0] != "sl" {
				local, remote := parseAddress(fields[1]), parseAddress(fields[2])
				user, _ := strconv.Atoi(fields[7])
				sockets = append(sockets, Socket{"socket:[" + fields[9] + "]", local, remote, fields[3] == listening, user})
			}
		}
	}
	return sockets
}

// parseAddress parses an address and its port. The address is written as 32-bit words in this machine's byte order.
func parseAddress(text string) netip.AddrPort {
	digits, portDigits, _ := strings.Cut(text, ":")
	raw, _ := hex.DecodeString(digits)
	for i := 0; i+4 <= len(raw); i += 4 {
		binary.NativeEndian.PutUint32(raw[i:], binary.BigEndian.Uint32(raw[i:]))
	}
	address, _ := netip.AddrFromSlice(raw)
	port, _ := strconv.ParseUint(portDigits, 16, 16)
	return netip.AddrPortFrom(address, uint16(port))
}
