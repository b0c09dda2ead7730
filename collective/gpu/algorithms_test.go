package gpu_test

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/gorun-hpc/gorun/collective"
	"github.com/gorun-hpc/gorun/collective/gpu"
	"github.com/gorun-hpc/gorun/collective/internal/algorithm"
	"github.com/gorun-hpc/gorun/collective/internal/core"
	"github.com/gorun-hpc/gorun/collective/internal/inprocess"
	"github.com/gorun-hpc/gorun/internal/rig/fakecuda"
	"github.com/gorun-hpc/gorun/internal/rig/fakenvml"
	"github.com/gorun-hpc/gorun/internal/rig/suite"
	"github.com/gorun-hpc/gorun/internal/rig/testenv"
	"github.com/gorun-hpc/gorun/internal/status"
)

func TestEveryAlgorithm(t *testing.T) {
	if !relaunched(t, fakenvml.WithGPUs(1), "-n 1 --bind-to none") {
		testEveryAlgorithm(t, []int{0, 1, 1})
	}
}

func TestHeavyEveryAlgorithm(t *testing.T) {
	testenv.Heavy(t)
	if !relaunched(t, fakenvml.WithGPUs(1), "-n 1 --bind-to none") {
		for _, hostOf := range [][]int{{0}, {0, 0, 0, 0}, {0, 1, 2, 3, 4}, {0, 1, 0, 0, 1, 2}} {
			testEveryAlgorithm(t, hostOf)
		}
	}
}

// testEveryAlgorithm forces each in turn, on ranks that are goroutines.
func testEveryAlgorithm(t *testing.T, hostOf []int) {
	for _, name := range suite.Algorithms() {
		job := inprocess.Job{HostOf: hostOf, Config: core.DefaultConfig()}
		var err error
		if job.Config.Forced, err = algorithm.ParseForced(name); err != nil {
			t.Fatal(err)
		}
		err = job.Run(t.Context(), func(host *core.Comm) error {
			device, err := gpu.Open()
			if err != nil {
				return err
			}
			c, err := gpu.NewComm((*collective.Comm)(host), device, gpu.WithWorkspace(smallWorkspace))
			if err != nil {
				return err
			}
			if err := checkCalls(c, device, name, 0, 1, 7, 301); err != nil {
				return err
			}
			return errors.Join(c.Close(), device.Close())
		})
		if err != nil {
			t.Errorf("%s on hosts %v: %v", name, hostOf, err)
		}
	}
}

// A timer that is live keeps any watcher from a verdict, so the ranks must find this themselves, as under srun.
func TestCollectivesOfDifferentLanesDoNotMatch(t *testing.T) {
	if relaunched(t, fakenvml.WithGPUs(1), "-n 1 --bind-to none") {
		return
	}
	type memory struct {
		host        *collective.Comm
		first, next *gpu.Comm
		buf         gpu.Buffer[int32]
		values      []int32
	}
	calls := map[string]func(memory) error{
		"Allreduce":     func(m memory) error { return collective.Allreduce(m.host, m.values, m.values, collective.Sum) },
		"Bcast":         func(m memory) error { return collective.Bcast(m.host, m.values, 0) },
		"gpu.Allreduce": func(m memory) error { return gpu.Allreduce(m.first, m.buf, m.buf, collective.Sum) },
		"gpu.Bcast":     func(m memory) error { return gpu.Bcast(m.first, m.buf, 0) },
		"gpu.Barrier":   func(m memory) error { return m.next.Barrier() },
		"Iallreduce": func(m memory) error {
			request, err := collective.Iallreduce(m.host, m.values, m.values, collective.Sum)
			return cmp.Or(err, errorOf(request.Wait()))
		},
	}
	for _, hostOf := range [][]int{{0, 0}, {0, 1}} {
		for _, pair := range [][]string{
			{"Allreduce", "gpu.Allreduce"}, {"Bcast", "gpu.Bcast"}, {"gpu.Bcast", "Bcast"}, {"gpu.Barrier", "gpu.Allreduce"}, {"Iallreduce", "Allreduce"},
		} {
			ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
			job := inprocess.Job{HostOf: hostOf, Config: core.DefaultConfig()}
			err := job.Run(ctx, func(host *core.Comm) error {
				m := memory{host: (*collective.Comm)(host), values: make([]int32, 10)}
				device, err := gpu.Open()
				if err != nil {
					return err
				}
				var errs [3]error
				m.first, errs[0] = gpu.NewComm(m.host, device, gpu.WithWorkspace(smallWorkspace))
				m.next, errs[1] = gpu.NewComm(m.host, device, gpu.WithWorkspace(smallWorkspace))
				m.buf, errs[2] = gpu.Alloc[int32](device, len(m.values))
				return cmp.Or(errors.Join(errs[:]...), calls[pair[host.Rank()]](m))
			})
			cancel()
			if !errors.Is(err, collective.ErrMismatch) || !strings.Contains(err.Error(), " "+pair[0]) || !strings.Contains(err.Error(), " "+pair[1]) {
				t.Fatalf("%v on hosts %v: %v", pair, hostOf, err)
			}
		}
	}
}

