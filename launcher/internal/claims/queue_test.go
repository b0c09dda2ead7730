package claims

import (
	"crypto/rand"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/gorun-hpc/gorun/internal/text"
)

func keysOf(names string) (keys []GPUKey) {
	for name := range strings.SplitSeq(names, "") {
		keys = append(keys, KeyOf(name))
	}
	return keys
}

func TestOthersSeeAPlaceUntilItEnds(t *testing.T) {
	scope, woken := rand.Text(), make(chan bool, 1)
	waiter := NewHolder(scope, "waiter", "night\n"+strings.Repeat("é", 60), nil, func() { woken <- true })
	other := NewHolder(scope, "other", "", nil, nil)
	defer waiter.Leave()
	need := Need{Ticket: MaxTicket - 1, GPUs: keysOf("abcdefghijklmnop"), Count: 16, Total: 1 << 20}
	for _, wantNew := range []bool{true, false} {
		if isNew, err := waiter.Wait(need); isNew != wantNew || err != nil {
			t.Fatalf("Wait returns %v, %v", isNew, err)
		}
	}
	others, err := other.Refresh()
	if err != nil || len(others.Waiters) != 1 || len(others.Claims) != 0 {
		t.Fatalf("got %+v, %v", others, err)
	}
	w := others.Waiters[0]
	sameGPUs := slices.Equal(slices.Sorted(slices.Values(w.GPUs)), slices.Sorted(slices.Values(need.GPUs)))
	if !sameGPUs || w.Count != need.Count || w.Total != need.Total || w.Since.IsZero() || !strings.Contains(w.Name, "night") {
		t.Errorf("got %+v, want %+v", w, need)
	}
	if next := others.NextTicket(time.Now()); next != MaxTicket {
		t.Errorf("after ticket %d comes %d", need.Ticket, next)
	}
	w.Notify()
	<-woken
	waiter.Leave()
	if others, _ := other.Refresh(); len(others.Waiters) > 0 {
		t.Errorf("a job that has left is seen as %+v", others)
	}
}

func TestNamesAreNotTrusted(t *testing.T) {
	n := newNames("", "me", "")
	var table strings.Builder
	for _, name := range []string{
		"good.1.1/at/5.0.1.1", "good.1.1/until/2000", "good.1.1/name/\x1b[2J\xff", "good.1.1/future/x",
		"lapsed.1.2/at/1.0.1.1", "lapsed.1.2/until/999",
		"a.1.3/at/-1.0.1.1", "b.1.4/at/9223372036854775807.0.1.1", "c.1.5/at/1.0.-1.1",
		"d.1.6/at/1", "e.x.7/at/1.0.1.1", "f.1.8/gpus/1", "", "/",
	} {
		fmt.Fprintf(&table, "0: 2 0 0 2 1 7 %s%s\n", n.queue, name)
	}
	fmt.Fprintf(&table, "0: 2 0 0 2 1 7 %s\a.1.1/name/\a\n", n.claims)
	others := n.parse(table.String(), time.UnixMilli(1000))
	if len(others.Waiters) != 1 || others.Waiters[0].ID != "good" || len(others.Claims) != 1 {
		t.Fatalf("got %+v", others)
	}
	if shown := others.Waiters[0].Name + others.Claims[0].Name + others.Claims[0].ID; !text.IsPrintable(shown) {
		t.Errorf("%q would reach a terminal", shown)
	}
}

func TestReserve(t *testing.T) {
	waiter := func(count int, gpus string) Waiter { return Waiter{GPUs: keysOf(gpus), Count: count} }
	for _, c := range []struct {
		name    string
		waiters []Waiter
		want    string
	}{
		{"in turn, and busy GPUs last", []Waiter{waiter(2, "abcdefg"), waiter(9, "abcdefg"), waiter(1, "abcdefg")}, "[[3 4] [5 6 2] []]"},
		{"only what suits", []Waiter{waiter(4, "abd"), waiter(1, "ef")}, "[[3] [4]]"},
		{"room for an earlier job's choice", []Waiter{waiter(1, "defg"), waiter(1, "efg")}, "[[3] [4 5]]"},
	} {
		// Another job has a, the caller has b, and some other program is using c.
		others := Others{Claims: []Claim{{GPUs: []string{"a"}}}, Waiters: c.waiters}
		got := others.Reserve(strings.Split("abcdefg", ""), []int{1}, func(position int) bool { return position == 2 })
		if fmt.Sprint(got) != c.want {
			t.Errorf("%s: got %v, want %s", c.name, got, c.want)
		}
	}
}
