package gpu

import (
	"errors"
	"fmt"

	"github.com/gorun-hpc/gorun/collective"
	"github.com/gorun-hpc/gorun/transport/cudaipc"
)

// peers carries a Comm's talk on the host, over communicators of its own so that none meets the user's messages.
type peers struct {
	envelopes *collective.Comm // announce each Send, under the user's tag
	traffic   *collective.Comm // staged chunks, and word of those that go by IPC
	host      *collective.Comm
	local     []int
}

func newPeers(parent *collective.Comm) (*peers, error) {
	p := new(peers)
	var err error
	if p.envelopes, err = parent.Dup(); err != nil {
		return nil, err
	}
	if p.traffic, err = parent.Dup(); err != nil {
		return nil, err
	}
	if p.host, err = parent.SplitHost(); err != nil {
		return nil, err
	}
	p.local = make([]int, p.host.Size())
	return p, collective.Allgather(p.host, p.local, []int{parent.Rank()})
}

func (p *peers) close() error {
	return errors.Join(p.host.Close(), p.traffic.Close(), p.envelopes.Close())
}

func (p *peers) Rank() int    { return p.traffic.Rank() }
func (p *peers) Local() []int { return p.local }

func (p *peers) AllgatherLocal(dst, src []byte) error { return collective.Allgather(p.host, dst, src) }
func (p *peers) BarrierLocal() error                  { return p.host.Barrier() }

func (p *peers) Exchange(out []byte, to int, in []byte, from int) (err error) {
	const tag = 0
	switch {
	case to != cudaipc.Nobody && from != cudaipc.Nobody:
		_, err = collective.Sendrecv(p.traffic, in, from, tag, out, to, tag)
	case to != cudaipc.Nobody:
		err = collective.Send(p.traffic, out, to, tag)
	case from != cudaipc.Nobody:
		_, err = collective.Recv(p.traffic, in, from, tag)
	}
	return err
}

// firstError returns mine, or else the error of the lowest rank that has one, so that all ranks fail or none does.
func firstError(host *collective.Comm, mine error) error {
	first := []int{host.Size()}
	if mine != nil {
		first[0] = host.Rank()
	}
	if err := collective.Allreduce(host, first, first, collective.Min); err != nil || first[0] == host.Size() {
		return err
	}
	var report [1]remoteError
	if mine != nil {
		report[0].length = copy(report[0].text[:], mine.Error())
		report[0].outOfMemory = errors.Is(mine, ErrOutOfMemory)
	}
	if err := collective.Bcast(host, report[:], first[0]); err != nil {
		return err
	}
	if mine != nil {
		return fmt.Errorf("rank %d: %w", host.Rank(), mine)
	}
	return fmt.Errorf("rank %d: %w", first[0], &report[0])
}

// A remoteError is another rank's error. It matches ErrOutOfMemory where that one does, so all ranks react alike.
type remoteError struct {
	text        [1000]byte
	length      int
	outOfMemory bool
}

func (e *remoteError) Error() string        { return string(e.text[:e.length]) }
func (e *remoteError) Is(target error) bool { return e.outOfMemory && target == ErrOutOfMemory }
