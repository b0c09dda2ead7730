package bootstrap

import (
	"bufio"
	"bytes"
	"crypto/rand"
	"errors"
	"net"
	"net/netip"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/gorun-hpc/gorun/internal/compact"
	"github.com/gorun-hpc/gorun/internal/hostnet"
)

func wantSame[M Request | Reply](t *testing.T, messages ...M) {
	t.Helper()
	var stream bytes.Buffer
	for _, message := range messages {
		stream.Write(Encode(message))
	}
	for _, want := range messages {
		if got, err := Read[M](&stream); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("got %+v (%v), want %+v", got, err, want)
		}
	}
}

func TestMessagesArrive(t *testing.T) {
	job := Job{
		Hosts: []string{"a", "b"}, HostOf: []int{0, 1, 0}, Secret: []byte{0, '\n', 255}, Oversubscribed: true, Interfaces: []string{"lo"},
		Addresses:      []hostnet.Address{{Interface: "lo", Prefix: netip.MustParsePrefix("127.0.0.1/8"), Megabits: 10}},
		SilenceTimeout: time.Second, Fabric: Fabric{NetworkUCX, true, "b"}, Machine: []byte("{}"), GPUs: []int{1, 0},
	}
	wantSame(t, Reply{Welcome: &job}, Reply{Contact: &Contact{}}, Reply{Failure: "x"}, Reply{WantStacks: true}, Reply{Ack: true})
	wantSame(t, Request{Publish: new("")}, Request{Lookup: new(0)}, Request{Stacks: new(strings.Repeat("\xff\n", 1<<16))}, Request{Leave: true})
}

func TestTextIsNotTakenForALength(t *testing.T) {
	if _, err := Read[Request](strings.NewReader("\nhello\n")); !errors.Is(err, compact.ErrMalformed) {
		t.Errorf("got %v", err)
	}
}

func TestHelloOfAnotherVersionIsUnderstood(t *testing.T) {
	const line = `{"Join":{"Version":1,"Rank":7,"ReadsFabric":true}}` + "\n"
	if got, err := ReadHello(bufio.NewReader(strings.NewReader(line))); err != nil || got != (Hello{Version: 1, Rank: 7}) {
		t.Errorf("got %+v, %v", got, err)
	}
}

func TestRefusalReachesTheRank(t *testing.T) {
	listener, err := net.Listen("unix", "@gorun-test-"+rand.Text())
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	hellos := make(chan Hello, 1)
	go func() {
		defer close(hellos)
		conn, err := listener.Accept()
		if err != nil {
			return
		}
		defer conn.Close()
		hello, _ := ReadHello(bufio.NewReader(conn))
		hellos <- hello
		_, _ = conn.Write(Refusal{Failure: "rebuild it"}.Encode())
	}()
	_, err = dialAgent(t.Context(), listener.Addr().String(), 5)
	if !errors.Is(err, errRefused) || !strings.HasSuffix(err.Error(), "rebuild it") {
		t.Fatalf("got %v", err)
	}
	if got := <-hellos; got != (Hello{Version: Version, Rank: 5}) {
		t.Errorf("the agent got %+v", got)
	}
}
