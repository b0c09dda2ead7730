package errortext

import (
	"testing"

	"github.com/gorun-hpc/gorun/launcher/internal/wire"
)

func TestClassifyPeerError(t *testing.T) {
	const (
		timeout = "RuntimeError: Timed out waiting 3000ms for recv operation to complete"
		closed  = "RuntimeError: Connection closed by peer [127.0.0.1]:4711"
		mpi     = "[node0:00000] *** An error occurred in Socket closed"
	)
	for name, c := range map[string]struct {
		crash  []string
		stderr string
		want   wire.PeerError
	}{
		"no output":                         {nil, "", wire.NoPeerError},
		"a timeout":                         {[]string{timeout}, "", wire.PeerTimedOut},
		"a closed connection":               {[]string{closed}, "", wire.PeerDisconnected},
		"a timeout outranks a closing":      {nil, closed + "\n" + timeout, wire.PeerTimedOut},
		"the crash outranks earlier output": {[]string{"KeyError: 'x'"}, timeout, wire.NoPeerError},
		"a reset in gloo":                   {[]string{"RuntimeError: [gloo/transport/tcp/pair.cc:535] Read error [127.0.0.1]:5515: Connection reset by peer"}, "", wire.PeerDisconnected},
		"a reset in a download":             {[]string{"ConnectionResetError: [Errno 104] Connection reset by peer"}, "", wire.NoPeerError},
		"Open MPI":                          {[]string{mpi}, mpi, wire.MPIPeerDisconnected},
	} {
		if got := ClassifyPeerError(c.crash, []byte(c.stderr)); got != c.want {
			t.Errorf("%s: got %v, want %v", name, got, c.want)
		}
	}
}
