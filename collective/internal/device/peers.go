package device

import "github.com/gorun-hpc/gorun/collective/internal/group"

// localPeers implements cudaipc.Peers on a group's shared window.
type localPeers struct{ group *group.Group }

func (p localPeers) Rank() int    { return p.group.Rank }
func (p localPeers) Local() []int { return p.group.Local }

func (p localPeers) AllgatherLocal(dst, src []byte) error {
	copy(dst[p.group.LocalRank*len(src):], src)
	if len(p.Local()) == 1 {
		return nil
	}
	copy(p.group.Window.Out(len(src)), src)
	if !p.group.Window.Barrier() {
		return p.group.Err()
	}
	for local := range p.Local() {
		if local != p.group.LocalRank {
			copy(dst[local*len(src):], p.group.Window.In(local, len(src)))
		}
	}
	return nil
}

func (p localPeers) BarrierLocal() error {
	if len(p.Local()) > 1 {
		p.group.Window.Barrier()
	}
	return p.group.Err()
}