func TestSmallCollectivesSynchronizeLittle(t *testing.T) {
	if relaunched(t, fakenvml.WithGPUs(8), "-n 8") {
		return
	}
	r := join(t)
	r.withComm("counts", func(r rank) {
		const block = 128 // 1 KiB
		stream, err := r.device.NewStream()
		r.ok(err)
		m, counts := &deviceMemory{Comm: r.c, device: r.device}, slices.Repeat([]int{block}, 8)
		r.ok(m.Load(make([]int64, 16*block)))
		all, one := func(half int) []int64 { return m.space[8*block*half:][:8*block] }, func(half int) []int64 { return m.space[8*block*half:][:block] }
		report := ""
		for _, k := range []suite.Call{
			{Kind: status.Barrier}, {Kind: status.Bcast, Dst: one(0)},
			{Kind: status.Scatter, Dst: one(0), Src: all(1)}, {Kind: status.Scatterv, Dst: one(0), Src: all(1), SrcCounts: counts},
			{Kind: status.Gather, Dst: all(0), Src: one(1)}, {Kind: status.Gatherv, Dst: all(0), Src: one(1), DstCounts: counts},
			{Kind: status.Allgather, Dst: all(0), Src: one(1)}, {Kind: status.Allgatherv, Dst: all(0), Src: one(1), DstCounts: counts},
			{Kind: status.Alltoall, Dst: all(0), Src: all(1)}, {Kind: status.Alltoallv, Dst: all(0), Src: all(1), DstCounts: counts, SrcCounts: counts},
			{Kind: status.Reduce, Dst: one(0), Src: one(1)}, {Kind: status.Allreduce, Dst: one(0), Src: one(1)},
			{Kind: status.ReduceScatter, Dst: one(0), Src: all(1)},
			{Kind: status.Scan, Dst: one(0), Src: one(1)}, {Kind: status.Exscan, Dst: one(0), Src: one(1)},
		} {
			do := func() {
				_, _, err := m.Do(k)
				r.ok(err)
			}
			m.stream = nil
			most := []int{r.synchronizations(do)}
			r.ok(collective.Allreduce(r.host, most, most, collective.Max))
			report += fmt.Sprintf(" %v %d", k.Kind, most[0])
			if most[0] > 2 {
				r.Errorf("%v took %d synchronizations", k.Kind, most[0])
			}
			// The others have not begun when rank 0 goes on, so it cannot have waited for the call.
			m.stream = stream
			r.aheadOfPeers(do, func() {})
			r.ok(stream.Wait())
		}
		if r.c.Rank() == 0 {
			r.Log("the most synchronizations of any rank:" + report)
		}
	}, gpu.WithWorkspace(1<<20))
	r.ok(r.host.Close())
}

func (r rank) synchronizations(during func()) int {
	before, err := fakecuda.Count()
	r.ok(err)
	during()
	after, err := fakecuda.Count()
	r.ok(err)
	return after.Synchronizations - before.Synchronizations
}
