package hostnet

import (
	"strings"
	"testing"
)

func TestParsePorts(t *testing.T) {
	for text, want := range map[string]PortRange{"1-65535": {1, 65535}, "8000": {8000, 8000}, " 70 - 80 ": {70, 80}} {
		if got, err := ParsePorts(text); got != want || err != nil {
			t.Errorf("%q gives %v, %v; want %v", text, got, err, want)
		}
	}
	for _, text := range []string{"", "-", "0-9", "9-8", "1-65536", "1-2-3", "5000-", "5000:5010", "http"} {
		if got, err := ParsePorts(text); err == nil {
			t.Errorf("%q gives %v", text, got)
		}
	}
}

func TestListenFillsTheRangeAndNoMore(t *testing.T) {
	r := PortRange{23450, 23457}
	for taken := 0; ; taken++ {
		listener, err := r.Listen("127.0.0.1")
		if err != nil {
			if taken == 0 || !strings.Contains(err.Error(), "23450-23457") {
				t.Errorf("after %d ports: %v", taken, err)
			}
			return
		}
		t.Cleanup(func() { _ = listener.Close() })
		if port := PortOf(listener); port < r.Low || port > r.High {
			t.Fatalf("port %d is outside %v", port, r)
		}
	}
}
