package wire

import (
	"bytes"
	"encoding/gob"
	"io"
	"net"
	"strconv"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/gorun-hpc/gorun/launcher/internal/wireup"
)

func TestOnlySilenceIsALoss(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const timeout = 30 * time.Second
		near, far := net.Pipe()
		launcher, agent := NewConn[Up, Down](near, near), NewConn[Down, Up](far, far)
		defer launcher.Close()
		defer agent.Close()
		defer near.Close()
		var lost atomic.Bool
		launcher.KeepAlive(timeout, func() { lost.Store(true) })
		agent.KeepAlive(timeout, func() {})
		expect := func(want bool, after time.Duration, while string) {
			if time.Sleep(after); lost.Load() != want {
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
	var layout wireup.Layout
	for host := range 640 {
		layout.Hosts = append(layout.Hosts, "node"+strconv.Itoa(host)+".cluster.test")
		for range 8 {
			layout.HostOf, layout.ProgramOf = append(layout.HostOf, host), append(layout.ProgramOf, 0)
		}
	}
	packed, err := PackLayout(layout)
	if err != nil || len(packed) > 12<<10 {
		t.Fatalf("5120 ranks take %d bytes (%v)", len(packed), err)
	}
	got, err := (&Start{Layout: packed, Self: 7}).Unpack()
	if err != nil || got.Self != 7 || got.HostOf[5119] != 639 || got.Hosts[639] != layout.Hosts[639] {
		t.Errorf("the layout changed on the way (%v)", err)
	}
}

func FuzzReceive(f *testing.F) {
	var seed bytes.Buffer
	_ = gob.NewEncoder(&seed).Encode(Up{Output: &Output{Rank: 1, Data: []byte("\xff\n")}})
	f.Add(seed.Bytes())
	f.Fuzz(func(t *testing.T, stream []byte) {
		conn := NewConn[Up, Down](bytes.NewReader(stream), io.Discard)
		defer conn.Close()
		for range len(stream) + 1 {
			if _, err := conn.Receive(); err != nil {
				return
			}
		}
		t.Error("more messages than bytes")
	})
}
