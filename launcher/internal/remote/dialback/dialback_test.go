package dialback

import (
	"context"
	"io"
	"net"
	"net/netip"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/gorun-hpc/gorun/internal/hostnet"
)

// onLoopback listens at 127.0.0.1, and invites callers to the given addresses.
func onLoopback(t *testing.T, prefixes ...string) *Listener {
	var addresses []hostnet.Address
	for _, prefix := range prefixes {
		addresses = append(addresses, hostnet.Address{Prefix: netip.MustParsePrefix(prefix)})
	}
	l, err := listen(hostnet.PortRange{}, "127.0.0.1", addresses)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = l.Close() })
	return l
}

func TestEachKeyGetsItsOwnStream(t *testing.T) {
	l := onLoopback(t, "127.0.0.2/8", "127.0.0.1/8", "127.0.0.1/8") // the first is refused
	idle, err := net.Dial("tcp", net.JoinHostPort("127.0.0.1", strconv.Itoa(int(l.Port()))))
	if err != nil {
		t.Fatal(err)
	}
	defer idle.Close() // a caller that says nothing holds nobody up
	var all sync.WaitGroup
	for range 16 {
		made := NewKey()
		key, err := ParseKey(made.Secret())
		if err != nil {
			t.Fatal(err)
		}
		all.Go(func() {
			stream, err := Call(t.Context(), l.Invitation(), key)
			if err != nil {
				t.Error(err)
				return
			}
			_, _ = io.WriteString(stream, key.ID())
			_ = stream.Close()
		})
		all.Go(func() {
			ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
			defer cancel()
			stream, err := l.Await(ctx, made.ID())
			if err != nil {
				t.Error(err)
				return
			}
			defer stream.Close()
			if got, err := io.ReadAll(stream); string(got) != made.ID() || err != nil {
				t.Errorf("read %q, %v; want %q", got, err, made.ID())
			}
		})
	}
	all.Wait()
}

func TestAnotherKeyIsNotLetIn(t *testing.T) {
	l := onLoopback(t, "127.0.0.1/8")
	other, err := Call(t.Context(), l.Invitation(), NewKey())
	if err != nil {
		t.Fatal(err)
	}
	defer other.Close()
	ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
	defer cancel()
	if _, err := l.Await(ctx, NewKey().ID()); err == nil {
		t.Error("a caller was taken for the holder of another key")
	}
	_ = l.Close()
	if n, err := other.Read(make([]byte, 1)); err == nil {
		t.Errorf("the caller read %d bytes", n)
	}
}

func TestAnotherLauncherIsRefused(t *testing.T) {
	_, place, _ := strings.Cut(onLoopback(t, "127.0.0.1/8").Invitation(), ",")
	for invitation, want := range map[string]string{
		NewKey().ID() + "," + place: "another program answers",
		"":                          "damaged",
		"id,70000,127.0.0.1/8":      "damaged",
		"id,1,localhost":            "damaged",
	} {
		if _, err := Call(t.Context(), invitation, NewKey()); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", invitation, err, want)
		}
	}
}
