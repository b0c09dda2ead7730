package group

import (
	"context"
	"errors"
	"os"
	"reflect"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gorun-hpc/gorun/collective/internal/call"
	"github.com/gorun-hpc/gorun/collective/internal/message"
	"github.com/gorun-hpc/gorun/internal/bootstrap"
	"github.com/gorun-hpc/gorun/internal/status"
	"github.com/gorun-hpc/gorun/transport/shm"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// A link ends the whole job when any rank aborts, as a launcher does.
type link struct {
	bootstrap.Link
	alive context.Context
	abort context.CancelCauseFunc
}

func (l link) Abort(reason error)     { l.abort(reason) }
func (l link) Alive() context.Context { return l.alive }

// runRanks gives each of some ranks of one host a group, and returns the reason for which the job was ended, if it was.
func runRanks(t *testing.T, size int, rank func(g *Group)) error {
	memory := must(shm.NewFile())
	defer memory.Close()
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	var l link
	l.alive, l.abort = context.WithCancelCause(ctx)
	config := message.DefaultConfig()
	config.InProcess = true
	var groups []*Group
	for i := range size {
		own := os.NewFile(uintptr(must(unix.Dup(int(memory.Fd())))), "memory")
		member := &bootstrap.Member{Job: bootstrap.Job{Hosts: []string{"a"}, HostOf: make([]int, size)}, Rank: i, Memory: own, Link: l}
		engine := must(message.New(context.Background(), member, config))
		defer engine.Close()
		layout := NewLayout(member, engine.Locals(), InOrder(size), make([]uint32, size), engine.Segment().JobWindow())
		groups = append(groups, must(New(engine, layout, engine.Page().Slot(status.World, size), false)))
		defer groups[i].Close()
	}
	var ranks sync.WaitGroup
	for _, g := range groups {
		ranks.Go(func() { rank(g) })
	}
	ranks.Wait()
	return context.Cause(l.alive)
}

func begin(g *Group, kind status.Kind) {
	g.Begin(g.seq+1, (&call.Signature{Kind: kind}).Label(0))
	g.Record()
}

func wantMismatch(t *testing.T, err error, phrases ...string) {
	t.Helper()
	if !errors.Is(err, status.ErrMismatch) || slices.ContainsFunc(phrases, func(p string) bool { return !strings.Contains(err.Error(), p) }) {
		t.Errorf("got %v, want a mismatch that says %q", err, phrases)
	}
}

func TestWindowShowsEveryRankWhatTheOthersPublished(t *testing.T) {
	err := runRanks(t, 3, func(g *Group) {
		for step, size := range []int{1, 1000, g.Window.Capacity(), 1} {
			begin(g, status.Allgather)
			g.Window.Out(size)[size-1] = byte(10*step + g.Rank)
			g.Window.Barrier()
			for i := 1; i < g.Size; i++ {
				peer := g.LocalAfter(i)
				if got := g.Window.In(peer, size)[size-1]; got != byte(10*step+peer) {
					t.Errorf("in step %d, rank %d reads %d from rank %d", step, g.Rank, got, peer)
				}
			}
		}
	})
	if err != nil {
		t.Error(err)
	}
}

func TestSharedBuffersGetTheLeastAccessThatAnyRankAllows(t *testing.T) {
	err := runRanks(t, 2, func(g *Group) {
		buf := must(g.engine.Alloc(100))
		buf[99] = byte(1 + g.Rank)
		begin(g, status.Allreduce)
		if access := g.Window.ShareBuffers(nil, buf, Mapped); access != Mapped || g.Window.View(1-g.Rank, Src, 100)[99] != byte(2-g.Rank) {
			t.Errorf("memory from Alloc has access %d, or the wrong contents", access)
		}
		g.Window.UnshareBuffers()
		if access := g.Window.ShareBuffers(nil, buf, []Access{Mapped, Staged}[g.Rank]); access != Staged {
			t.Errorf("rank %d gets access %d, although rank 1 allows none", g.Rank, access)
		}
	})
	if err != nil {
		t.Error(err)
	}
}

func TestMismatchesEndTheJob(t *testing.T) {
	kinds := []status.Kind{status.Barrier, status.Alltoall}
	exchange := func(g *Group, bytes int) {
		g.Messages.PostSend(1-g.Rank, make([]byte, bytes))
		g.Messages.PostRecv(1-g.Rank, make([]byte, bytes))
		g.Messages.Wait()
	}
	wantMismatch(t, runRanks(t, 2, func(g *Group) {
		begin(g, kinds[g.Rank])
		if g.Window.Barrier() || g.End() == nil {
			t.Error("a barrier of different calls succeeds")
		}
	}), "rank 0 on a called Barrier #1", "rank 1 on a called Alltoall #1")
	wantMismatch(t, runRanks(t, 2, func(g *Group) {
		begin(g, kinds[g.Rank])
		exchange(g, 1)
	}), "Barrier #1", "Alltoall #1")
	wantMismatch(t, runRanks(t, 2, func(g *Group) {
		begin(g, status.Alltoallv)
		exchange(g, 1+g.Rank)
	}), "mismatched counts in Alltoallv #1")
	wantMismatch(t, runRanks(t, 2, func(g *Group) {
		sibling := must(New(g.engine, g.Layout, g.slot, true))
		defer sibling.Close()
		g.AddSibling(sibling)
		chosen := []*Group{g, sibling}[g.Rank]
		begin(chosen, []status.Kind{status.Barrier, status.Ibarrier}[g.Rank])
		chosen.Window.Barrier()
	}), "Barrier #1", "Ibarrier #1")
}

func TestUnreceivedMessageOfACollectiveIsAMismatch(t *testing.T) {
	_ = runRanks(t, 2, func(g *Group) {
		g.Begin(1, (&call.Signature{Kind: status.Bcast, Root: g.Rank}).Label(0))
		g.Record()
		g.Messages.Send(1-g.Rank, nil)
		begin(g, status.Barrier)
		g.Window.Barrier()
		g.engine.Progress()
		wantMismatch(t, g.CheckUnreceived(), "Bcast #1 (root 0)", "Bcast #1 (root 1)")
	})
}

func TestNearestSeqCrossesTheWrapOfASerial(t *testing.T) {
	if nearestSeq(1<<32-1, 1) != 1<<32+1 || nearestSeq(1<<32+1, 1<<32-1) != 1<<32-1 {
		t.Error("the sequence number is off by 2³²")
	}
}

func TestLayout(t *testing.T) {
	member := &bootstrap.Member{Job: bootstrap.Job{HostOf: []int{0, 1, 0, 1, 1}}, Rank: 1}
	l := NewLayout(member, []int{1, 3, 4}, []int{4, 2, 1}, nil, 0)
	if !reflect.DeepEqual(l.Hosts, [][]int{{0, 2}, {1}}) || l.Rank != 2 || l.LocalRank != 1 || l.MinPerHost != 1 || l.MaxPerHost != 2 || !slices.Equal(l.segmentRanks, []int{2, 0}) {
		t.Errorf("got %+v", l)
	}
	if l.LocalLeader(2) != 1 || l.LocalLeader(1) != 0 || l.RankOf(2) != 1 {
		t.Error("the wrong rank leads this host, or a rank of the job is not found")
	}
	if tree := l.Tree(1); tree.Parent != 0 || len(tree.Children) != 0 {
		t.Errorf("a tree from another host does not enter this one at its first rank: %+v", tree)
	}
}

func TestScratchGrowsOnceAndLendsInStackOrder(t *testing.T) {
	var s Scratch
	collective := func() {
		first, mark := s.Bytes(100), s.Mark()
		second, blocks := s.Bytes(1), s.Blocks(2)
		first[0], second[0] = 1, 2
		if first[0] != 1 || blocks[0] != nil {
			t.Error("loans overlap, or a list is not empty")
		}
		blocks[0] = first
		s.Release(mark)
		s.Bytes(1)[0] = 3
		if first[0] != 1 {
			t.Error("Release takes back a loan from before its mark")
		}
		s.Release(Mark{})
	}
	collective()
	if allocations := testing.AllocsPerRun(3, collective); allocations != 0 {
		t.Errorf("a repeated collective allocates %v times", allocations)
	}
}
