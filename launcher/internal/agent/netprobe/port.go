package netprobe

import (
	"cmp"
	"fmt"
	"io"
	"net"
	"sync"

	"github.com/gorun-hpc/gorun/internal/hostnet"
	"github.com/gorun-hpc/gorun/launcher/internal/wire"
)

// defaultPorts lie above the ports that Linux gives to outgoing connections by default. A rank may take seconds to listen
// on its port, and a connection could take one of those meanwhile. They end well below 65535, because programs add to
// MASTER_PORT to get further ports.
var defaultPorts = hostnet.PortRange{Low: 61000, High: 63999}

// A Reservation keeps other jobs on this host from choosing the TCP port on which a rank is about to listen.
// The zero value holds no port.
type Reservation struct {
	mu   sync.Mutex
	held io.Closer
}

// Renew gives up the port that it holds, and reserves a free one.
func (r *Reservation) Renew(within hostnet.PortRange) wire.Port {
	r.Release()
	r.mu.Lock()
	defer r.mu.Unlock()
	within = cmp.Or(within, defaultPorts)
	for port := range within.All() {
		if held, err := reserve(port); err == nil {
			r.held = held
			return wire.Port{Number: int(port)}
		}
	}
	return wire.Port{Problem: fmt.Sprintf("every TCP port of %v is in use or reserved; give a wider range with --ports", within)}
}

// Release gives up the port.
func (r *Reservation) Release() {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.held != nil {
		_ = r.held.Close()
		r.held = nil
	}
}

// reserve must leave the port itself to the rank, so it holds an abstract Unix socket that is named after the port.
func reserve(port uint16) (io.Closer, error) {
	name, err := net.ListenUnixgram("unixgram", &net.UnixAddr{Name: fmt.Sprint("@gorun/port/", port)})
	if err != nil {
		return nil, err
	}
	listener, err := hostnet.PortRange{Low: port, High: port}.Listen("")
	if err != nil {
		_ = name.Close()
		return nil, err
	}
	_ = listener.Close()
	return name, nil
}
