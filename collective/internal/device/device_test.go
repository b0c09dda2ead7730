package device

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"testing"

	"github.com/gorun-hpc/gorun/collective"
	"github.com/gorun-hpc/gorun/collective/collectivetest"
	"github.com/gorun-hpc/gorun/collective/internal/call"
	"github.com/gorun-hpc/gorun/collective/internal/core"
	"github.com/gorun-hpc/gorun/internal/cuda"
	"github.com/gorun-hpc/gorun/internal/rig/fakecuda"
	"github.com/gorun-hpc/gorun/internal/rig/fakenvml"
	"github.com/gorun-hpc/gorun/internal/rig/testenv"
	"github.com/gorun-hpc/gorun/internal/status"
)

func TestMain(m *testing.M) { testenv.Main(m) }

// onStandIn runs a test in a new process that loads the stand-in driver, once with the driver's work running as late as
// it may and once as early. The test must release all that it takes from the driver.
func onStandIn(t *testing.T, test func(d *cuda.Device)) {
	const marker = "GORUN_TEST_ON_STAND_IN"
	if os.Getenv(marker) != "" {
		d := must(cuda.Open(0))
		test(d)
		if live := liveObjects(); live != 0 {
			t.Errorf("%d of the driver's objects were never released", live)
		}
		return
	}
	env := fakecuda.Env(t, map[string]fakenvml.Host{fakenvml.AnyHost: fakenvml.WithGPUs(1)})
	for _, timing := range []string{"FAKECUDA_TIMING=late", fakecuda.Early} {
		child := exec.Command(os.Args[0], "-test.run=^"+t.Name()+"$", "-test.timeout=1m")
		child.Env = append(append(os.Environ(), env...), marker+"=1", timing)
		if out, err := child.CombinedOutput(); err != nil {
			t.Fatalf("with %s: %v\n%s", timing, err, out)
		}
	}
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func liveObjects() int { return must(fakecuda.Count()).LiveObjects }

func randomBytes(seed, n int) []byte {
	data := make([]byte, n)
	_, _ = rand.NewChaCha8([32]byte{byte(seed)}).Read(data)
	return data
}

func download(d *cuda.Device, view []byte) []byte {
	data := make([]byte, len(view))
	check(d.Download(data, Address(view)))
	return data
}

func TestCopierMovesMoreThanItsPinnedMemory(t *testing.T) {
	onStandIn(t, func(d *cuda.Device) {
		const pinned = 64
		c, memory := must(NewCopier(d, pinned)), must(d.Alloc(1000))
		for _, n := range []int{0, 1, pinned - 1, pinned, pinned + 1, 1000} {
			src, got := randomBytes(n, n), make([]byte, n)
			c.Upload(memory, src)
			clear(src) // which Upload allows at once
			c.Download(got, memory)
			check(c.Wait())
			if !bytes.Equal(got, randomBytes(n, n)) {
				t.Errorf("%d bytes came back changed", n)
			}
		}
		check(errors.Join(c.Close(), d.Free(memory)))
	})
}

func TestPoolReusesMemoryOfTheSameSizeClass(t *testing.T) {
	onStandIn(t, func(d *cuda.Device) {
		p := pool{device: d}
		first, second := must(p.get(5000)), must(p.get(5000))
		p.put(first, 5000)
		larger, reused := must(p.get(8193)), must(p.get(8192))
		if second == first || larger == first || reused != first {
			t.Errorf("after %#x the pool gave %#x, %#x and %#x; want it again only in the last", first, second, larger, reused)
		}
		check(errors.Join(d.CheckRange(reused, 8192), d.CheckRange(larger, 8193), p.close()))
	})
}

// A testRank has a connected Link. Its small workspace gives chunks, and inline payloads, of 512 bytes.
type testRank struct {
	*Link
	host   *collective.Comm
	queue  *core.Queue
	memory pool
}

// runRanks connects two ranks in this process, and runs test in each.
func runRanks(t *testing.T, d *cuda.Device, useIPC bool, test func(r *testRank) error) {
	collectivetest.Run(t, 2, func(host *collective.Comm) error {
		r := &testRank{Link: must(New(d, 16<<10)), host: host, memory: pool{device: d}}
		r.queue = must((*core.Comm)(host).NewQueue(func(queue *core.Queue) error {
			got, err := r.Connect(queue, Kernel{}, useIPC)
			if want := (Connectivity{All: useIPC, Any: useIPC, FirstRefused: -1}); err == nil && got != want {
				return fmt.Errorf("the connectivity is %+v, want %+v", got, want)
			}
			return err
		}))
		if err := test(r); err != nil {
			return fmt.Errorf("with useIPC %v: %w", useIPC, err)
		}
		return errors.Join(host.Barrier(), r.queue.Close(), r.Close(), r.memory.close())
	})
}

func (r *testRank) upload(data []byte) []byte {
	start := must(r.memory.get(len(data)))
	check(r.device.Upload(start, data))
	return View(start, len(data))
}

type outcome struct {
	status core.Status
	err    error
}

// post starts an exchange of bytes.
func (r *testRank) post(dst []byte, from int, src []byte, to int) (*Exchange, <-chan outcome) {
	done, element := make(chan outcome, 1), call.ElementOf[byte]()
	x := &Exchange{
		In:     core.Buffer{Bytes: dst, Element: element, Peer: from},
		Out:    core.Buffer{Bytes: src, Element: element, Peer: to},
		Finish: func(s core.Status, err error) { done <- outcome{s, err} },
	}
	x.Call = must((*core.Comm)(r.host).CheckMessages(status.Sendrecv, &x.In, &x.Out))
	r.Messages.Post(x, nil)
	return x, done
}

func (r *testRank) sendrecv(dst []byte, from int, src []byte, to int) outcome {
	x, done := r.post(dst, from, src, to)
	r.Messages.Drive(x, true)
	return <-done
}

func TestMessagesOfEverySizeArriveWhole(t *testing.T) {
	onStandIn(t, func(d *cuda.Device) {
		for _, useIPC := range []bool{true, false} {
			runRanks(t, d, useIPC, func(r *testRank) error {
				me := r.host.Rank()
				for _, peer := range []int{1 - me, me} {
					for _, n := range []int{0, 1, r.inline(), r.inline() + 1, pipelineDepth * r.chunk, 3*pipelineDepth*r.chunk + 7} {
						buffer := r.upload(randomBytes(me, n))
						got := r.sendrecv(buffer, peer, buffer, peer) // in place
						if got.err != nil || got.status != (core.Status{Source: peer, Count: n}) || !bytes.Equal(download(d, buffer), randomBytes(peer, n)) {
							return fmt.Errorf("%d bytes from rank %d gave %+v, or wrong data", n, peer, got)
						}
					}
				}
				return nil
			})
		}
	})
}

func TestAMessageThatIsTooLongIsDroppedAndTheNextArrives(t *testing.T) {
	onStandIn(t, func(d *cuda.Device) {
		for _, useIPC := range []bool{true, false} {
			runRanks(t, d, useIPC, func(r *testRank) error {
				me, peer := r.host.Rank(), 1-r.host.Rank()
				for _, n := range []int{10, 10 * r.chunk} {
					dst, src := r.upload(make([]byte, n)), r.upload(randomBytes(me, n))
					got := r.sendrecv(dst[1:], peer, src, peer)
					if !errors.Is(got.err, core.ErrDropped) || got.status.Count != n || !bytes.Equal(download(d, dst), make([]byte, n)) {
						return fmt.Errorf("%d bytes into a shorter buffer gave %+v, or changed it", n, got)
					}
					got = r.sendrecv(dst, peer, src, peer)
					if got.err != nil || !bytes.Equal(download(d, dst), randomBytes(peer, n)) {
						return fmt.Errorf("the next %d bytes gave %+v, or wrong data", n, got)
					}
				}
				return nil
			})
		}
	})
}

func TestACancelledReceiveTakesNoMessage(t *testing.T) {
	onStandIn(t, func(d *cuda.Device) {
		runRanks(t, d, true, func(r *testRank) error {
			me, peer := r.host.Rank(), 1-r.host.Rank()
			dst := r.upload(make([]byte, 8))
			x, done := r.post(dst, peer, nil, core.NoRank)
			cancelled, again := r.Messages.Cancel(x), r.Messages.Cancel(x)
			if !cancelled || again || !errors.Is((<-done).err, core.ErrCanceled) {
				return errors.New("want the first Cancel, and only that, to end the receive")
			}
			check(r.host.Barrier())
			got := r.sendrecv(dst, peer, r.upload(randomBytes(me, 8)), peer)
			if got.err != nil || !bytes.Equal(download(d, dst), randomBytes(peer, 8)) {
				return fmt.Errorf("the next receive gave %+v, or wrong data", got)
			}
			return nil
		})
	})
}

func TestStepsLendScratchMemoryAndCopyOverlappingRanges(t *testing.T) {
	onStandIn(t, func(d *cuda.Device) {
		runRanks(t, d, true, func(r *testRank) error {
			s := &r.steps
			first, mark := s.Scratch(5), s.Mark()
			second, pooled := s.Scratch(5), s.Scratch(len(s.scratch))
			if call.SpanOf(first).Overlaps(call.SpanOf(second)) || call.SpanOf(pooled).Overlaps(call.SpanOf(s.scratch)) || Address(second)%16 != 0 {
				return errors.New("scratch memory overlaps, or is not aligned")
			}
			s.Release(mark)
			if Address(s.Scratch(5)) != Address(second) || Address(s.Scratch(len(s.scratch))) != Address(pooled) {
				return errors.New("released memory is not lent again")
			}
			data := randomBytes(0, 100)
			buffer := r.upload(data)
			s.Copy(buffer[1:], buffer[:99])
			r.Finish()
			copy(data[1:], data[:99])
			if !bytes.Equal(download(d, buffer), data) || s.Mark() != 0 {
				return errors.New("an overlapping copy gave wrong data, or Finish left memory lent")
			}
			return s.group.Err()
		})
	})
}

func TestHeavyAWorkspaceOutlivesCloseUntilThePeerHasClosed(t *testing.T) {
	testenv.Heavy(t) // it waits for closeTimeout
	onStandIn(t, func(d *cuda.Device) {
		collectivetest.Run(t, 2, func(host *collective.Comm) error {
			l := must(New(d, 16<<10))
			queue := must((*core.Comm)(host).NewQueue(func(queue *core.Queue) error {
				_, err := l.Connect(queue, Kernel{}, true)
				return err
			}))
			workspace := l.endpoint.Window()
			check(queue.Close())
			if host.Rank() == 1 {
				return errors.Join(host.Barrier(), l.Close(), host.Barrier())
			}
			check(l.Close())
			if d.Reclaim() || d.CheckRange(workspace, 1) != nil {
				return errors.New("the workspace was freed while rank 1 had it open")
			}
			check(errors.Join(host.Barrier(), host.Barrier()))
			if !d.Reclaim() {
				return errors.New("the workspace stays although rank 1 has closed")
			}
			return nil
		})
	})
}
