package collective

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"sync"
	"unsafe"

	"github.com/gorun-hpc/gorun/collective/internal/call"
	"github.com/gorun-hpc/gorun/collective/internal/value"
	"github.com/gorun-hpc/gorun/internal/reduce"
)

// ErrTooLarge is wrapped by the error for a value that takes more than 1 GiB, encoded or in its sender's memory,
// or that could as the different type that its receiver asks for. No rank allocates room for it,
// and the communicator stays as it was.
var ErrTooLarge = value.ErrTooLarge

// Values travel as elements with layouts of their own, so that they match none of a program's slices.
type (
	valueByte   struct{ _ [1]struct{ _ byte } }
	valueLength [1]struct{ bytes int }
)

// These stand for the length of a value that cannot be sent, so that all ranks of a collective fail together.
const (
	tooLarge = -1 - iota
	unsendable
)

// valueBuffers hold the bytes of one call's values. They are reused, because new memory costs more than the copying does.
type valueBuffers struct {
	in  []valueByte
	out []byte
}

// keptValueBytes bounds the buffers that are kept for another call.
const keptValueBytes = 16 << 20

var spareValueBuffers = sync.Pool{New: func() any { return new(valueBuffers) }}

func takeValueBuffers() *valueBuffers { return spareValueBuffers.Get().(*valueBuffers) }

// release gives b to later calls. Do not call it after a transfer has failed: another rank may still be copying to or from b.
func (b *valueBuffers) release() {
	if cap(b.in)+cap(b.out) <= keptValueBytes {
		b.in, b.out = b.in[:0], b.out[:0]
		spareValueBuffers.Put(b)
	}
}

// releaseAfter returns the error of a call's last step, and releases b if that is nil.
func (b *valueBuffers) releaseAfter(err error) error {
	if err == nil {
		b.release()
	}
	return err
}

func (b *valueBuffers) outgoing() []valueByte { return elements[valueByte](b.out) }

// room returns the buffer for the incoming bytes.
func (b *valueBuffers) room(size int) []valueByte {
	b.in = slices.Grow(b.in[:0], size)[:size]
	return b.in
}

// RecvSlice is like [Recv], but returns the message in a new slice of its own length.
// Unlike a Recv after a [Comm.Probe], it is safe while other goroutines receive.
func RecvSlice[T any](c *Comm, from, tag int) ([]T, Status, error) {
	return recvSlice(c, from, tag, func(count int) []T { return make([]T, count) })
}

func recvSlice[T any](c *Comm, from, tag int, room func(count int) []T) (buf []T, _ Status, _ error) {
	s, err := c.core().RecvNew(call.ElementOf[T](), from, tag, func(count int) []byte {
		buf = room(count)
		return reduce.Bytes(buf)
	})
	if err != nil {
		buf = nil
	}
	return buf, Status(s), err
}

// SendValue is like [Send] for any value that encoding/gob takes. The types inside an interface need gob.Register.
// Only [RecvValue] can receive it. For its size, see [ErrTooLarge].
//
// A value arrives as it was sent, or is refused. So an unexported field, or one of a func or chan type, must be zero,
// unless it has the tag `collective:"local"`, which leaves it behind.
func SendValue[T any](c *Comm, v T, to, tag int) error {
	b := takeValueBuffers()
	encoded, err := value.Append(b.out, v)
	if err != nil {
		return c.core().ExplainAs("SendValue", err)
	}
	b.out = encoded
	return b.releaseAfter(Send(c, b.outgoing(), to, tag))
}

// RecvValue receives what [SendValue] sent. The status counts 1, or 0 from [NoRank]. A message that is
// not a value, or does not decode as a T, is lost with an error that wraps [ErrDropped].
func RecvValue[T any](c *Comm, from, tag int) (v T, _ Status, _ error) {
	b := takeValueBuffers()
	encoded, s, err := recvSlice(c, from, tag, func(count int) []valueByte {
		if count > value.Limit {
			return nil
		}
		return b.room(count)
	})
	switch {
	case errors.Is(err, ErrDropped) && s.Count > value.Limit:
		err = fmt.Errorf("the message from rank %d with tag %d: %w", s.Source, s.Tag, ErrTooLarge)
	case errors.Is(err, ErrDropped):
		err = fmt.Errorf("the message from rank %d with tag %d is a slice, and did not come from SendValue", s.Source, s.Tag)
	case err != nil || from == NoRank:
		return v, s, err
	default:
		s.Count = 1
		v, err = value.Decode[T](reduce.Bytes(encoded), s.Source)
		if err == nil {
			b.release()
			return v, s, nil
		}
	}
	return v, s, c.core().ExplainAs("RecvValue", fmt.Errorf("%w; %w", err, ErrDropped))
}

