package tcp

import (
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/gorun-hpc/gorun/internal/hostnet"
)

// maxEndpoints bounds the addresses in a contact. It is large, because a host's slowest address may be the only one that
// other hosts can reach.
const maxEndpoints = 256

// An endpoint is one address at which a rank listens.
type endpoint struct {
	hostnet.Address
	port uint16
}

func (e endpoint) String() string { return netip.AddrPortFrom(e.Prefix.Addr(), e.port).String() }

// formatContact writes "PORT,PREFIX,INTERFACE,MEGABITS" for each endpoint, with spaces between them.
func formatContact(endpoints []endpoint) string {
	var parts []string
	for _, e := range endpoints {
		parts = append(parts, fmt.Sprintf("%d,%v,%s,%d", e.port, e.Prefix, e.Interface, e.Megabits))
	}
	return strings.Join(parts, " ")
}

// A contact is where a rank listens.
type contact struct {
	addresses []hostnet.Address
	ports     []uint16
}

func parseContact(text string) (contact, error) {
	var c contact
	for part := range strings.SplitSeq(text, " ") {
		portText, rest, _ := strings.Cut(part, ",")
		prefixText, rest, _ := strings.Cut(rest, ",")
		name, speedText, _ := strings.Cut(rest, ",")
		port, portErr := strconv.ParseUint(portText, 10, 16)
		prefix, prefixErr := netip.ParsePrefix(prefixText)
		if portErr != nil || prefixErr != nil {
			return c, fmt.Errorf("its address %q is not one that this version of the library can read", part)
		}
		megabits, _ := strconv.Atoi(speedText) // 0 stands for unknown
		c.addresses = append(c.addresses, hostnet.Address{Interface: name, Prefix: prefix, Megabits: megabits})
		c.ports = append(c.ports, uint16(port))
	}
	return c, nil
}

func (c contact) at(address hostnet.Address) endpoint {
	return endpoint{address, c.ports[slices.Index(c.addresses, address)]}
}

// candidates returns a contact's endpoints in the order in which a host with the local addresses should try them.
func candidates(text string, local []hostnet.Address) ([]endpoint, error) {
	c, err := parseContact(text)
	if err != nil {
		return nil, err
	}
	var ordered []endpoint
	for _, address := range hostnet.Candidates(local, c.addresses) {
		ordered = append(ordered, c.at(address))
	}
	return ordered, nil
}
