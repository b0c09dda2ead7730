// Package tcpowner tells which user of this machine is at the other end of a TCP connection. TCP carries no
// credentials, so the kernel is asked.
package tcpowner

import (
	"encoding/binary"
	"fmt"
	"net"
	"net/netip"
	"os"

	"golang.org/x/sys/unix"

	"github.com/gorun-hpc/gorun/launcher/internal/tcptable"
)

// socketID is the kernel's inet_diag_sockid, in network byte order.
type socketID struct {
	LocalPort, RemotePort [2]byte
	Local, Remote         [16]byte
	Interface             uint32
	Cookie                [2]uint32
}

// socketQuery is a netlink message that holds an inet_diag_req_v2.
type socketQuery struct {
	Header           unix.NlMsghdr
	Family, Protocol uint8
	_                [2]byte
	States           uint32
	ID               socketID
}

// socketReport is a netlink message that holds an inet_diag_msg.
type socketReport struct {
	Header     unix.NlMsghdr
	_          [4]byte
	ID         socketID
	_          [3]uint32
	UID, Inode uint32
}

// Nobody is the owner of a socket that is closed already, or is not in this machine's network namespace.
const Nobody = -1

// Find returns the id of the user whose socket has the address theirs, and is connected to ours.
func Find(theirs, ours *net.TCPAddr) (user int, err error) {
	const anything = ^uint32(0)
	query := socketQuery{Family: unix.AF_INET6, Protocol: unix.IPPROTO_TCP, States: anything}
	query.ID.Cookie = [2]uint32{anything, anything}
	query.Header = unix.NlMsghdr{Len: uint32(binary.Size(query)), Type: unix.SOCK_DIAG_BY_FAMILY, Flags: unix.NLM_F_REQUEST}
	binary.BigEndian.PutUint16(query.ID.LocalPort[:], uint16(theirs.Port))
	binary.BigEndian.PutUint16(query.ID.RemotePort[:], uint16(ours.Port))
	local, remote := theirs.IP, ours.IP
	if local.To4() != nil { // this also finds an IPv6 socket that has connected to an IPv4 address
		query.Family, local, remote = unix.AF_INET, local.To4(), remote.To4()
	}
	copy(query.ID.Local[:], local)
	copy(query.ID.Remote[:], remote)

	report, err := askKernel(query)
	switch {
	case err != nil || report.Header.Type != unix.SOCK_DIAG_BY_FAMILY:
		return findInTable(theirs, ours)
	case report.ID.RemotePort != query.ID.RemotePort: // it is a listener on that port
		return Nobody, nil
	case report.Inode == 0: // a socket that is closed already has no inode, and claims to be root's
		return Nobody, nil
	}
	return int(report.UID), nil
}

// findInTable reads the table of all sockets, which is slow but works in sandboxes that lack sock_diag.
func findInTable(local, remote *net.TCPAddr) (user int, err error) {
	sockets := tcptable.Sockets()
	if len(sockets) == 0 { // it would have our own end
		return Nobody, fmt.Errorf("finding who connected to port %d: /proc/self/net/tcp is empty or cannot be read", remote.Port)
	}
	same := func(listed netip.AddrPort, a *net.TCPAddr) bool {
		return int(listed.Port()) == a.Port && a.IP.Equal(listed.Addr().AsSlice())
	}
	for _, s := range sockets {
		if same(s.Local, local) && same(s.Remote, remote) && s.Name != "socket:[0]" {
			return s.User, nil
		}
	}
	return Nobody, nil
}

func askKernel(query socketQuery) (report socketReport, err error) {
	fd, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, unix.NETLINK_SOCK_DIAG)
	if err != nil {
		return report, err
	}
	socket := os.NewFile(uintptr(fd), "sock_diag")
	defer socket.Close()
	if err := binary.Write(socket, binary.NativeEndian, query); err != nil {
		return report, err
	}
	return report, binary.Read(socket, binary.NativeEndian, &report)
}