// BcastValue replaces every other rank's *v with root's. Values are as for [SendValue]. In this and the other
// collectives of values, if one cannot be encoded then all ranks get an error, which is not permanent.
func BcastValue[T any](c *Comm, v *T, root int) error {
	x := exchangeOf[T](c, "BcastValue")
	if v == nil {
		return x.explain(call.Invalidf("the pointer to the value is nil"))
	}
	lengths := make([]valueLength, 1)
	if c.Rank() == root {
		lengths = x.encode(*v)
	}
	if err := Bcast(c, lengths, root); err != nil {
		return err
	}
	counts, err := x.counts(lengths, func(int) int { return root })
	if err != nil {
		return err
	}
	if c.Rank() == root {
		return x.releaseAfter(Bcast(c, x.outgoing(), root))
	}
	if err := Bcast(c, x.room(total(counts)), root); err != nil {
		return err
	}
	got, err := value.Decode[T](reduce.Bytes(x.in), root)
	if err == nil {
		*v = got
	}
	return x.explain(x.releaseAfter(err))
}

// ScatterValues returns to each rank its element of root's values, which has one for each. Only root uses values.
func ScatterValues[T any](c *Comm, values []T, root int) (v T, _ error) {
	x := exchangeOf[T](c, "ScatterValues")
	lengths := make([]valueLength, c.Size())
	switch {
	case c.Rank() != root:
	case len(values) == c.Size():
		lengths = x.encode(values...)
	default:
		x.refuse(lengths, call.Invalidf("there are %d values for %d ranks", len(values), c.Size()))
	}
	if err := Bcast(c, lengths, root); err != nil {
		return v, err
	}
	counts, err := x.counts(lengths, func(int) int { return root })
	if err != nil {
		return v, err
	}
	if err := Scatterv(c, x.room(counts[c.Rank()]), x.outgoing(), counts, root); err != nil {
		return v, err
	}
	v, err = value.Decode[T](reduce.Bytes(x.in), root)
	return v, x.explain(x.releaseAfter(err))
}

// GatherValues returns every rank's v to root, in rank order, and nil to the others.
func GatherValues[T any](c *Comm, v T, root int) ([]T, error) {
	x := exchangeOf[T](c, "GatherValues")
	if err := call.CheckRoot(root, c.Size()); err != nil {
		return nil, x.explain(err)
	}
	counts, err := x.announce(Allgather[valueLength], v)
	if err != nil {
		return nil, err
	}
	if c.Rank() != root {
		return nil, x.releaseAfter(Gatherv(c, nil, x.outgoing(), nil, root))
	}
	if err := Gatherv(c, x.room(total(counts)), x.outgoing(), counts, root); err != nil {
		return nil, err
	}
	return x.decode(counts)
}

// AllgatherValues returns every rank's v to every rank, in rank order.
func AllgatherValues[T any](c *Comm, v T) ([]T, error) {
	x := exchangeOf[T](c, "AllgatherValues")
	counts, err := x.announce(Allgather[valueLength], v)
	if err != nil {
		return nil, err
	}
	if err := Allgatherv(c, x.room(total(counts)), x.outgoing(), counts); err != nil {
		return nil, err
	}
	return x.decode(counts)
}

// AlltoallSlices sends out[i] to rank i, and returns what each rank has sent to this one. The slices may have any lengths.
// Elements that hold no pointers travel as they are. With others, each slice is a value as for [SendValue].
func AlltoallSlices[T any](c *Comm, out [][]T) ([][]T, error) {
	x := exchangeOf[[]T](c, "AlltoallSlices")
	if len(out) != c.Size() {
		return nil, x.explain(call.Invalidf("there are %d slices for %d ranks", len(out), c.Size()))
	}
	if _, err := call.TypeOf[T](); err == nil {
		return alltoallPlain(c, out, x.valueBuffers)
	}
	counts, err := x.announce(Alltoall[valueLength], out...)
	if err != nil {
		return nil, err
	}
	if err := Alltoallv(c, x.room(total(counts)), counts, x.outgoing(), x.outCounts); err != nil {
		return nil, err
	}
	return x.decode(counts)
}

