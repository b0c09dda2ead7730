package pmix

import (
	"encoding/binary"
	"fmt"
	"net"
	"os"
	"strings"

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

// sameUser says whether the other end of the loopback connection between two addresses is open and belongs to this user.
// TCP carries no credentials, and libpmix believes whatever a client claims, so the kernel is asked.
func sameUser(theirs, ours *net.TCPAddr) (bool, error) {
	const anything = ^uint32(0)
	query := socketQuery{Family: unix.AF_INET, Protocol: unix.IPPROTO_TCP, States: anything}
	query.ID.Cookie = [2]uint32{anything, anything}
	query.Header = unix.NlMsghdr{Len: uint32(binary.Size(query)), Type: unix.SOCK_DIAG_BY_FAMILY, Flags: unix.NLM_F_REQUEST}
	binary.BigEndian.PutUint16(query.ID.LocalPort[:], uint16(theirs.Port))
	binary.BigEndian.PutUint16(query.ID.RemotePort[:], uint16(ours.Port))
	copy(query.ID.Local[:], theirs.IP.To4())
	copy(query.ID.Remote[:], ours.IP.To4())

	if report, err := askKernel(query); err == nil && report.Header.Type == unix.SOCK_DIAG_BY_FAMILY {
		return report.ID.RemotePort == query.ID.RemotePort && isOurs(report.UID, uint64(report.Inode)), nil
	}
	return listedAsOurs(theirs, ours)
}

// isOurs reports whether a socket is this user's. One that is closed already has no inode, and claims to be root's.
func isOurs(uid uint32, inode uint64) bool { return inode != 0 && int(uid) == os.Geteuid() }

// listedAsOurs reads the table of all sockets, which is slow but works in sandboxes that lack sock_diag.
func listedAsOurs(local, remote *net.TCPAddr) (bool, error) {
	table, err := os.ReadFile("/proc/net/tcp")
	if err != nil {
		return false, fmt.Errorf("finding who connected to the PMIx port: %w", err)
	}
	listed := func(a *net.TCPAddr) string {
		return fmt.Sprintf("%08X:%04X", binary.NativeEndian.Uint32(a.IP.To4()), a.Port)
	}
	_, row, _ := strings.Cut(string(table), " "+listed(local)+" "+listed(remote)+" ")
	var other string
	var uid uint32
	var inode uint64
	_, err = fmt.Sscan(row, &other, &other, &other, &other, &uid, &other, &inode)
	return err == nil && isOurs(uid, inode), nil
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
