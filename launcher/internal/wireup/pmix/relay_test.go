package pmix

import (
	"io"
	"net"
	"testing"

	"github.com/gorun-hpc/gorun/launcher/internal/wireup/mpi"
)

func connectedPair(t *testing.T) (client, server *net.TCPConn) {
	t.Helper()
	listener, err := listen(mpi.Layout{})
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	client, err = net.DialTCP("tcp4", nil, listener.Addr().(*net.TCPAddr))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = client.Close() })
	server, err = listener.AcceptTCP()
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = server.Close() })
	return client, server
}

func TestRelayDeliversADeadRanksLastMessage(t *testing.T) {
	rank, fromRank := connectedPair(t)
	toLibrary, library := connectedPair(t)
	_, _ = io.WriteString(rank, "abort")
	_ = rank.Close()
	ended := make(chan struct{})
	go func() {
		relay(fromRank, toLibrary, nil)
		close(ended)
	}()
	if got, err := io.ReadAll(library); string(got) != "abort" || err != nil {
		t.Errorf("the library read %q, %v; want the message and then the end", got, err)
	}
	_ = library.Close()
	<-ended
}
