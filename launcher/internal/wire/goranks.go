package wire

import "github.com/gorun-hpc/gorun/internal/status"

// A Contact says how to reach a Go rank. An agent sends it when the rank publishes it, and the launcher sends it to
// answer a Lookup. A rank may run several Go programs in turn, and Generation counts them.
type Contact struct {
	Generation int
	Rank       int
	Contact    string
}

// A Lookup asks for a Go rank's Contact.
type Lookup struct{ Generation, Rank int }

// PollStatus asks for the step's StatusPages.
type PollStatus struct{ Round uint64 }

// StatusPages holds the pages that have changed. Round is 0 unless they answer a PollStatus.
type StatusPages struct {
	Round uint64
	Pages []StatusPage
}

// A StatusPage is a Go rank's state.
type StatusPage struct {
	Rank       int
	Generation int
	Left       bool
	Snapshot   status.Snapshot
}

// RDMAAdvice is a Go rank's explanation of why the job is not using RDMA.
type RDMAAdvice struct{ Text string }

// CollectivesBroken says that a Go program has ended without Close, or given up, so that no collective can finish.
type CollectivesBroken struct{}
