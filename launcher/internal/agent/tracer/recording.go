package tracer

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/nlpodyssey/gopickle/pickle"
	"github.com/nlpodyssey/gopickle/types"

	"github.com/gorun-hpc/gorun/launcher/internal/stack"
	"github.com/gorun-hpc/gorun/launcher/internal/stackmerge"
	"github.com/gorun-hpc/gorun/launcher/internal/wire"
)

// noRank is the rank of a process that is in no process group, or that has not said.
const noRank = -1

// A recording is what a process's flight recorders have dumped. Only their pickles have stacks, and their JSON does not.
type recording struct {
	rank    int
	members map[string][]int // by the group's name
	issued  int
	pending bool
	groups  []*group
}

// A group collects the records of one process group.
type group struct {
	wire.TracedGroup
	last      int            // PyTorch's number for the latest collective
	indexOf   map[string]int // in Calls
	unordered bool           // the records cannot be matched with another rank's
}

// parse reads a series of pickles. It returns nil unless they are whole. Reading a pickle in Go runs no code.
func parse(from io.Reader) (r *recording) {
	defer func() {
		if recover() != nil { // the pickles are another program's, and must not end the agent
			r = nil
		}
	}()
	data, err := io.ReadAll(io.LimitReader(from, maxAnswer))
	if err != nil || len(data) == 0 {
		return nil
	}
	r = &recording{rank: noRank, members: map[string][]int{}}
	for rest := bytes.NewReader(data); rest.Len() > 0; {
		unpickler := pickle.NewUnpickler(rest)
		dump, err := unpickler.Load()
		if err != nil {
			return nil
		}
		r.add(dump)
	}
	return r
}

func (r *recording) add(dump any) {
	if rank, ok := field[any](dump, "rank").(int); ok {
		r.rank = rank
	}
	for _, config := range entriesOf(field[any](dump, "pg_config")) {
		var members []int
		if name, _ := config.Key.(string); json.Unmarshal([]byte(field[string](config.Value, "ranks")), &members) == nil && len(members) > 0 {
			r.members[name] = slices.Sorted(slices.Values(members))
		}
	}
	for _, status := range entriesOf(field[any](dump, "pg_status")) {
		enqueued := field[int](status.Value, "last_enqueued_collective")
		r.issued += enqueued
		r.pending = r.pending || enqueued > field[int](status.Value, "last_completed_collective")
	}
	records := itemsOf(field[any](dump, "entries"))
	for _, record := range records {
		r.addRecord(record, field[int](records[0], "record_id") > 0)
	}
}

// addRecord adds one collective. overwritten says that the recorder has lost its oldest ones.
func (r *recording) addRecord(record any, overwritten bool) {
	backend, operation, _ := strings.Cut(field[string](record, "profiling_name"), ":")
	if field[bool](record, "is_p2p") || operation == "coalesced" { // that one only closes a batch
		return
	}
	name, number := itemsOf(field[any](record, "process_group"))[0].(string), field[int](record, "collective_seq_id")
	i := slices.IndexFunc(r.groups, func(g *group) bool { return g.Name == name && g.Backend == backend })
	if i < 0 {
		i, r.groups = len(r.groups), append(r.groups, nil)
	}
	g, isGloo := r.groups[i], backend == "gloo"
	switch {
	case g == nil || number < g.last || number == g.last && isGloo:
		traced := wire.TracedGroup{Name: name, Backend: backend, First: 1}
		if g != nil {
			traced.Earlier = g.Earlier + 1
		} else if overwritten {
			traced.First, traced.Estimated = number, isGloo
		}
		g = &group{TracedGroup: traced, indexOf: map[string]int{}}
		r.groups[i] = g
	case number == g.last: // a further call of the same batch
		return
	case number > g.last+1 && g.Estimated:
		g.unordered = true
	}
	call := callOf(operation, record)
	key := fmt.Sprint(call)
	if _, known := g.indexOf[key]; !known {
		g.indexOf[key], g.Calls = len(g.Calls), append(g.Calls, call)
	}
	g.Order, g.last, g.Pending = append(g.Order, g.indexOf[key]), number, !field[bool](record, "retired")
}

func callOf(operation string, record any) wire.TracedCall {
	if operation == "all_reduce_barrier" {
		return wire.TracedCall{Operation: "barrier", Callers: callersOf(record)}
	}
	call := wire.TracedCall{Operation: operation, Callers: callersOf(record)}
	call.Backward = strings.HasPrefix(field[string](record, "thread_name"), "pt_autograd")
	elementTypes := itemsOf(field[any](record, "input_dtypes"))
	for i, sizes := range itemsOf(field[any](record, "input_sizes")) {
		tensor := wire.Tensor{Type: elementTypes[i].(string)}
		for _, size := range itemsOf(sizes) {
			tensor.Shape = append(tensor.Shape, size.(int))
		}
		call.Inputs = append(call.Inputs, tensor)
	}
	return call
}

func callersOf(record any) []stack.Frame {
	var frames []stack.Frame
	for _, f := range itemsOf(field[any](record, "frames")) {
		frames = append(frames, stack.Frame{
			Language: stack.Python, Function: field[string](f, "name"), File: field[string](f, "filename"), Line: field[int](f, "line"),
		})
	}
	return stackmerge.Callers(frames)
}

// trace converts a recording, which may be nil. failed says that the rank has failed, which retires its pending collectives.
func (r *recording) trace(failed bool) wire.Trace {
	if r == nil {
		return wire.Trace{}
	}
	trace := wire.Trace{Answered: true, Issued: r.issued, Pending: r.pending}
	for _, g := range r.groups {
		g.Members, g.Pending = r.members[g.Name], g.Pending || failed
		if g.unordered {
			g.Order, g.Calls, g.First = nil, nil, 0
		}
		trace.Groups = append(trace.Groups, g.TracedGroup)
	}
	return trace
}

// field returns a value of a Python dictionary, or zero if it has none of that name and type.
func field[T any](dictionary any, name string) (value T) {
	for _, entry := range entriesOf(dictionary) {
		if entry.Key == name {
			value, _ = entry.Value.(T)
			break
		}
	}
	return value
}

func entriesOf(dictionary any) []types.DictEntry {
	if d, ok := dictionary.(*types.Dict); ok {
		return *d
	}
	return nil
}

func itemsOf(sequence any) []any {
	switch s := sequence.(type) {
	case *types.List:
		return *s
	case *types.Tuple:
		return *s
	}
	return nil
}
