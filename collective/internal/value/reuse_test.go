package value

import (
	"encoding/gob"
	"reflect"
	"testing"
)

func mustArrive[T any](t *testing.T, v T) {
	encoded, err := Append(nil, v)
	var got T
	if err == nil {
		got, err = Decode[T](encoded, 0)
	}
	if err != nil || !reflect.DeepEqual(got, v) {
		t.Fatalf("%+v arrived as %+v, with the error %v", v, got, err)
	}
}

func TestReusedCodersKeepNothingOfEarlierValues(t *testing.T) {
	type inner struct{ Weights map[string]float32 }
	type plain struct {
		Name  string
		Parts []*inner
	}
	type open struct{ Any any }
	gob.Register(inner{})
	gob.Register(plain{})
	for range 5 {
		mustArrive(t, plain{"full", []*inner{{map[string]float32{"a": 1}}}})
		mustArrive(t, plain{})
		mustArrive(t, plain{Parts: []*inner{}})
		mustArrive(t, open{inner{}})
		mustArrive(t, open{plain{Name: "inside"}})
		if _, err := Append(nil, plain{Parts: []*inner{nil}}); err == nil {
			t.Fatal("a nil element was encoded")
		}
	}
}

func TestEachValueIsAWholeStream(t *testing.T) {
	type sent struct{ A, B int }
	type wanted struct{ B int } // of another shape, so that its decoder is new each time
	for i := range 5 {
		encoded, err := Append(nil, sent{1, i})
		if got, decodeErr := Decode[wanted](encoded, 0); err != nil || decodeErr != nil || got.B != i {
			t.Fatalf("value %d arrived as %+v, with the errors %v and %v", i, got, err, decodeErr)
		}
	}
}

func BenchmarkSmallValue(b *testing.B) {
	type record struct {
		Name string
		Data []float32
	}
	b.ReportAllocs()
	for b.Loop() {
		encoded, _ := Append(nil, record{"sample", []float32{1, 2, 3}})
		if _, err := Decode[record](encoded, 0); err != nil {
			b.Fatal(err)
		}
	}
}
