package timeline

import (
	"bufio"
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"math"
	"slices"
	"time"

	"github.com/gorun-hpc/gorun/internal/profile"
)

// An event is one entry of Chrome's trace format. Its times are microseconds.
type event struct {
	Name     string    `json:"name"`
	Phase    string    `json:"ph"`
	Process  int       `json:"pid"`
	Thread   int       `json:"tid"`
	Start    float64   `json:"ts"`
	Duration *float64  `json:"dur,omitempty"`
	Args     arguments `json:"args"`
}

type arguments struct {
	Name       string `json:"name,omitempty"`
	SortIndex  *int   `json:"sort_index,omitempty"`
	Rank       *int   `json:"rank,omitempty"`
	Bytes      *int64 `json:"bytes,omitempty"`
	Algorithm  string `json:"algorithm,omitempty"`
	Number     *int32 `json:"number,omitempty"`
	Peer       *int32 `json:"peer,omitempty"`
	Tag        *int32 `json:"tag,omitempty"`
	Awaited    *int32 `json:"awaited,omitempty"`
	Unfinished bool   `json:"unfinished,omitempty"`
}

type trace struct {
	out     *bufio.Writer // remembers its first error, so only Flush is checked
	encoder *json.Encoder
	zero    time.Duration
	written bool
}

// WriteTrace writes a Chrome trace that has a process for each host and a thread for each rank. Calls that overlap go on extra
// threads. Processes and threads are numbered from 1, because viewers take 0 for the kernel.
func WriteTrace(w io.Writer, hosts []Host) error {
	t := &trace{out: bufio.NewWriterSize(w, 1<<20), zero: math.MaxInt64}
	t.encoder = json.NewEncoder(t.out)
	for _, h := range hosts {
		for _, r := range h.Ranks {
			t.zero = min(t.zero, h.Clock.Align(r.Began))
		}
	}
	_, _ = t.out.WriteString(`{"displayTimeUnit":"ns","traceEvents":[` + "\n")
	for i, h := range hosts {
		t.add(&event{Name: "process_name", Phase: "M", Process: i + 1, Args: arguments{Name: h.Name}})
		rest := h.Calls
		for _, r := range h.Ranks {
			var calls []profile.Call
			calls, rest = profile.DecodeCalls(rest, r.KeptCalls)
			t.addRank(&h, i+1, r, calls)
		}
	}
	_, _ = t.out.WriteString("]}\n")
	return t.out.Flush()
}

func (t *trace) add(e *event) {
	if t.written {
		_ = t.out.WriteByte(',')
	}
	t.written = true
	_ = t.encoder.Encode(e)
}

func (t *trace) addRank(h *Host, process int, r profile.Rank, calls []profile.Call) {
	var busyUntil []time.Duration // for each row, when its latest call ends
	thread := func(row int) int { return 1 + r.Rank + row*h.Size }
	addRow := func(name string) {
		row := len(busyUntil)
		busyUntil = append(busyUntil, 0)
		t.add(&event{Name: "thread_name", Phase: "M", Process: process, Thread: thread(row), Args: arguments{Name: name}})
		t.add(&event{Name: "thread_sort_index", Phase: "M", Process: process, Thread: thread(row), Args: arguments{SortIndex: &r.Rank}})
	}
	addRow(fmt.Sprintf("rank %d", r.Rank))
	slices.SortStableFunc(calls, func(a, b profile.Call) int { return cmp.Compare(a.Start, b.Start) })
	for i := range calls {
		c := &calls[i]
		end := max(cmp.Or(c.End, r.Ended), c.Start)
		row := 0
		if c.Mode&profile.Background != 0 {
			row = 1 // Row 0 is kept for the calls that the program itself is in.
		}
		for row < len(busyUntil) && busyUntil[row] > c.Start {
			row++
		}
		if row == len(busyUntil) {
			addRow(fmt.Sprintf("rank %d, meanwhile", r.Rank))
		}
		busyUntil[row] = end
		start := h.Clock.Align(c.Start)
		t.add(&event{
			Name: c.String(), Phase: "X", Process: process, Thread: thread(row),
			Start: microseconds(start - t.zero), Duration: new(microseconds(h.Clock.Align(end) - start)), Args: argumentsOf(c, &r.Rank),
		})
	}
}

func microseconds(d time.Duration) float64 { return float64(d) / float64(time.Microsecond) }

func argumentsOf(c *profile.Call, rank *int) arguments {
	known := func(n *int32) *int32 {
		if *n < 0 {
			return nil
		}
		return n
	}
	args := arguments{Rank: rank, Bytes: &c.Bytes, Algorithm: c.Algorithm(), Peer: known(&c.Peer), Awaited: known(&c.Awaited), Unfinished: c.End == 0}
	if c.Kind.IsMessage() {
		args.Tag = known(&c.Number)
	} else if c.Number > 0 {
		args.Number = &c.Number
	}
	return args
}
