package pmix

import (
	"encoding/binary"
	"fmt"
	"net"
	"os"

	"golang.org/x/sys/unix"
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

// sameUser says whether the other end of a loopback connection is open and belongs to this user.
// TCP carries no credentials, and libpmix believes whatever a client claims, so the kernel is asked.
func sameUser(conn *net.TCPConn) (bool, error) {
	theirs, ours := conn.RemoteAddr().(*net.TCPAddr), conn.LocalAddr().(*net.TCPAddr)
	const anything = ^uint32(0)
	query := socketQuery{Family: unix.AF_INET, Protocol: unix.IPPROTO_TCP, States: anything, ID: socketID{Cookie: [2]uint32{anything, anything}}}
	query.Header = unix.NlMsghdr{Len: uint32(binary.Size(query)), Type: unix.SOCK_DIAG_BY_FAMILY, Flags: unix.NLM_F_REQUEST}
	binary.BigEndian.PutUint16(query.ID.LocalPort[:], uint16(theirs.Port))
	binary.BigEndian.PutUint16(query.ID.RemotePort[:], uint16(ours.Port))
	copy(query.ID.Local[:], theirs.IP.To4())
	copy(query.ID.Remote[:], ours.IP.To4())

	report, err := askKernel(query)
	if err != nil {
		return false, fmt.Errorf("finding who connected to the PMIx port: %w", err)
	}
	// A socket that is closed already has no inode, and claims to be root's.
	return report.Header.Type == unix.SOCK_DIAG_BY_FAMILY && report.Inode != 0 && int(report.UID) == os.Geteuid(), nil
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
