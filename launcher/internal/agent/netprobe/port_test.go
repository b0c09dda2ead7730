package netprobe

import (
	"net"
	"strconv"
	"testing"

	"github.com/gorun-hpc/gorun/internal/hostnet"
)

func TestAReservedPortIsOnlyForItsRank(t *testing.T) {
	var first, second Reservation
	defer first.Release()
	defer second.Release()
	port := uint16(first.Renew(hostnet.PortRange{}).Number)
	if port < 61000 {
		t.Fatalf("port %d may be given to an outgoing connection", port)
	}
	only := hostnet.PortRange{Low: port, High: port}
	if got := second.Renew(only); got.Problem == "" {
		t.Errorf("a second job was given port %d", got.Number)
	}
	if got := first.Renew(only); got.Number != int(port) {
		t.Errorf("a restart was given %+v, want port %d again", got, port)
	}
	listener, err := net.Listen("tcp", "127.0.0.1:"+strconv.Itoa(int(port)))
	if err != nil {
		t.Fatal("the rank cannot listen:", err)
	}
	defer listener.Close()
	if got := first.Renew(only); got.Problem == "" {
		t.Error("a port in use was reserved")
	}
}

func TestAProgramCanAddToItsPort(t *testing.T) {
	var reservation Reservation
	defer reservation.Release()
	for range 100 {
		if port := reservation.Renew(hostnet.PortRange{}); port.Number == 0 || port.Number+1000 > 65535 {
			t.Fatalf("got %+v, want a port that has 1000 others above it", port)
		}
	}
}
