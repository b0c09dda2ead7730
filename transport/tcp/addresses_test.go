package tcp

import (
	"net/netip"
	"strings"
	"testing"

	"github.com/gorun-hpc/gorun/internal/hostnet"
	"github.com/gorun-hpc/gorun/transport"
)

func TestContactNamesTheAddressesThatWereGiven(t *testing.T) {
	t.Parallel()
	given := hostnet.Address{Interface: "given0", Prefix: netip.MustParsePrefix("127.0.0.1/8"), Megabits: 25000}
	n, err := Open(transport.Config{Size: 2, Interfaces: []string{"given0"}, Addresses: []hostnet.Address{given}})
	if err != nil {
		t.Fatal(err)
	}
	defer n.Close()
	if _, address, _ := strings.Cut(n.Contact(), ","); address != "127.0.0.1/8,given0,25000" {
		t.Errorf("the contact is %q", n.Contact())
	}
}
