package message

import (
	"bytes"
	"context"
	"errors"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gorun-hpc/gorun/internal/bootstrap"
	"github.com/gorun-hpc/gorun/internal/rig/memnet"
	"github.com/gorun-hpc/gorun/internal/status"
	"github.com/gorun-hpc/gorun/transport"
	"github.com/gorun-hpc/gorun/transport/shm"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// A job is engines that one goroutine drives in turn, so that a test decides the order of events.
type job struct {
	t       *testing.T
	engines []*Engine
	fabric  memnet.Fabric
	aborts  []error
}

func (j *job) Publish(string) error                        { return nil }
func (j *job) Lookup(context.Context, int) (string, error) { return "", nil }
func (j *job) Abort(reason error)                          { j.aborts = append(j.aborts, reason) }
func (j *job) Alive() context.Context                      { return context.Background() }
func (j *job) Leave() error                                { return nil }

const testCredit = 256 << 10

// newJob takes a letter for each rank's host.
func newJob(t *testing.T, placement string) *job {
	j, shape := &job{t: t}, bootstrap.Job{Hosts: []string{"a", "b", "c"}}
	var memory []*os.File
	for range shape.Hosts {
		memory = append(memory, must(shm.NewFile()))
		defer memory[len(memory)-1].Close()
	}
	for _, letter := range placement {
		shape.HostOf = append(shape.HostOf, int(letter-'a'))
	}
	config := DefaultConfig()
	config.InProcess, config.Network, config.Credit, config.CheckInterval, config.BlameDelay = true, j.fabric.Open, testCredit, time.Millisecond, time.Millisecond
	for rank, host := range shape.HostOf {
		own := os.NewFile(uintptr(must(unix.Dup(int(memory[host].Fd())))), "memory")
		j.engines = append(j.engines, must(New(context.Background(), &bootstrap.Member{Job: shape, Rank: rank, Memory: own, Link: j}, config)))
		t.Cleanup(j.engines[rank].Close)
	}
	return j
}

func onBothPaths(t *testing.T, test func(t *testing.T, j *job)) {
	for name, placement := range map[string]string{"shm": "aaa", "network": "abc"} {
		t.Run(name, func(t *testing.T) { test(t, newJob(t, placement)) })
	}
}

func tagged(tag int) *transport.Header { return &transport.Header{Tag: int32(tag)} }

func (j *job) send(from, to, tag int, data []byte) *Request {
	return j.engines[from].Send(to, tagged(tag), data, true)
}

// settle moves everything that can move.
func (j *job) settle() {
	for moved := true; moved; {
		moved = false
		for _, e := range j.engines {
			before := e.router.sleepers.Moves
			e.Progress()
			moved = moved || e.router.sleepers.Moves != before
		}
	}
}

// finish returns the result of a request that must need no more calls.
func (j *job) finish(rank int, r *Request) (m Message) {
	j.t.Helper()
	j.settle()
	if r != nil && !j.engines[rank].Done(r, &m) {
		j.t.Fatal("a request does not finish")
	}
	return m
}

// receive returns what rank 1 gets from rank 0.
func (j *job) receive(tag int) string {
	j.t.Helper()
	buf := make([]byte, 100)
	return string(buf[:j.finish(1, j.engines[1].Recv(0, tagged(tag), buf)).Size])
}

func TestEverySizeArrivesWheneverItsReceiveIsPosted(t *testing.T) {
	onBothPaths(t, func(t *testing.T, j *job) {
		random := rand.NewChaCha8([32]byte{})
		for _, size := range []int{0, 1, 81, memnet.LendFrom, 20_000, 30_000, 1 << 20} {
			for looks := range 4 { // which the receiver takes before it posts
				data, buf := make([]byte, size), make([]byte, size+1)
				_, _ = random.Read(data)
				send := j.send(0, 1, 5, data)
				for range looks {
					j.engines[1].Progress()
				}
				m := j.finish(1, j.engines[1].Recv(0, tagged(5), buf))
				j.finish(0, send)
				if m.Size != size || m.From != 0 || m.Dropped || !bytes.Equal(buf[:size], data) {
					t.Fatalf("%d bytes arrive as %+v", size, m)
				}
			}
		}
	})
}

func TestUnsuitableMessageIsDroppedAndTheNextArrives(t *testing.T) {
	onBothPaths(t, func(t *testing.T, j *job) {
		for _, size := range []int{11, 10_000, 1 << 20} {
			buf := make([]byte, 10)
			r, send := j.engines[1].Recv(0, tagged(1), buf), j.send(0, 1, 1, bytes.Repeat([]byte("x"), size))
			j.send(0, 1, 1, []byte("next"))
			if m := j.finish(1, r); !m.Dropped || m.Size != size || buf[0] != 0 || j.receive(1) != "next" {
				t.Errorf("got %+v and %q", m, buf)
			}
			j.finish(0, send)
		}
	})
}

// The oracle keeps one list of receives and one of messages, and walks them.
func TestMatchingAgreesWithPlainLists(t *testing.T) {
	type entry struct {
		from, tag, number int
		request           *Request
		buf               []byte
	}
	matches := func(r, m entry) bool { return (r.from == Any || r.from == m.from) && (r.tag == Any || r.tag == m.tag) }
	onBothPaths(t, func(t *testing.T, j *job) {
		random := rand.New(rand.NewPCG(3, 3))
		var receives, messages []entry
		for number := range 4000 {
			r, m := entry{}, entry{from: 1 + random.IntN(2), tag: random.IntN(12), number: number}
			switch action := random.IntN(20); {
			case action == 0 && len(receives) > 0:
				i := random.IntN(len(receives))
				if !j.engines[0].Cancel(receives[i].request) {
					t.Fatal("an unmatched receive cannot be cancelled")
				}
				receives = slices.Delete(receives, i, i+1)
				continue
			case action < 8+number/500%2*6: // so that each list grows in turn
				j.send(m.from, 0, m.tag, []byte{byte(number), byte(number >> 8)})
				j.settle()
				i := slices.IndexFunc(receives, func(r entry) bool { return matches(r, m) })
				if i < 0 {
					messages = append(messages, m)
					continue
				}
				r, receives = receives[i], slices.Delete(slices.Clone(receives), i, i+1)
			default:
				r = entry{from: []int{1, 2, Any}[random.IntN(3)], tag: random.IntN(13) - 1, buf: make([]byte, 2)}
				r.request = j.engines[0].Recv(r.from, tagged(r.tag), r.buf)
				i := slices.IndexFunc(messages, func(m entry) bool { return matches(r, m) })
				if i < 0 {
					receives = append(receives, r)
					continue
				}
				m = messages[i]
				messages = slices.Delete(messages, i, i+1)
			}
			if j.engines[0].Cancel(r.request) {
				t.Fatal("a matched receive is cancelled")
			}
			if j.finish(0, r.request).From != m.from || int(r.buf[0])|int(r.buf[1])<<8 != m.number {
				t.Fatalf("a receive from %d with tag %d gets %v, want message %d", r.from, r.tag, r.buf, m.number)
			}
		}
	})
}

func TestMessagesOutOfOrderAreFoundInFewSteps(t *testing.T) {
	const count = 30_000
	j := newJob(t, "aa")
	for tag := range count {
		j.send(0, 1, tag<<10, []byte{byte(tag)})
	}
	j.settle()
	early, longest := &j.engines[1].router.peers[0].inbox.byTag, 0
	for _, first := range early.buckets {
		length := 0
		for l := first; l != nil && (length == 0 || l != first); l = l.next {
			length++
		}
		longest = max(longest, length)
	}
	if early.count != count || longest > 16 {
		t.Fatalf("of %d early messages, %d share a bucket", early.count, longest)
	}
	for tag := count - 1; tag >= 0; tag-- {
		if got := j.receive(tag << 10); got[0] != byte(tag) {
			t.Fatalf("tag %d brings %q", tag, got)
		}
	}
}

func TestEarlyMessagesStayWithinCredit(t *testing.T) {
	onBothPaths(t, func(t *testing.T, j *job) {
		data, waiting := make([]byte, 1000), 0
		for range 1000 {
			if r := j.send(0, 1, 0, data); r != nil {
				waiting++
			}
			j.settle()
		}
		held := 0
		j.engines[1].router.peers[0].inbox.byTag.each(func(l *link[early]) { held += cap(l.item.payload) })
		if held == 0 || held > testCredit/3 || waiting == 0 {
			t.Fatalf("%d bytes are held, and %d sends wait", held, waiting)
		}
		for range 1000 {
			j.finish(1, j.engines[1].Recv(0, tagged(0), data))
		}
		if j.engines[0].router.unfinished != 0 || j.send(0, 1, 0, data) != nil {
			t.Error("the credit has not come back")
		}
	})
}

func TestRecvNowDoesNotOvertake(t *testing.T) {
	j, buf := newJob(t, "aa"), make([]byte, 10)
	recvNow := func() int {
		receiver := j.engines[1].Lock()
		defer receiver.Unlock()
		return receiver.RecvNow(0, 0, 1, 0, buf)
	}
	j.send(0, 1, 1, []byte("early"))
	j.settle()
	j.send(0, 1, 1, []byte("late"))
	if recvNow() >= 0 || j.receive(1) != "early" || j.receive(1) != "late" {
		t.Errorf("%q overtakes an early message", buf)
	}
	posted := j.engines[1].Recv(Any, tagged(1), buf)
	j.send(0, 1, 1, []byte("first"))
	if recvNow() >= 0 {
		t.Error("RecvNow takes the message of an earlier receive")
	}
	j.finish(1, posted)
	sender := j.engines[0].Lock()
	defer sender.Unlock()
	if !sender.SendNow(1, 0, 1, 0, 0, []byte("now")) || recvNow() != 3 {
		t.Error("the short way is not taken when it is free")
	}
}

func TestNobodyTouchesTheBuffersOfAFailedEngine(t *testing.T) {
	const size = 1 << 20
	t.Run("receiver", func(t *testing.T) {
		j := newJob(t, "aa")
		data, buf := must(j.engines[0].Segment().Alloc(size)), must(j.engines[1].Segment().Alloc(size))
		data[size-1] = 1
		j.engines[1].Recv(0, tagged(0), buf)
		j.send(0, 1, 0, data)
		j.engines[1].Progress() // which asks the sender to write the second half
		_ = j.engines[1].Fail(context.Canceled)
		j.settle()
		if buf[size-1] != 0 {
			t.Error("a peer writes to a buffer that the program has got back")
		}
	})
	onBothPaths(t, func(t *testing.T, j *job) {
		data := must(j.engines[0].Segment().Alloc(size))
		r := j.engines[1].Recv(0, tagged(0), make([]byte, size))
		j.engines[0].Send(1, tagged(0), data, false)
		if j.engines[0].router.network != nil {
			j.engines[1].Progress()
			j.engines[0].Progress() // which lends the buffer
		}
		_ = j.engines[0].Fail(context.Canceled)
		j.settle()
		if j.engines[1].Done(r, new(Message)) {
			t.Error("a receive succeeds with a buffer that its sender has got back")
		}
	})
}

func TestBrokenConnectionIsNamedByWhoeverMayNeedIt(t *testing.T) {
	wait := func(from int) func(*Engine) error {
		return func(e *Engine) error {
			return e.Wait(e.Recv(from, tagged(0), nil), new(Message), &status.Waiting{Call: status.Call{Kind: status.Recv}}, nil)
		}
	}
	for name, test := range map[string]struct {
		inFlight bool
		call     func(*Engine) error
	}{
		"a wait for that rank": {false, wait(1)},
		"a wait for anyone":    {false, wait(Any)},
		"a wait for another":   {true, wait(2)},
		"Flush":                {true, (*Engine).Flush},
		"a loop of tests": {false, func(e *Engine) (err error) {
			for err == nil {
				l, about := e.Lock(), new(status.Waiting)
				err = l.Waits.RecordPoll(about, 1)
				l.Unlock()
				err = e.Waits.EndPoll(&about.Call, 1, err)
			}
			return err
		}},
	} {
		t.Run(name, func(t *testing.T) {
			j := newJob(t, "abc")
			j.fabric.Hold(0, 1, test.inFlight)
			j.send(0, 1, 0, nil)
			j.settle()
			if j.engines[0].Settled() == test.inFlight {
				t.Error("Settled does not tell whether data is on its way")
			}
			j.fabric.Break(0, 1, syscall.ECONNRESET)
			err := test.call(j.engines[0])
			lost, ok := errors.AsType[*LostError](err)
			if !ok || lost.Rank != 1 || lost.Host != "b" || !errors.Is(err, syscall.ECONNRESET) || len(j.aborts) != 1 ||
				!strings.Contains(err.Error(), "rank 0 on a") || !strings.Contains(err.Error(), "rank 1 on b") {
				t.Errorf("got %v, and the launcher was told %v", err, j.aborts)
			}
		})
	}
}

func TestRankThatWasHeldUpStillLeavesTheLauncherTimeToBlame(t *testing.T) {
	j := newJob(t, "ab")
	j.send(0, 1, 0, nil)
	j.settle()
	j.fabric.Break(0, 1, syscall.ECONNRESET)
	rt := &j.engines[0].router
	rt.config.BlameDelay = time.Hour
	rt.findBroken()
	checkAfterPause := func() error {
		rt.brokenCheckedAt -= 2 * time.Hour
		rt.broken[0].brokenAt -= 2 * time.Hour
		return rt.CheckConnections(1)
	}
	if err := checkAfterPause(); err != nil {
		t.Fatalf("after one pause: %v", err)
	}
	for range 3 {
		_ = checkAfterPause()
	}
	if checkAfterPause() == nil {
		t.Error("a rank that seldom checks never learns of the broken connection")
	}
}

func TestBrokenConnectionThatNobodyNeedsIsNoError(t *testing.T) {
	j := newJob(t, "ab")
	j.send(0, 1, 0, []byte("hello"))
	j.settle()
	j.fabric.Break(0, 1, syscall.ECONNRESET)
	if err := j.engines[0].Flush(); err != nil || j.receive(0) != "hello" {
		t.Errorf("got %v", err)
	}
}

func TestGarbledFrameFailsTheEngine(t *testing.T) {
	for _, h := range []transport.Header{{Kind: kindOffer, Length: 3}, {Kind: kindData, Length: 3}, {Kind: kindEager, Length: 1 << 40}} {
		j := newJob(t, "ab")
		j.engines[0].router.network.Connect(1).Send(&transport.Frame{Header: h, Payload: []byte("abc")})
		j.settle()
		if err := j.engines[1].Err(); err == nil || !strings.Contains(err.Error(), "rank 0 sent a frame that makes no sense") {
			t.Errorf("%+v gives %v", h, err)
		}
	}
}

func TestOnlyAnAnswerGoesAheadOfItsReceive(t *testing.T) {
	j := newJob(t, "aa")
	data := bytes.Repeat([]byte("answer"), 5000)
	for i, step := range []struct {
		from  int
		ahead bool
	}{{0, false}, {1, true}, {0, true}, {0, false}, {1, true}, {1, false}} {
		buf := make([]byte, len(data))
		send := j.send(step.from, 1-step.from, 5, data)
		j.finish(1-step.from, j.engines[1-step.from].Recv(step.from, tagged(5), buf))
		j.finish(step.from, send)
		if i == 0 && !j.engines[0].router.remote.Reaches(1) {
			t.Skip("this kernel allows no single copy")
		}
		if (send == nil) != step.ahead || !bytes.Equal(buf, data) {
			t.Errorf("message %d: sent at once is %v, want %v; intact is %v", i, send == nil, step.ahead, bytes.Equal(buf, data))
		}
	}
}

func TestPeekDescribesWhatRecvTakes(t *testing.T) {
	onBothPaths(t, func(t *testing.T, j *job) {
		receiver := j.engines[1]
		peek := func(tag int) int {
			var m Message
			for range 3 {
				if receiver.Peek(0, tagged(tag), &m) {
					return m.Size
				}
			}
			return -1
		}
		posted := receiver.Recv(Any, tagged(1), make([]byte, 10))
		j.send(0, 1, 1, []byte("taken"))
		if size := peek(1); size >= 0 {
			t.Errorf("the message of an earlier receive is described, with %d bytes", size)
		}
		j.finish(1, posted)

		j.send(0, 1, 2, []byte("other"))
		j.send(0, 1, 1, []byte("a"))
		j.send(0, 1, 1, []byte("bc"))
		if peek(Any) != 5 || peek(1) != 1 || j.receive(1) != "a" || peek(1) != 2 || j.receive(1) != "bc" || j.receive(Any) != "other" {
			t.Error("messages are described or received out of order")
		}

		for _, from := range []int{0, Any} {
			j.send(0, 1, 1, []byte("seen"))
			if peek(1) != 4 || receiver.Cancel(receiver.Recv(from, tagged(1), make([]byte, 10))) {
				t.Errorf("a receive from %d does not match a message that has been described", from)
			}
		}
	})
}

func TestBusySenderDoesNotStarveTheOthers(t *testing.T) {
	onBothPaths(t, func(t *testing.T, j *job) {
		for _, sender := range [][2]int{{1, 2}, {2, 1}} {
			busy, quiet := sender[0], sender[1]
			receive := func() (m Message) {
				if err := j.engines[0].Wait(j.engines[0].Recv(Any, tagged(0), nil), &m, new(status.Waiting), nil); err != nil {
					t.Fatal(err)
				}
				return m
			}
			for _, from := range sender { // so that both are connected
				j.send(from, 0, 0, nil)
				j.settle()
				receive()
			}
			j.send(quiet, 0, 0, nil)
			j.send(busy, 0, 0, nil)
			for turns := 0; receive().From != quiet; turns++ {
				if turns == 10 {
					t.Fatalf("receives from any rank never take rank %d's message while rank %d keeps sending", quiet, busy)
				}
				j.send(busy, 0, 0, nil)
			}
			receive()
		}
	})
}
