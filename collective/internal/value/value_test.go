package value

import (
	"encoding/gob"
	"errors"
	"math"
	"math/big"
	"math/rand/v2"
	"reflect"
	"strings"
	"sync"
	"testing"
	"time"
)

type node struct {
	Number  *int
	Flag    **bool
	Text    *string
	Weight  *float64
	Bytes   []byte
	Numbers *[]float32
	ByName  map[string][]int
	Lists   [][]int
	List    *[]string
	Table   *map[int]bool
	Tables  [2]map[string]int
	ByKey   map[key]node
	ByAny   map[any][]int
	Any     any
	Next    *node
	Members []*node
}

type key struct {
	A int
	B string
}

type byPointer struct{ N *int }

func init() {
	gob.Register(node{})
	gob.Register(&byPointer{})
}

// fill sets v at random, and mostly to the nil, empty and zero values that gob confuses.
func fill(random *rand.Rand, v reflect.Value, depth int, mayBeNil bool) {
	if mayBeNil && (depth > 4 || random.IntN(3) == 0) {
		return
	}
	switch t := v.Type(); v.Kind() {
	case reflect.Int:
		v.SetInt(random.Int64N(2))
	case reflect.Float32:
		v.SetFloat(random.Float64())
	case reflect.Bool:
		v.SetBool(random.IntN(2) == 0)
	case reflect.String:
		v.SetString("x"[:random.IntN(2)])
	case reflect.Pointer:
		v.Set(reflect.New(t.Elem()))
		fill(random, v.Elem(), depth+1, true)
	case reflect.Interface:
		v.Set(reflect.ValueOf([]any{0, "", 1}[random.IntN(3)]))
		if mayBeNil {
			inner := reflect.New(reflect.TypeFor[node]()).Elem()
			fill(random, inner, depth+1, true)
			v.Set(inner)
		}
	case reflect.Slice:
		length := random.IntN(3)
		if t.Elem().Kind() <= reflect.Complex128 && random.IntN(2) == 0 {
			length += longNumbers - 1
		}
		v.Set(reflect.MakeSlice(t, length, length))
		fallthrough
	case reflect.Array:
		for _, element := range v.Seq2() {
			fill(random, element, depth+1, element.Kind() != reflect.Pointer) // gob refuses nil pointers in lists
		}
	case reflect.Map:
		v.Set(reflect.MakeMap(t))
		for range random.IntN(3) {
			k, entry := reflect.New(t.Key()).Elem(), reflect.New(t.Elem()).Elem()
			fill(random, k, 0, false)
			fill(random, entry, depth+1, true)
			v.SetMapIndex(k, entry)
		}
	case reflect.Struct:
		for _, field := range v.Fields() {
			fill(random, field, depth, true)
		}
	}
}

func roundTrip[Received, Sent any](v Sent) (Received, error) {
	encoded, err := Append(nil, v)
	if err != nil {
		return *new(Received), err
	}
	return Decode[Received](encoded, 0)
}

func TestRandomValuesArriveUnchanged(t *testing.T) {
	for seed := range uint64(200) {
		var sent node
		fill(rand.New(rand.NewPCG(seed, 1)), reflect.ValueOf(&sent).Elem(), 0, false)
		if got, err := roundTrip[node](sent); err != nil || !reflect.DeepEqual(got, sent) {
			t.Fatalf("seed %d: got %+v, %v; want %+v", seed, got, err, sent)
		}
	}
}

func unchanged[T any](t *testing.T, sent T) {
	t.Helper()
	if got, err := roundTrip[T](sent); err != nil || !reflect.DeepEqual(got, sent) {
		t.Errorf("a %T: got %#v, %v; want %#v", sent, got, err, sent)
	}
}

func TestTopLevelValuesArriveUnchanged(t *testing.T) {
	unchanged(t, new(0))
	unchanged(t, (*int)(nil))
	unchanged(t, new((*int)(nil)))
	unchanged(t, []int{})
	unchanged(t, map[int]int(nil))
	unchanged(t, map[int]int{})
	unchanged(t, new(time.Time{}))
	unchanged(t, big.NewInt(7))
	unchanged[any](t, &byPointer{new(0)})
	if got, err := roundTrip[float64](math.Copysign(0, -1)); err != nil || !math.Signbit(got) {
		t.Errorf("-0 arrives as %v, %v", got, err)
	}
}

