// Package hostnet describes a host's network, without DNS or any C library. It chooses the addresses by which hosts reach
// each other (address.go), pairs the interfaces of two hosts (link.go), keeps TCP listeners within the range that --ports
// gives (ports.go), and finds RDMA ports (rdma.go).
package hostnet

import (
	"cmp"
	"fmt"
	"net"
	"net/netip"
	"os"
	"slices"
	"strconv"
	"strings"
)

// An Address is one IP address of a host.
type Address struct {
	Interface string
	Prefix    netip.Prefix // the address, and the length of its subnet
	Megabits  int          // the link's speed in Mbit/s, or 0 if the driver gives none
}

// containerPrefixes start the names of bridges that look the same on every host and lead to none of the others.
var containerPrefixes = []string{"docker", "br-", "virbr", "veth", "cni", "podman", "lxcbr", "lxdbr", "flannel"}

// Addresses returns this host's addresses, best first. Each of allowed is an interface name or a CIDR
// prefix, and they are preferred in that order. With none, faster links come first and container
// bridges and loopback last. An entry that starts with ^ rules addresses out, but leaves loopback
// to a host that has nothing else.
func Addresses(allowed []string) ([]Address, error) {
	all, err := upAddresses()
	if err != nil {
		return nil, fmt.Errorf("listing network interfaces: %w", err)
	}
	return choose(all, allowed)
}

func choose(all []Address, allowed []string) ([]Address, error) {
	left, wanted := slices.Clone(all), []string{}
	for _, entry := range allowed {
		if unwanted, ok := strings.CutPrefix(entry, "^"); ok {
			left = slices.DeleteFunc(left, func(a Address) bool { return a.matches(unwanted) })
		} else {
			wanted = append(wanted, entry)
		}
	}
	if len(wanted) == 0 && len(left) == 0 {
		return slices.DeleteFunc(all, func(a Address) bool { return !a.Prefix.Addr().IsLoopback() }), nil
	} else if len(wanted) == 0 {
		return left, nil
	}
	var chosen []Address
	for _, want := range wanted {
		for _, a := range left {
			if a.matches(want) && !slices.Contains(chosen, a) {
				chosen = append(chosen, a)
			}
		}
	}
	if len(chosen) == 0 {
		return nil, fmt.Errorf("no interface matches --iface %s; choose among %v", strings.Join(allowed, ","), all)
	}
	return chosen, nil
}

func (a Address) matches(nameOrCIDR string) bool {
	subnet, _ := netip.ParsePrefix(nameOrCIDR) // a name gives the zero prefix, which contains nothing
	return a.Interface == nameOrCIDR || subnet.Contains(a.Prefix.Addr())
}

func (a Address) String() string { return a.Interface + "=" + a.Prefix.String() }

func upAddresses() ([]Address, error) {
	interfaces, err := net.Interfaces()
	if err != nil {
		return nil, err
	}
	var all []Address
	for _, link := range interfaces {
		if link.Flags&net.FlagUp == 0 {
			continue
		}
		addrs, err := link.Addrs()
		if err != nil {
			return nil, err
		}
		for _, addr := range addrs {
			if prefix, err := netip.ParsePrefix(addr.String()); err == nil && !prefix.Addr().IsLinkLocalUnicast() {
				all = append(all, Address{link.Name, prefix, megabits(link.Name)})
			}
		}
	}
	slices.SortStableFunc(all, func(a, b Address) int {
		return cmp.Or(
			cmp.Compare(a.isolation(), b.isolation()),
			cmp.Compare(b.Megabits, a.Megabits),
			cmp.Compare(a.Prefix.Addr().BitLen(), b.Prefix.Addr().BitLen()),
		)
	})
	return all, nil
}

// megabits returns a link's speed, or 0 where the driver gives none.
func megabits(name string) int {
	text, _ := os.ReadFile("/sys/class/net/" + name + "/speed")
	speed, _ := strconv.Atoi(strings.TrimSpace(string(text)))
	return max(speed, 0)
}

// isolation grows as an address gets less likely to be reachable from another host.
func (a Address) isolation() int {
	switch {
	case a.Prefix.Addr().IsLoopback():
		return 2
	case slices.ContainsFunc(containerPrefixes, func(p string) bool { return strings.HasPrefix(a.Interface, p) }):
		return 1
	}
	return 0
}

func (a Address) among(addresses []Address) bool {
	return slices.ContainsFunc(addresses, func(other Address) bool { return other.Prefix.Addr() == a.Prefix.Addr() })
}

// Candidates orders a peer's addresses for dialling from a host that has the local ones: those on a
// shared subnet, then routed ones, then unlikely ones. Last come those that this host has too, which
// are right only if both names lead to one machine; the caller must check who answers.
func Candidates(local, peer []Address) []Address {
	return slices.SortedStableFunc(slices.Values(peer), func(a, b Address) int { return cmp.Compare(a.distanceFrom(local), b.distanceFrom(local)) })
}

// BestForAll returns the peer's address that all the hosts are likeliest to reach. peer must not be empty.
func BestForAll(hosts [][]Address, peer []Address) Address {
	distance := func(a Address) (worst, total int) {
		for _, local := range hosts {
			worst, total = max(worst, a.distanceFrom(local)), total+a.distanceFrom(local)
		}
		return worst, total
	}
	return slices.MinFunc(peer, func(a, b Address) int {
		worstA, totalA := distance(a)
		worstB, totalB := distance(b)
		return cmp.Or(cmp.Compare(worstA, worstB), cmp.Compare(totalA, totalB))
	})
}

// distanceFrom grows as a host with the local addresses gets less likely to reach a.
func (a Address) distanceFrom(local []Address) int {
	switch {
	case a.among(local):
		return 3
	case a.isolation() > 0:
		return 2
	case slices.ContainsFunc(local, func(l Address) bool { return l.Prefix.Contains(a.Prefix.Addr()) }):
		return 0
	}
	return 1
}
