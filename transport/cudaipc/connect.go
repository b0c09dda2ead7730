package cudaipc

import (
	"bytes"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"fmt"

	"github.com/gorun-hpc/gorun/internal/cuda"
)

// process identifies this process. A process ID would not be unique across containers.
var process = random()

func random() (token [16]byte) {
	_, _ = rand.Read(token[:]) // it never fails
	return token
}

// An offer is what a rank tells the others on its host.
type offer struct {
	UsesIPC bool
	Process [16]byte
	GPU     [16]byte
	Address cuda.Pointer
	Handle  cuda.Handle
	Pattern [16]byte // random bytes that the workspace starts with
}

// Connect tries IPC between each pair of local ranks, which all call it together, and keeps it where it works both
// ways. Opening a workspace and reading it is the only sound test: a hidden GPU cannot be asked about, and some
// drivers claim access that does not work. A rank that passes useIPC false stages everything.
func (e *Endpoint) Connect(peers Peers, useIPC bool) error {
	e.peers, e.mapped = peers, map[int]mapping{peers.Rank(): {base: e.workspace}}
	local := peers.Local()
	mine, err := e.makeOffer(useIPC && len(local) > 1)
	if err != nil {
		return err
	}
	offers, err := gather(peers, mine)
	if err != nil {
		return err
	}

	n, me := len(local), 0
	reached := make([]byte, n)
	for i, rank := range local {
		switch {
		case rank == peers.Rank():
			me, reached[i] = i, 1
		case mine.UsesIPC && offers[i].UsesIPC:
			if err := e.probe(rank, offers[i]); err == nil {
				reached[i] = 1
			} else if e.ipcErr == nil {
				e.ipcErr = fmt.Errorf("rank %d cannot read the GPU memory of rank %d: %w", peers.Rank(), rank, err)
			}
		}
	}
	matrix := make([]byte, n*n)
	if err := peers.AllgatherLocal(matrix, reached); err != nil {
		return err
	}
	e.fullyConnected = bytes.IndexByte(matrix, 0) < 0
	for i, rank := range local {
		if reached[i] == 0 || matrix[i*n+me] == 0 {
			err = errors.Join(err, e.unmap(rank))
		}
	}
	return err
}

func (e *Endpoint) makeOffer(usesIPC bool) (offer, error) {
	if !usesIPC {
		return offer{}, nil
	}
	o := offer{UsesIPC: true, Process: process, GPU: e.device.UUID, Address: e.workspace, Pattern: random()}
	var err error
	o.Handle, err = e.device.Export(e.workspace)
	if err != nil {
		e.ipcErr = fmt.Errorf("rank %d cannot share its GPU memory: %w", e.peers.Rank(), err)
		return offer{}, nil
	}
	return o, e.device.Upload(e.workspace, o.Pattern[:])
}

func gather(peers Peers, mine offer) ([]offer, error) {
	encoded, err := binary.Append(nil, binary.NativeEndian, mine)
	if err != nil {
		return nil, err
	}
	offers := make([]offer, len(peers.Local()))
	all := make([]byte, len(offers)*len(encoded))
	if err := peers.AllgatherLocal(all, encoded); err != nil {
		return nil, err
	}
	_, err = binary.Decode(all, binary.NativeEndian, offers)
	return offers, err
}

// probe maps a rank's workspace, and checks that its pattern survives being read, written back and read again.
// It copies from device to device, as for a payload. All the ranks that write back write the same bytes.
func (e *Endpoint) probe(rank int, o offer) error {
	m := mapping{base: o.Address, imported: o.Process != process}
	if m.imported {
		var err error
		m.base, err = e.device.Import(o.Handle)
		if err != nil {
			return err
		}
	} else if o.GPU != e.device.UUID {
		return errors.New("it is another GPU in the same process")
	}
	e.mapped[rank] = m

	// A Stream keeps its first error, so the probe does not use the Endpoint's own.
	stream := e.device.DefaultStream()
	dst, seen := e.workspace.Add(e.half), make([]byte, len(o.Pattern))
	stream.Copy(dst.Add(Alignment), m.base, len(seen))
	stream.Copy(m.base.Add(Alignment), dst.Add(Alignment), len(seen))
	stream.Copy(dst, m.base.Add(Alignment), len(seen))
	if err := errors.Join(stream.Wait(), e.device.Download(seen, dst)); err != nil {
		return err
	}
	if !bytes.Equal(seen, o.Pattern[:]) {
		return errors.New("the driver maps it, but copies give wrong data (PCIe ACS or the IOMMU may be in the way)")
	}
	return nil
}
