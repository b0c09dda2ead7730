package value

import (
	"encoding/gob"
	"math"
	"reflect"
	"slices"
	"sync"
	"testing"
	"time"
)

func ramp[T int16 | int64 | uint8 | float32 | float64](length int) []T {
	numbers := make([]T, length)
	for i := range numbers {
		numbers[i] = T(i)
	}
	return numbers
}

func TestLongNumbersTravelAsBytesWhereverTheySit(t *testing.T) {
	type weight float32
	type weights []weight
	type layer struct {
		Made time.Time
		Data []float32
	}
	type model struct {
		Named   weights
		Pointer *[]float32
		Rows    [][]float32
		Pair    [2]layer
		Layers  []*layer
		ByName  map[string]layer
		Any     any
		Flags   []bool
		Bytes   []byte
	}
	gob.Register(layer{})
	build := func() *model {
		data := ramp[float32](100)
		one := layer{time.Unix(1, 0).UTC(), data}
		return &model{
			slices.Repeat(weights{1, 2}, 50), &data, [][]float32{nil, data, {}, {1}}, [2]layer{1: one}, []*layer{{}, &one},
			map[string]layer{"a": one, "b": {}}, one, slices.Repeat([]bool{true, false}, 50), ramp[uint8](longBytes),
		}
	}
	sent, in := build(), inspector{remaining: Limit}
	if _, err := in.visit(reflect.ValueOf(sent), enterField); err != nil || len(in.patch.numbers) != 9 {
		t.Errorf("%d slices are in the patch, with the error %v; want 9", len(in.patch.numbers), err)
	}
	encoded, err := Append(nil, sent)
	got, decodeErr := Decode[*model](encoded, 0)
	for length := range len(encoded) / 50 {
		if _, err := Decode[*model](encoded[:length*50], 0); err == nil {
			t.Errorf("%d of %d bytes decode", length*50, len(encoded))
		}
	}
	clear(encoded)
	if err != nil || decodeErr != nil || !reflect.DeepEqual(got, build()) {
		t.Errorf("got %+v, with the errors %v and %v", got, err, decodeErr)
	}
	if !reflect.DeepEqual(sent, build()) {
		t.Errorf("the sender's value has become %+v", sent)
	}
	unchanged(t, ramp[int64](100))
	unchanged[any](t, ramp[float64](100))
	unchanged(t, map[key][]int64{{A: 1}: ramp[int64](100)})
}

func TestLongNumbersSuitAnotherType(t *testing.T) {
	type sent struct {
		Skipped map[string][]float32
		Floats  []float32
		Ints    []int64
	}
	type wanted struct {
		Ints   *[]int16
		Floats []float64
	}
	v := sent{map[string][]float32{"a": ramp[float32](50)}, ramp[float32](60), ramp[int64](70)}
	if got, err := roundTrip[wanted](v); err != nil || !reflect.DeepEqual(got, wanted{new(ramp[int16](70)), ramp[float64](60)}) {
		t.Errorf("got %+v, %v", got, err)
	}
	v.Ints[69] = math.MaxInt16 + 1
	for name, err := range map[string]error{
		"a number that does not fit": second(roundTrip[wanted](v)),
		"floats as integers":         second(roundTrip[[]int32](v.Floats)),
		"keys that are pointers":     second(roundTrip[map[*string][]float32](v.Skipped)),
	} {
		if err == nil {
			t.Errorf("%s: no error", name)
		}
	}
}

// A counted notes that it was encoded, which a copy of it would not show.
type counted struct{ encodings int }

func (c *counted) GobEncode() ([]byte, error) { c.encodings++; return nil, nil }
func (c *counted) GobDecode([]byte) error     { return nil }

func TestWhatEncodesItselfBesideLongNumbersIsNotCopied(t *testing.T) {
	type holder struct {
		Counter counted
		Data    []float32
	}
	sent := &holder{counted{1}, ramp[float32](100)}
	if got, err := roundTrip[holder](sent); err != nil || !slices.Equal(got.Data, sent.Data) || sent.Counter.encodings != 2 {
		t.Errorf("got %+v, %v; the sender has %+v", got, err, sent.Counter)
	}
}

// The race detector fails this test if encoding reads the local field.
func TestLocalFieldsBesideLongNumbersAreNotRead(t *testing.T) {
	type holder struct {
		Data []float32
		hits int `collective:"local"`
	}
	sent := &holder{Data: ramp[float32](100)}
	var writer sync.WaitGroup
	writer.Go(func() { sent.hits++ })
	got, err := roundTrip[holder](sent)
	writer.Wait()
	if err != nil || !slices.Equal(got.Data, sent.Data) || got.hits != 0 {
		t.Errorf("got %+v, %v", got, err)
	}
}
