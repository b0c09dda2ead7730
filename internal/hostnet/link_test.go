package hostnet

import (
	"net/netip"
	"strings"
	"testing"
)

func addresses(list string) (all []Address) {
	for item := range strings.FieldsSeq(list) {
		name, prefix, _ := strings.Cut(item, "=")
		all = append(all, Address{Interface: name, Prefix: netip.MustParsePrefix(prefix)})
	}
	return all
}

func TestLinks(t *testing.T) {
	for name, test := range map[string]struct{ local, peer, want string }{
		"a subnet for each":  {"a=10.0.0.1/24 b=10.0.1.1/24", "b=10.0.0.2/24 a=10.0.1.2/24", "a>b b>a"},
		"one subnet for all": {"a=10.0.0.1/24 b=10.0.0.2/24", "c=10.0.0.3/24 d=10.0.0.4/24 e=10.0.0.5/24", "a>c b>d"},
		"routed rails":       {"a=10.0.0.1/31 b=10.1.0.1/31", "b=10.1.0.3/31 a=10.0.0.3/31 c=10.2.0.3/31", "b>b a>a"},
		"two families":       {"a=10.0.0.1/24 a=fd00::1/64", "a=10.0.0.2/24 a=fd00::2/64", "a>a"},
		"leading nowhere":    {"lo=127.0.0.1/8 docker0=172.17.0.1/16 usb0=10.9.0.1/24", "lo=127.0.0.1/8 docker0=172.17.0.2/16 usb0=10.9.0.1/24", ""},
	} {
		var pairs []string
		for _, link := range Links(addresses(test.local), addresses(test.peer)) {
			pairs = append(pairs, link.From.Interface+">"+link.To.Interface)
		}
		if got := strings.Join(pairs, " "); got != test.want {
			t.Errorf("%s: got %q, want %q", name, got, test.want)
		}
	}
}
