package message

import (
	"bytes"
	"context"
	"math/rand/v2"
	"runtime"
	"sync"
	"testing"
	"time"

	"github.com/gorun-hpc/gorun/internal/status"
	"github.com/gorun-hpc/gorun/transport/shm"
)

// pipeliningJob returns ranks on one host whose receivers wait so long for a piece.
func pipeliningJob(t *testing.T, placement string, patience time.Duration) *job {
	j := newJob(t, placement)
	l := j.engines[0].Lock()
	pipelines := l.router.remote.Reaches(1) && l.router.peer(1).ring.BeatsKernel(1<<20)
	l.Unlock()
	if !pipelines {
		t.Skip("this kernel allows no single copy, or pipelines do not pay on this CPU")
	}
	for _, e := range j.engines {
		e.router.config.PipelinePatience = patience
	}
	return j
}

func noise(seed byte, size int) []byte {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{seed}).Read(data)
	return data
}

// askForPipelines has rank 1 read rank 0's offers, and stop before it waits for their pieces.
func (j *job) askForPipelines(want int) {
	j.t.Helper()
	l := j.engines[1].Lock()
	defer l.Unlock()
	l.router.peer(0).drain(nil)
	if l.router.inPipelines != want {
		j.t.Fatalf("%d pipelines have begun, want %d", l.router.inPipelines, want)
	}
}

func TestReceiverFinishesAPipelineThatItsSenderLeaves(t *testing.T) {
	for _, size := range []int{30_000, pulledSlice + 1, 1<<20 + 3, shm.UncachedFrom + 5} {
		for turns := range 4 { // that the sender takes before it leaves
			j := pipeliningJob(t, "aa", time.Microsecond)
			data, bufs := [][]byte{noise(1, size), noise(2, size)}, [][]byte{make([]byte, size), make([]byte, size)}
			var sends, receives []*Request
			for i := range data {
				receives, sends = append(receives, j.engines[1].Recv(0, tagged(0), bufs[i])), append(sends, j.send(0, 1, 0, data[i]))
			}
			j.askForPipelines(2)
			for range turns {
				j.engines[0].Progress()
			}
			if j.engines[0].Done(sends[0], new(Message)) {
				t.Fatal("a send finishes while its receiver may still read the buffer")
			}
			j.engines[1].Progress()
			for i := range data {
				if !j.engines[1].Done(receives[i], new(Message)) || !bytes.Equal(bufs[i], data[i]) {
					t.Fatalf("message %d of %d bytes does not arrive after %d turns of its sender", i, size, turns)
				}
				clear(bufs[i])
			}
			j.send(0, 1, 1, []byte("next"))
			j.finish(0, sends[0])
			j.finish(0, sends[1])
			if j.receive(1) != "next" || !bytes.Equal(bufs[0], make([]byte, size)) || !bytes.Equal(bufs[1], bufs[0]) {
				t.Fatal("a late piece is taken for another message, or reaches a buffer that the program has got back")
			}
			if j.engines[0].router.peers[1].outPipelines.first != nil {
				t.Fatal("the sender keeps a pipeline that has ended")
			}
		}
	}
}

func TestPipelinesFromAFailedSenderDoNotFinish(t *testing.T) {
	const size = 1 << 20
	j := pipeliningJob(t, "aa", time.Microsecond)
	var receives []*Request
	for range 2 {
		receives = append(receives, j.engines[1].Recv(0, tagged(0), make([]byte, size)))
		j.send(0, 1, 0, make([]byte, size))
	}
	j.askForPipelines(2)
	j.engines[0].Progress()
	j.engines[0].Progress()
	_ = j.engines[0].Fail(context.Canceled)
	j.settle()
	for _, r := range receives {
		if j.engines[1].Done(r, new(Message)) {
			t.Error("a receive succeeds with a buffer that its sender has got back")
		}
	}
}

// Each rank receives from one neighbour and sends to the other, and overwrites its buffer as soon as it may.
func TestPipelinesGoRoundARing(t *testing.T) {
	for _, patience := range []time.Duration{time.Nanosecond, 20 * time.Microsecond} {
		j := pipeliningJob(t, "aaa", patience)
		var ranks sync.WaitGroup
		source := noise(3, 700_000)
		for rank, e := range j.engines {
			ranks.Go(func() {
				from, sizes := (rank+2)%3, rand.New(rand.NewPCG(1, 1))
				in, out := make([]byte, len(source)), make([]byte, len(source))
				for round := range 40 {
					size := 30_000 + sizes.IntN(600_000)
					copy(out[:size], source[3*round+rank:])
					receive, send := e.Recv(from, tagged(0), in), e.Send((rank+1)%3, tagged(0), out[:size], false)
					if (round+rank)%4 == 0 {
						runtime.Gosched()
					}
					if send != nil {
						_ = e.Wait(send, new(Message), new(status.Waiting), nil)
					}
					clear(out)
					if err := e.Wait(receive, new(Message), new(status.Waiting), nil); err != nil || !bytes.Equal(in[:size], source[3*round+from:][:size]) {
						t.Errorf("rank %d gets other bytes in round %d, or the error %v", rank, round, err)
					}
				}
			})
		}
		ranks.Wait()
	}
}
