package value

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"encoding/gob"
	"errors"
	"fmt"
	"math"
	"reflect"
	"slices"
)

// Gob treats some different values as the same: a pointer to zero and nil, an empty slice and nil, a nil map and an
// empty one, and the two floating-point zeros. A patch restores these after decoding. It is a list of steps that
// walk down to each such place, set it, and walk up again. It also carries long slices of numbers (see numbers.go).
//
// Its bytes are the steps, then a gob stream of the map keys that they use, and then the numbers. Each of the first
// two starts with its length.

// An op is what a step of a patch does.
type op uint8

const (
	enterField   op = iota // by its name, so that the receiver's type may differ from the sender's
	enterElement           // of a slice or an array
	enterEntry             // of a map; it takes the next key
	enterKey               // of a map; never written, because a key cannot be patched
	enterPointer
	enterInterface
	leave // ends the latest enter

	setPointer // to a zero value
	setEmpty   // a slice
	setNil     // a map
	setZero    // a floating-point or complex number
	setNumbers // a slice, to the next Index numbers of the given Kind
)

type step struct {
	Op                         op
	Field                      string
	Index                      int
	Kind                       reflect.Kind
	NegativeReal, NegativeImag bool
}

var errBadPatch = errors.New("its bytes are cut short or damaged")

func (s step) appendTo(b []byte) []byte {
	var signs byte
	if s.NegativeReal {
		signs |= 1
	}
	if s.NegativeImag {
		signs |= 2
	}
	b = binary.AppendUvarint(append(b, byte(s.Op), byte(s.Kind), signs), uint64(s.Index))
	return appendSection(b, s.Field)
}

// cutStep reads what appendTo wrote.
func cutStep(b []byte) (s step, rest []byte, err error) {
	if len(b) < 3 {
		return s, nil, errBadPatch
	}
	index, size := binary.Uvarint(b[3:])
	if size <= 0 {
		return s, nil, errBadPatch
	}
	field, rest, err := cutSection(b[3+size:])
	return step{op(b[0]), string(field), int(index), reflect.Kind(b[1]), b[2]&1 != 0, b[2]&2 != 0}, rest, err
}

// appendSection appends a section's length, and then the section.
func appendSection[S string | []byte](b []byte, section S) []byte {
	return append(binary.AppendUvarint(b, uint64(len(section))), section...)
}

// cutSection reads what appendSection wrote.
func cutSection(b []byte) (section, rest []byte, err error) {
	length, size := binary.Uvarint(b)
	if size <= 0 || length > uint64(len(b)-size) {
		return nil, nil, errBadPatch
	}
	return b[size:][:length], b[size:][length:], nil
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
	steps   []byte
	keys    bytes.Buffer
	encoder *gob.Encoder // of keys; nil until the first
	numbers [][]byte     // the program's own memory
	surplus int          // the bytes in numbers beyond one for each number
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
			w.encodeKey(key.Interface())
		default:
			w.encode(step{Op: p.op, Index: p.index})
		}
	}
	w.entered = len(w.path)
	w.encode(s)
}

func (w *patchWriter) encode(s step) { w.steps = s.appendTo(w.steps) }

func (w *patchWriter) encodeKey(key any) {
	if w.encoder == nil {
		w.encoder = gob.NewEncoder(&w.keys)
	}
	w.err = cmp.Or(w.err, w.encoder.Encode(key))
}

func (w *patchWriter) appendTo(b []byte) []byte {
	b = appendSection(appendSection(b, w.steps), w.keys.Bytes())
	size := 0
	for _, memory := range w.numbers {
		size += len(memory)
	}
	b = slices.Grow(b, size)
	for _, memory := range w.numbers {
		b = append(b, memory...)
	}
	return b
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

// A patchReader holds what is still to be read of a patch.
type patchReader struct {
	steps, keys, numbers []byte
	decoder              *gob.Decoder // of keys; nil until the first
}

// applyPatch applies the bytes from a patchWriter to v.
func applyPatch(patch []byte, v reflect.Value) (err error) {
	var r patchReader
	if r.steps, patch, err = cutSection(patch); err != nil {
		return err
	}
	if r.keys, r.numbers, err = cutSection(patch); err != nil {
		return err
	}
	return r.applySteps(v)
}

// applySteps applies steps to v until the one that leaves it, or the last. If the receiver's type has no such place,
// v is the zero Value and the steps are skipped.
func (r *patchReader) applySteps(v reflect.Value) error {
	for len(r.steps) > 0 {
		s, rest, err := cutStep(r.steps)
		r.steps = rest
		if err != nil || s.Op == leave {
			return err
		}
		if err := r.applyStep(v, &s); err != nil {
			return err
		}
	}
	return nil
}

func (r *patchReader) applyStep(v reflect.Value, s *step) error {
	if v.Kind() == reflect.Pointer && v.IsNil() {
		v.Set(reflect.New(v.Type().Elem()))
	}
	// Gob lets the two ends differ in where they have pointers.
	switch {
	case s.Op == setPointer:
		return nil
	case s.Op == enterPointer && v.Kind() == reflect.Pointer:
		return r.applySteps(v.Elem())
	case s.Op == enterPointer:
		return r.applySteps(v)
	case v.Kind() == reflect.Pointer:
		return r.applyStep(v.Elem(), s)
	case s.Op == enterEntry:
		return r.applyToEntry(v)
	case s.Op == enterInterface && v.Kind() == reflect.Interface && !v.IsNil():
		return r.applyToCopy(v.Elem(), v.Set)
	case s.Op == setNumbers:
		return r.readNumbers(v, s)
	case s.Op < leave:
		return r.applySteps(partOf(v, s))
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

func (r *patchReader) applyToEntry(m reflect.Value) error {
	var key, entry reflect.Value // a zero key makes the decoder discard it
	if m.Kind() == reflect.Map {
		key = reflect.New(m.Type().Key())
	}
	if r.decoder == nil {
		r.decoder = gob.NewDecoder(bytes.NewReader(r.keys))
	}
	if err := r.decoder.DecodeValue(key); err != nil {
		return err
	}
	if key.IsValid() {
		entry = m.MapIndex(key.Elem())
	}
	if !entry.IsValid() {
		before := len(r.numbers)
		err := r.applySteps(entry)
		if key.IsValid() && len(r.numbers) < before { // they would be lost
			return fmt.Errorf("a %v cannot be looked up by the sender's keys; use the sender's type of key", m.Type())
		}
		return err
	}
	return r.applyToCopy(entry, func(patched reflect.Value) { m.SetMapIndex(key.Elem(), patched) })
}

// applyToCopy patches a value that cannot be changed in place, and gives the result to store.
func (r *patchReader) applyToCopy(v reflect.Value, store func(reflect.Value)) error {
	patched := reflect.New(v.Type()).Elem()
	patched.Set(v)
	err := r.applySteps(patched)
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
