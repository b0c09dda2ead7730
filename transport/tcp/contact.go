package tcp

import (
	"context"
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/gorun-hpc/gorun/internal/hostnet"
)

// maxAddresses bounds the addresses in a contact. It is large, because a host's slowest address may be the only one that
// other hosts can reach.
const maxAddresses = 256

// A contact is where a rank listens.
type contact struct {
	addresses []hostnet.Address
	ports     []uint16 // one for each address
}

func (c *contact) add(address hostnet.Address, port uint16) {
	c.addresses, c.ports = append(c.addresses, address), append(c.ports, port)
}

// at returns what to dial for one of the addresses.
func (c *contact) at(address hostnet.Address) string {
	return netip.AddrPortFrom(address.Prefix.Addr(), c.ports[slices.Index(c.addresses, address)]).String()
}

// format writes "PORT,PREFIX,INTERFACE,MEGABITS" for each address, with spaces between them.
func (c *contact) format() string {
	var parts []string
	for i, a := range c.addresses {
		parts = append(parts, fmt.Sprintf("%d,%v,%s,%d", c.ports[i], a.Prefix, a.Interface, a.Megabits))
	}
	return strings.Join(parts, " ")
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
		c.add(hostnet.Address{Interface: name, Prefix: prefix, Megabits: megabits}, uint16(port))
	}
	return c, nil
}

// lookup returns another rank's contact, waiting until it has one.
func (n *Network) lookup(ctx context.Context, rank int) (contact, error) {
	text, err := n.config.Lookup(ctx, rank)
	if err != nil {
		return contact{}, err
	}
	return parseContact(text)
}
