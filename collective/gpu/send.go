package gpu

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/gorun-hpc/gorun/collective"
	"github.com/gorun-hpc/gorun/collective/internal/call"
)

// An envelope goes ahead of a message, on the host, where sources and tags are matched.
type envelope struct {
	element call.Type
	count   int
}

// Send sends buf to another rank, and returns once that rank has received it. Messages from one rank arrive in order.
func Send[T any](c *Comm, buf Buffer[T], to, tag int) error {
	element, err := checkMessage(c, buf, to, tag, false)
	if err != nil {
		return c.explain("Send", err)
	}
	if err = collective.Send(c.peers.envelopes, []envelope{{element, buf.Len()}}, to, tag); err == nil {
		err = c.send(buf.start, buf.bytes, to)
	}
	return c.finish("Send", err)
}

// Recv receives a message into the start of buf. from and tag may be collective.AnySource and collective.AnyTag.
// A message that is longer than buf, or has another element type, is an error.
func Recv[T any](c *Comm, buf Buffer[T], from, tag int) (collective.Status, error) {
	element, err := checkMessage(c, buf, from, tag, true)
	if err != nil {
		return collective.Status{}, c.explain("Recv", err)
	}
	var sent [1]envelope
	status, err := collective.Recv(c.peers.envelopes, sent[:], from, tag)
	status.Count = sent[0].count
	switch {
	case err != nil:
	case sent[0].element != element:
		err = fmt.Errorf("rank %d sent %v, but rank %d receives %v", status.Source, sent[0].element, c.Rank(), element)
	case status.Count > buf.Len():
		err = fmt.Errorf("rank %d sent %d elements, but rank %d has room for %d", status.Source, status.Count, c.Rank(), buf.Len())
	default:
		err = c.receive(buf.start, status.Count*sizeOf[T](), status.Source)
	}
	return status, c.finish("Recv", err)
}

func checkMessage[T any](c *Comm, buf Buffer[T], peer, tag int, wildcards bool) (call.Type, error) {
	element, err := call.TypeOf[T]()
	if err == nil && peer == c.Rank() {
		err = errors.New("a rank would wait for itself for ever: use gpu.Copy")
	}
	return element, cmp.Or(c.usable(), err, buf.usable(), call.CheckPeer(peer, tag, c.Size(), wildcards))
}
