package value

import (
	"bytes"
	"cmp"
	"encoding/gob"
	"errors"
	"math"
	"reflect"
)

// Gob treats some different values as the same: a pointer to zero and nil, an empty slice and nil, a nil map and an
// empty one, and the two floating-point zeros. A patch restores these after decoding. It is a gob stream of steps that
// walk down to each such place, set it, and walk up again. Most values need no patch.

// An op is what a step of a patch does.
type op uint8

const (
	enterField   op = iota // by its name, so that the receiver's type may differ from the sender's
	enterElement           // of a slice or an array
	enterEntry             // of a map; the key follows the step in the stream
	enterKey               // of a map; never written, because a key cannot be patched
	enterPointer
	enterInterface
	leave // ends the latest enter

	setPointer // to a zero value
	setEmpty   // a slice
	setNil     // a map
	setZero    // a floating-point or complex number
)

type step struct {
	Op                         op
	Field                      string
	Index                      int
	NegativeReal, NegativeImag bool
}

// A part is one step of the way from the top of a value to the place that is being visited.
type part struct {
	op    op
	index int           // of a field or an element
	value reflect.Value // the struct that has the field, or the key of the entry
}

var errKey = errors.New("gob would change a map's key, or the entry of a key that holds a pointer or NaN; use keys that hold neither")

// A patchWriter writes the steps to a place only once something there needs to be set.
type patchWriter struct {
	path    []part
	entered int // how many parts of path have been written
	stream  bytes.Buffer
	encoder *gob.Encoder // nil until the first write
	err     error
}

func (w *patchWriter) enter(p part) { w.path = append(w.path, p) }

// leave undoes the latest enter, and returns the first error so far.
func (w *patchWriter) leave() error {
	w.path = w.path[:len(w.path)-1]
	if w.entered > len(w.path) {
		w.entered--
		w.encode(step{Op: leave})
	}
	return w.err
}

// write adds a step that sets the current place.
func (w *patchWriter) write(s step) {
	for _, p := range w.path[w.entered:] {
		switch {
		case p.op == enterKey || p.op == enterEntry && !canLookUp(p.value):
			w.err = errKey
		case p.op == enterField:
			w.encode(step{Op: enterField, Field: p.value.Type().Field(p.index).Name})
		case p.op == enterEntry:
			key := reflect.New(p.value.Type()) // a pointer, so that an interface is sent as one
			key.Elem().Set(p.value)
			w.encode(step{Op: enterEntry})
			w.encode(key.Interface())
		default:
			w.encode(step{Op: p.op, Index: p.index})
		}
	}
	w.entered = len(w.path)
	w.encode(s)
}

func (w *patchWriter) encode(item any) {
	if w.encoder == nil {
		w.encoder = gob.NewEncoder(&w.stream)
	}
	w.err = cmp.Or(w.err, w.encoder.Encode(item))
}

// canLookUp reports whether two copies of a key are equal once they have been decoded.
func canLookUp(key reflect.Value) bool {
	switch key.Kind() {
	case reflect.Interface:
		return key.IsNil() || canLookUp(key.Elem())
	case reflect.Pointer:
		return key.IsNil()
	case reflect.Struct:
		for _, field := range key.Fields() {
			if !canLookUp(field) {
				return false
			}
		}
	case reflect.Array:
		for _, element := range key.Seq2() {
			if !canLookUp(element) {
				return false
			}
		}
	}
	return key.Equal(key)
}

// applyPatch applies steps to v until the one that leaves it. If the receiver's type has no such place, v is the zero
// Value and the steps are skipped.
func applyPatch(steps *gob.Decoder, v reflect.Value) error {
	for {
		var s step
		if err := steps.Decode(&s); err != nil || s.Op == leave {
			return err
		}
		if err := applyStep(steps, v, &s); err != nil {
			return err
		}
	}
}

func applyStep(steps *gob.Decoder, v reflect.Value, s *step) error {
	if v.Kind() == reflect.Pointer && v.IsNil() {
		v.Set(reflect.New(v.Type().Elem()))
	}
	// Gob lets the two ends differ in where they have pointers.
	switch {
	case s.Op == setPointer:
		return nil
	case s.Op == enterPointer && v.Kind() == reflect.Pointer:
		return applyPatch(steps, v.Elem())
	case s.Op == enterPointer:
		return applyPatch(steps, v)
	case v.Kind() == reflect.Pointer:
		return applyStep(steps, v.Elem(), s)
	case s.Op == enterEntry:
		return applyToEntry(steps, v)
	case s.Op == enterInterface && v.Kind() == reflect.Interface && !v.IsNil():
		return applyToCopy(steps, v.Elem(), v.Set)
	case s.Op < leave:
		return applyPatch(steps, partOf(v, s))
	}
	set(v, s)
	return nil
}

// partOf returns the field or element of v that a step enters, or the zero Value.
func partOf(v reflect.Value, s *step) reflect.Value {
	if s.Op == enterElement && (v.Kind() == reflect.Slice || v.Kind() == reflect.Array) && uint(s.Index) < uint(v.Len()) {
		return v.Index(s.Index)
	}
	if s.Op == enterField && v.Kind() == reflect.Struct {
		if field, ok := v.Type().FieldByName(s.Field); ok {
			if part, err := v.FieldByIndexErr(field.Index); err == nil && part.CanSet() {
				return part
			}
		}
	}
	return reflect.Value{}
}

func applyToEntry(steps *gob.Decoder, m reflect.Value) error {
	var key, entry reflect.Value // a zero key makes the decoder discard it
	if m.Kind() == reflect.Map {
		key = reflect.New(m.Type().Key())
	}
	if err := steps.DecodeValue(key); err != nil {
		return err
	}
	if key.IsValid() {
		entry = m.MapIndex(key.Elem())
	}
	if !entry.IsValid() {
		return applyPatch(steps, entry)
	}
	return applyToCopy(steps, entry, func(patched reflect.Value) { m.SetMapIndex(key.Elem(), patched) })
}

// applyToCopy patches a value that cannot be changed in place, and gives the result to store.
func applyToCopy(steps *gob.Decoder, v reflect.Value, store func(reflect.Value)) error {
	patched := reflect.New(v.Type()).Elem()
	patched.Set(v)
	err := applyPatch(steps, patched)
	store(patched)
	return err
}

func set(v reflect.Value, s *step) {
	switch {
	case s.Op == setEmpty && v.Kind() == reflect.Slice:
		v.Set(reflect.MakeSlice(v.Type(), 0, 0))
	case s.Op == setNil && v.Kind() == reflect.Map:
		v.SetZero()
	case s.Op == setZero && v.CanFloat():
		v.SetFloat(signedZero(s.NegativeReal))
	case s.Op == setZero && v.CanComplex():
		v.SetComplex(complex(signedZero(s.NegativeReal), signedZero(s.NegativeImag)))
	}
}

func signedZero(negative bool) float64 {
	if negative {
		return math.Copysign(0, -1)
	}
	return 0
}