func TestPatchSuitsAnotherType(t *testing.T) {
	type other struct {
		Number int
		Text   **string
		Lists  []*[]int
	}
	sent := node{Number: new(0), Text: new(""), Lists: [][]int{{}}, Bytes: []byte{}, ByKey: map[key]node{{}: {Number: new(0)}}}
	got, err := roundTrip[*other](sent)
	if err != nil || got.Text == nil || !reflect.DeepEqual(got.Lists, []*[]int{{}}) {
		t.Errorf("got %+v, %v", got, err)
	}
}

type stamped struct {
	time.Time
	Name string
}

func TestWhatGobWouldLoseIsRefused(t *testing.T) {
	type hidden struct{ Shown, hidden int }
	type callback struct {
		N int
		F func()
	}
	loop := &node{}
	loop.Next = loop
	for want, err := range map[string]error{
		"hidden.hidden is set, but is not exported": second(Append(nil, []hidden{{}, {hidden: 1}})),
		"callback.F is set, but is a func":          second(Append(nil, callback{F: func() {}})),
		"leaves out the field Name":                 second(Append(nil, stamped{Name: "x"})),
		"would arrive as a value.node":              second(Append[any](nil, &node{})),
		"would arrive as a *value.byPointer":        second(Append[any](nil, byPointer{})),
		"would change a map's key":                  second(Append(nil, map[byPointer]int{{new(0)}: 1})),
		"holds a pointer or NaN":                    second(Append(nil, map[float64][]int{math.NaN(): {}})),
		"points to itself":                          second(Append(nil, loop)),
	} {
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error that says %q", err, want)
		}
	}
}

func second[T any](_ T, err error) error { return err }

func TestLocalFieldsAndLocksStayBehind(t *testing.T) {
	type cached struct {
		N     int
		mu    sync.Mutex
		cache []int `collective:"local"`
		unset string
	}
	sent := &cached{N: 1, cache: []int{1}}
	sent.mu.Lock()
	if got, err := roundTrip[*cached](sent); err != nil || got.N != 1 || got.cache != nil || got.unset != "" || !got.mu.TryLock() {
		t.Errorf("got %+v, %v", got, err)
	}
	unchanged(t, stamped{Time: time.Unix(1, 0).UTC()})
}

func TestSharedPartsCountEachTime(t *testing.T) {
	row := make([]byte, 1<<20)
	rows := make([][]byte, Limit>>20+1)
	for i := range rows {
		rows[i] = row
	}
	if _, err := Append(nil, rows); !errors.Is(err, ErrTooLarge) {
		t.Errorf("got %v", err)
	}
}

func TestTruncatedBytesAreAnError(t *testing.T) {
	encoded, err := Append(nil, key{1, "x"})
	for length := 0; length < len(encoded) && err == nil; length++ {
		if _, err := Decode[key](encoded[:length], 0); err == nil {
			t.Errorf("%d of %d bytes decode", length, len(encoded))
		}
	}
	if err != nil {
		t.Fatal(err)
	}
}

func TestFieldsBesideAnIndirectlyEmbeddedEncoderAreRefused(t *testing.T) {
	type Base struct {
		time.Time
		ID int
	}
	type nested struct{ Base }
	type nestedByPointer struct{ *Base }
	type stamp struct{ time.Time }
	type unexported struct {
		stamp
		ID int
	}
	for name, err := range map[string]error{
		"nested":            second(Append(nil, nested{Base{ID: 1}})),
		"nested by pointer": second(Append(nil, nestedByPointer{&Base{ID: 1}})),
		"unexported":        second(Append(nil, unexported{ID: 1})),
	} {
		if err == nil || !strings.Contains(err.Error(), "leaves out the field ID") {
			t.Errorf("%s: got %v, want an error that names the field ID", name, err)
		}
	}
	unchanged(t, nested{Base{Time: time.Unix(1, 0).UTC()}})
	unchanged(t, unexported{stamp: stamp{time.Unix(1, 0).UTC()}})
}
