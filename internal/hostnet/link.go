package hostnet

import (
	"net"
	"slices"
	"syscall"

	"golang.org/x/sys/unix"
)

// A Link is a path from an interface of this host to an interface of another.
type Link struct{ From, To Address }

// Links pairs the interfaces of two hosts, each at most once: those on one subnet, in order, and then those of one name,
// as the rails of a routed fabric are. Nothing says that a pair can talk, so the caller must check who answers.
func Links(local, peer []Address) []Link {
	var links []Link
	pair := func(fits func(from, to Address) bool) {
		for _, to := range peer {
			for _, from := range local {
				taken := slices.ContainsFunc(links, func(l Link) bool { return l.From.Interface == from.Interface || l.To.Interface == to.Interface })
				if !taken && from.isolation()+to.isolation() == 0 && !to.among(local) && fits(from, to) {
					links = append(links, Link{from, to})
				}
			}
		}
	}
	pair(func(from, to Address) bool { return from.Prefix.Contains(to.Prefix.Addr()) })
	pair(func(from, to Address) bool {
		return from.Interface == to.Interface && from.Prefix.Addr().Is4() == to.Prefix.Addr().Is4()
	})
	return links
}

// SeveralInterfaces reports whether addresses that other hosts may reach lie on more than one interface.
func SeveralInterfaces(addresses []Address) bool {
	usable := slices.DeleteFunc(slices.Clone(addresses), func(a Address) bool { return a.isolation() > 0 })
	return slices.ContainsFunc(usable, func(a Address) bool { return a.Interface != usable[0].Interface })
}

// Megabits returns the speed of the slower end, or 0 if either is unknown.
func (l Link) Megabits() int { return min(l.From.Megabits, l.To.Megabits) }

// Dialer returns a dialer whose connections leave by the link, even if another interface is on the same subnet.
func (l Link) Dialer() *net.Dialer {
	dialer := &net.Dialer{KeepAlive: -1}
	if l.From.Prefix.IsValid() {
		dialer.LocalAddr = &net.TCPAddr{IP: l.From.Prefix.Addr().AsSlice()}
		dialer.Control = func(_, _ string, socket syscall.RawConn) error {
			return socket.Control(func(fd uintptr) {
				_ = unix.BindToDevice(int(fd), l.From.Interface) // before Linux 5.7 only root may, and the routes decide
				_ = unix.SetsockoptInt(int(fd), unix.IPPROTO_IP, unix.IP_BIND_ADDRESS_NO_PORT, 1)
			})
		}
	}
	return dialer
}
