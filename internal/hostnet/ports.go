package hostnet

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"math/rand/v2"
	"net"
	"os"
	"strconv"
	"strings"
	"syscall"
)

// PortsVariable carries the range to ranks.
const PortsVariable = "GORUN_PORTS"

// A PortRange holds the ports from Low to High. The zero PortRange leaves the choice to the kernel.
type PortRange struct{ Low, High uint16 }

// ParsePorts reads "LOW-HIGH", or a single port.
func ParsePorts(text string) (PortRange, error) {
	first, last, ranged := strings.Cut(text, "-")
	if !ranged {
		last = first
	}
	low, lowErr := strconv.ParseUint(strings.TrimSpace(first), 10, 16)
	high, highErr := strconv.ParseUint(strings.TrimSpace(last), 10, 16)
	if lowErr != nil || highErr != nil || low == 0 || low > high {
		return PortRange{}, errors.New("want ports from 1 to 65535, the lower first, as in 50000-50099")
	}
	return PortRange{uint16(low), uint16(high)}, nil
}

// PortsFromEnvironment returns the range that this rank was given, if any.
func PortsFromEnvironment() (PortRange, error) {
	text := os.Getenv(PortsVariable)
	if text == "" {
		return PortRange{}, nil
	}
	r, err := ParsePorts(text)
	if err != nil {
		return r, fmt.Errorf("%s=%q: %w", PortsVariable, text, err)
	}
	return r, nil
}

func (r PortRange) String() string { return fmt.Sprintf("%d-%d", r.Low, r.High) }

// All yields each port once. It begins at a random one, since ranks start together and would collide if all began at Low.
func (r PortRange) All() iter.Seq[uint16] {
	return func(yield func(uint16) bool) {
		size := max(int(r.High)-int(r.Low), 0) + 1
		first := rand.N(size)
		for i := range size {
			if !yield(r.Low + uint16((first+i)%size)) {
				return
			}
		}
	}
}

// Listen listens on a free port of the range. An empty address means all of the host's addresses.
func (r PortRange) Listen(address string) (*net.TCPListener, error) {
	config := net.ListenConfig{KeepAlive: -1} // the callers have heartbeats of their own
	config.SetMultipathTCP(false)
	for port := range r.All() {
		listener, err := config.Listen(context.Background(), "tcp", net.JoinHostPort(address, strconv.Itoa(int(port))))
		if err == nil {
			return listener.(*net.TCPListener), nil
		}
		if r == (PortRange{}) || !errors.Is(err, syscall.EADDRINUSE) && !errors.Is(err, syscall.EACCES) {
			return nil, err
		}
	}
	return nil, fmt.Errorf("every port of %v is in use or reserved for root; widen --ports", r)
}

// PortOf returns a listener's port.
func PortOf(listener *net.TCPListener) uint16 {
	return listener.Addr().(*net.TCPAddr).AddrPort().Port()
}
