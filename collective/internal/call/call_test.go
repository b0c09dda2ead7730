package call

import (
	"errors"
	"strings"
	"testing"

	"github.com/gorun-hpc/gorun/internal/reduce"
	"github.com/gorun-hpc/gorun/internal/status"
)

// wantError checks that err is nil if want is empty, and otherwise an ErrArgument that says want.
func wantError(t *testing.T, name string, err error, want string) {
	t.Helper()
	if want == "" && err != nil || want != "" && (!errors.Is(err, ErrArgument) || !strings.Contains(err.Error(), want)) {
		t.Errorf("%s: got %v, want %q", name, err, want)
	}
}

func TestLabelCarriesTheWholeSignature(t *testing.T) {
	for _, count := range []int{0, 1, MaxElements, status.Varies} {
		s := Signature{Kind: status.IreduceScatter, Device: true, Op: reduce.Custom, Type: Type(reduce.TypeOf[float32]()), Root: 1, Count: count}
		want := status.Call{Seq: 9, Count: int64(count), Peer: rootMask, Kind: s.Kind, Type: s.Type.Number(), Op: s.Op, Device: true}
		if got := LabelOf(s.Label(0xffff).WithRoot(rootMask).Words()).Call(9); got != want {
			t.Errorf("got %+v, want %+v", got, want)
		}
		if s.Label(1) == s.Label(2) {
			t.Error("the label leaves out the digest")
		}
	}
}

func TestCheck(t *testing.T) {
	// This is rank 1 of 4, and a block is 2 elements of 8 bytes.
	const block = 16
	at := func(address uintptr, blocks int) Span { return Span{address, blocks * block} }
	for name, test := range map[string]struct {
		kind     status.Kind
		op       reduce.Op
		root     int
		dst, src Span
		want     string
	}{
		"apart":                   {status.Allreduce, reduce.Sum, 0, at(1000, 1), at(2000, 1), ""},
		"in place":                {status.Allreduce, reduce.Sum, 0, at(1000, 1), at(1000, 1), ""},
		"adjacent":                {status.Allreduce, reduce.Sum, 0, at(1000, 1), at(1000+block, 1), ""},
		"shifted":                 {status.Allreduce, reduce.Sum, 0, at(1000, 1), at(1008, 1), "overlap"},
		"own block":               {status.Allgather, 0, 0, at(1000, 4), at(1000+block, 1), ""},
		"another rank's block":    {status.Allgather, 0, 0, at(1000, 4), at(1000+2*block, 1), "overlap"},
		"short dst":               {status.Allgather, 0, 0, at(1000, 3), at(2000, 1), "dst has 6 elements but needs 8, which is 2 for each of 4 ranks"},
		"short src":               {status.ReduceScatter, reduce.Sum, 0, at(1000, 1), at(2000, 3), "src has 6 elements but needs 8"},
		"no dst away from a root": {status.Gather, 0, 0, Span{}, at(2000, 1), ""},
		"no dst at the root":      {status.Gather, 0, 1, Span{}, at(2000, 1), "dst has 0 elements"},
		"no such root":            {status.Bcast, 0, 4, at(1000, 1), Span{}, "root 4 is out of range"},
		"uneven Alltoall":         {status.Alltoall, 0, 0, at(1000, 4), Span{2000, 4*block + 8}, "use Alltoallv"},
		"no operator":             {status.Scan, reduce.None, 0, at(1000, 1), at(2000, 1), "is not an operator"},
		"Xor of floats":           {status.Scan, reduce.Xor, 0, at(1000, 1), at(2000, 1), "not defined on float64"},
	} {
		s := Signature{Kind: test.kind, Op: test.op, Type: Type(reduce.TypeOf[float64]()), Root: test.root, Count: 2}
		wantError(t, name, Check(s, 8, 1, 4, test.dst, test.src), test.want)
	}
	wantError(t, "too long", Check(Signature{Kind: status.Bcast, Count: MaxElements + 1}, 1, 0, 1, Span{}, Span{}), "more than the limit")
}

func TestCheckPeerAndCounts(t *testing.T) {
	wantError(t, "wildcards in a receive", CheckPeer(status.Any, status.Any, 2, true), "")
	wantError(t, "any rank in a send", CheckPeer(status.Any, 0, 2, false), "there is no rank -1")
	wantError(t, "past the last rank", CheckPeer(2, 0, 2, true), "there is no rank 2")
	wantError(t, "a large tag", CheckPeer(0, 1<<31, 2, true), "tag 2147483648")
	wantError(t, "counts that fit", CheckCounts("dst", 3, []int{0, 3}, 2), "")
	wantError(t, "too few counts", CheckCounts("dst", 3, []int{3}, 2), "there are 2 ranks")
	wantError(t, "a negative count", CheckCounts("dst", 3, []int{-1, 4}, 2), "rank 0 is -1")
	wantError(t, "a wrong total", CheckCounts("dst", 3, []int{1, 1}, 2), "add up to 2")
}

func TestTypesAreComparedByLayout(t *testing.T) {
	code := func(code Type, err error) Type {
		wantError(t, "a type with no pointers", err, "")
		return code
	}
	type meters float64
	if code(TypeOf[meters]()) != code(TypeOf[float64]()) || code(TypeOf[struct{ A, B int32 }]()) != code(TypeOf[struct{ X, Y int32 }]()) {
		t.Error("names tell types apart")
	}
	if code(TypeOf[struct{ A, B int32 }]()) == code(TypeOf[struct{ A, B float32 }]()) || code(TypeOf[[2]int32]()) == code(TypeOf[[3]int32]()) {
		t.Error("different layouts have one code")
	}
	_, err := TypeOf[[2]struct{ Name string }]()
	wantError(t, "a string inside", err, "string holds pointers")
	_, err = TypeOf[struct{}]()
	wantError(t, "an empty struct", err, "no size")
}
