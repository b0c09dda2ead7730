package hostnet

import (
	"net/netip"
	"strings"
	"testing"
)

func TestChooseIncludesAndExcludes(t *testing.T) {
	for allowed, want := range map[string]string{
		"":                  "eth0 ib0 lo",
		"ib0 10.0.0.0/8":    "ib0 eth0",
		"^eth0 ^lo":         "ib0",
		"10.0.0.0/8 ^ib0":   "eth0",
		"^10.0.0.0/8 ^lo":   "lo",
		"eth0 ^10.1.0.0/16": "",
	} {
		chosen, err := choose([]Address{
			{Interface: "eth0", Prefix: netip.MustParsePrefix("10.1.0.1/16")},
			{Interface: "ib0", Prefix: netip.MustParsePrefix("10.2.0.1/16")},
			{Interface: "lo", Prefix: netip.MustParsePrefix("127.0.0.1/8")},
		}, strings.Fields(allowed))
		var names []string
		for _, a := range chosen {
			names = append(names, a.Interface)
		}
		if got := strings.Join(names, " "); got != want || (err != nil) != (want == "") {
			t.Errorf("%q chooses %q, %v; want %q", allowed, got, err, want)
		}
	}
}

func TestBestForAllPassesOverACableThatSomeLack(t *testing.T) {
	at := func(prefixes ...string) (addresses []Address) {
		for _, prefix := range prefixes {
			addresses = append(addresses, Address{Prefix: netip.MustParsePrefix(prefix)})
		}
		return addresses
	}
	first, second, third := at("10.9.0.1/30", "10.1.0.1/16"), at("10.9.0.2/30", "10.1.0.2/16"), at("10.1.0.3/16")
	if got := BestForAll([][]Address{second}, first); got != first[0] {
		t.Errorf("two hosts meet at %v, want the cable", got)
	}
	if got := BestForAll([][]Address{second, third}, first); got != first[1] {
		t.Errorf("three hosts meet at %v, want the shared network", got)
	}
}
