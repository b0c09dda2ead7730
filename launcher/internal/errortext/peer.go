package errortext

import (
	"bytes"
	"slices"
	"strings"

	"github.com/gorun-hpc/gorun/launcher/internal/wire"
)

// These are parts of the messages of JAX, and of gloo, NCCL and the store in PyTorch.
var (
	timeoutMessages = []string{
		"ms for recv operation", "ms for send operation", "collective operation timeout", "to pass monitoredBarrier",
		"Timed out initializing process group", "Socket Timeout", "wait timeout after", "seconds waiting for clients",
		"client socket has timed out", "Wait timeout",
		"GetKeyValue() timed out", "Barrier timed out", "stopped sending heartbeats",
	}
	disconnectMessages = []string{"Connection closed by peer", "Application timeout caused pair closure", "]: Connection reset by peer"}
)

// mpiDisconnectMessage is what Open MPI 5 prints when the other end drops a connection.
const mpiDisconnectMessage = "An error occurred in Socket closed"

// ClassifyPeerError reports what a rank's error says about the other ranks. It takes the lines that a CrashFinder found,
// and the end of the rank's standard error, which stands in for those lines if there are none.
func ClassifyPeerError(crash []string, stderr []byte) wire.PeerError {
	text := strings.Join(crash, "\n")
	if text == "" {
		text = string(stderr)
	}
	inText := func(message string) bool { return strings.Contains(text, message) }
	switch {
	case slices.ContainsFunc(timeoutMessages, inText):
		return wire.PeerTimedOut
	case slices.ContainsFunc(disconnectMessages, inText), inText("gloo/transport/") && (inText("Connection reset by peer") || inText("Broken pipe")):
		return wire.PeerDisconnected
	case bytes.Contains(stderr, []byte(mpiDisconnectMessage)):
		return wire.MPIPeerDisconnected
	}
	return wire.NoPeerError
}