func alltoallPlain[T any](c *Comm, out [][]T, b *valueBuffers) ([][]T, error) {
	inCounts, outCounts := make([]int, len(out)), make([]int, len(out))
	for rank := range out {
		outCounts[rank] = len(out[rank])
	}
	b.out = slices.Grow(b.out, total(outCounts)*int(unsafe.Sizeof(out[0][0])))
	for _, slice := range out {
		b.out = append(b.out, reduce.Bytes(slice)...)
	}
	if err := Alltoall(c, inCounts, outCounts); err != nil {
		return nil, err
	}
	in := make([]T, total(inCounts))
	if err := b.releaseAfter(Alltoallv(c, in, inCounts, elements[T](b.out), outCounts)); err != nil {
		return nil, err
	}
	return cut(in, inCounts), nil
}

func total(counts []int) (sum int) {
	for _, count := range counts {
		sum += count
	}
	return sum
}

// cut divides all into parts of which none can grow into the next.
func cut[T any](all []T, counts []int) [][]T {
	parts := make([][]T, len(counts))
	for i, count := range counts {
		parts[i], all = all[:count:count], all[count:]
	}
	return parts
}

// An exchange is a collective of values: first their lengths travel, and then their bytes.
type exchange[T any] struct {
	*valueBuffers
	comm      *Comm
	name      string
	outCounts []int
	refusal   error // why this rank has nothing to send
}

func exchangeOf[T any](c *Comm, name string) *exchange[T] {
	return &exchange[T]{valueBuffers: takeValueBuffers(), comm: c, name: name}
}

func (x *exchange[T]) explain(err error) error { return x.comm.core().ExplainAs(x.name, err) }

// encode fills out, and returns the values' lengths.
func (x *exchange[T]) encode(values ...T) []valueLength {
	lengths := make([]valueLength, len(values))
	for i, v := range values {
		encoded, err := value.Append(x.out, v)
		if err != nil {
			x.refuse(lengths, err)
			break
		}
		size := len(encoded) - len(x.out)
		x.out, x.outCounts, lengths[i][0].bytes = encoded, append(x.outCounts, size), size
	}
	return lengths
}

func (x *exchange[T]) refuse(lengths []valueLength, err error) {
	code := unsendable
	if errors.Is(err, ErrTooLarge) {
		code = tooLarge
	}
	for i := range lengths {
		lengths[i][0].bytes = code
	}
	x.refusal = err
}

// announce encodes values, and returns the counts that each rank has for this one after the given collective.
func (x *exchange[T]) announce(spread func(c *Comm, dst, src []valueLength) error, values ...T) ([]int, error) {
	lengths := make([]valueLength, x.comm.Size())
	if err := spread(x.comm, lengths, x.encode(values...)); err != nil {
		return nil, err
	}
	return x.counts(lengths, func(rank int) int { return rank })
}

// counts returns the lengths as ints, or an error if the sender of one could not encode its value.
func (x *exchange[T]) counts(lengths []valueLength, senderOf func(i int) int) ([]int, error) {
	counts := make([]int, len(lengths))
	for i, length := range lengths {
		counts[i] = length[0].bytes
		if counts[i] == tooLarge || counts[i] > value.Limit {
			return nil, x.explain(cmp.Or(x.refusal, fmt.Errorf("rank %d cannot send its value: %w", senderOf(i), ErrTooLarge)))
		}
		if counts[i] < 0 {
			return nil, x.explain(cmp.Or(x.refusal, fmt.Errorf("rank %d cannot send its value, and its own error says why", senderOf(i))))
		}
	}
	return counts, nil
}

// decode returns the value from each rank.
func (x *exchange[T]) decode(counts []int) ([]T, error) {
	values := make([]T, len(counts))
	for rank, encoded := range cut(x.in, counts) {
		var err error
		if values[rank], err = value.Decode[T](reduce.Bytes(encoded), rank); err != nil {
			return nil, x.explain(err)
		}
	}
	x.release()
	return values, nil
}
