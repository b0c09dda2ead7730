package netprobe

import (
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/gorun-hpc/gorun/internal/hostnet"
	"github.com/gorun-hpc/gorun/launcher/internal/wire"
)

func TestAProbeSucceedsOnlyAtTheRightAgent(t *testing.T) {
	var listener Listener
	port := listener.Open(hostnet.PortRange{})
	defer listener.Close()
	address := []netip.AddrPort{netip.AddrPortFrom(netip.MustParseAddr("127.0.0.1"), port.Number)}
	got := Probe(wire.Probe{Timeout: time.Minute, Targets: []wire.Target{
		{Addresses: address, Token: port.Token},
		{Addresses: address, Token: strings.ToLower(port.Token)},
		{Token: port.Token},
	}})
	want := []string{"", "127.0.0.1: something else answered", "it has no network address"}
	if !slices.Equal(got.Problems, want) {
		t.Errorf("got %q", got.Problems)
	}
}
