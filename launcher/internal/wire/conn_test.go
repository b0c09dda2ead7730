package wire

import (
	"bytes"
	"errors"
	"io"
	"net"
	"reflect"
	"runtime"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

func TestOnlySilenceIsALoss(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const timeout = 30 * time.Second
		near, far := net.Pipe()
		launcher, agent := NewLauncherEnd(near, near), NewAgentEnd(far, far)
		defer launcher.Close()
		defer agent.Close()
		defer near.Close()
		var lost atomic.Bool
		launcher.KeepAlive(timeout, func() { lost.Store(true) })
		agent.KeepAlive(timeout, func() {})
		expect := func(want bool, after time.Duration, while string) {
			time.Sleep(after)
			if lost.Load() != want {
				t.Fatalf("lost is %v while %s", !want, while)
			}
		}

		expect(false, 10*timeout, "we are too busy to read")
		go func() {
			for _, err := launcher.Receive(); err == nil; _, err = launcher.Receive() {
			}
		}()
		expect(false, 10*timeout, "heartbeats come")
		agent.Pause(true)
		expect(false, timeout*3/4, "the silence is short")
		expect(true, timeout/4+time.Millisecond, "the silence has lasted")
	})
}

func TestLayoutStaysSmall(t *testing.T) {
	var layout Layout
	for host := range 640 {
		layout.Hosts = append(layout.Hosts, "node"+strconv.Itoa(host)+".cluster.test")
		layout.Place(host/600, host, 8)
	}
	packed := layout.Pack()
	if len(layout.Runs) != 2 || len(packed) > 4<<10 {
		t.Fatalf("5120 ranks take %d runs and %d bytes", len(layout.Runs), len(packed))
	}
	got, err := UnpackLayout(packed)
	hostOf, programOf := got.Ranks()
	if err != nil || hostOf[5119] != 639 || programOf[4799] != 0 || programOf[4800] != 1 || got.Hosts[639] != layout.Hosts[639] {
		t.Errorf("the layout changed on the way (%v)", err)
	}
}

func pair(t *testing.T) (*LauncherEnd, *AgentEnd) {
	near, far := net.Pipe()
	launcher, agent := NewLauncherEnd(near, near), NewAgentEnd(far, far)
	t.Cleanup(func() {
		launcher.Close()
		agent.Close()
		_ = near.Close()
	})
	return launcher, agent
}

func wantDelivered[Back, M any](t *testing.T, from *Conn[Back, M], to *Conn[M, Back], messages ...M) {
	t.Helper()
	for i, message := range messages {
		from.Post(Envelope[M]{Step: i, Question: 300 * i, Message: message})
		got, err := to.Receive()
		if err != nil || got.Step != i || got.Question != 300*i || reflect.TypeOf(got.Message) != reflect.TypeOf(message) {
			t.Fatalf("%T arrived as %T, with step %d and question %d (%v)", message, got.Message, got.Step, got.Question, err)
		}
		if !reflect.ValueOf(message).IsZero() && !reflect.DeepEqual(got.Message, message) {
			t.Fatalf("%T changed on the way", message)
		}
	}
}

func TestEveryMessageArrives(t *testing.T) {
	launcher, agent := pair(t)
	wantDelivered(t, launcher, agent, toAgentMessages...)
	wantDelivered(t, agent, launcher, toLauncherMessages...)
}

func TestLinksKeepNoLargeBuffer(t *testing.T) {
	held := func() int {
		var stats runtime.MemStats
		runtime.GC()
		runtime.GC() // empties gob's pools
		runtime.ReadMemStats(&stats)
		return int(stats.HeapAlloc)
	}
	large := bytes.Repeat([]byte("0123456\xff"), chunk/4+1)
	launcher, agent := pair(t)
	before := held()
	wantDelivered[ToLauncher, ToAgent](t, launcher, agent, Wireup{Data: large}, Stop{Reason: string(large)}, Stop{Reason: "small"})
	if kept := held() - before; kept > len(large)/4 {
		t.Errorf("the link keeps %d bytes", kept)
	}
	runtime.KeepAlive(large)
}

func TestAnotherVersionIsRecognised(t *testing.T) {
	conn := NewLauncherEnd(strings.NewReader("\x01\x00\x01"), io.Discard)
	defer conn.Close()
	if _, err := conn.Receive(); !errors.Is(err, ErrVersion) {
		t.Errorf("got %v", err)
	}
}

func FuzzReceive(f *testing.F) {
	var seed bytes.Buffer
	encoder := newEncoder[ToLauncher](&seed, toLauncherKinds)
	encoder.encode(Envelope[ToLauncher]{Step: 1, Message: Output{Rank: 1, Data: []byte("\xff\n")}})
	_ = encoder.stream.Flush()
	f.Add(seed.Bytes())
	f.Fuzz(func(t *testing.T, stream []byte) {
		conn := NewLauncherEnd(bytes.NewReader(stream), io.Discard)
		defer conn.Close()
		for range len(stream) + 1 {
			if _, err := conn.Receive(); err != nil {
				return
			}
		}
		t.Error("more messages than bytes")
	})
}
