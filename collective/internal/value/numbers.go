package value

import (
	"bytes"
	"reflect"
	"sync"
	"unsafe"
)

// Gob encodes a slice of numbers one element at a time, which is many times slower than copying it. So a long one
// travels in the patch, as the bytes that it has in memory. Gob gets only its first element, and so still checks the
// receiver's type and builds everything that leads to the slice.
//
// The program's value must not change, since other goroutines may be reading it. Gob therefore encodes a substitute,
// in which each struct, list, map and pointer on the way to such a slice is a shallow copy.

// These are the lengths from which the patch is quicker than gob, which copies a slice of bytes whole.
const (
	longNumbers = 32
	longBytes   = 4 << 10
)

// zeros has a number of each kind.
var zeros = [...]any{
	reflect.Bool: false, reflect.Int: 0, reflect.Uint: uint(0), reflect.Uintptr: uintptr(0),
	reflect.Int8: int8(0), reflect.Int16: int16(0), reflect.Int32: int32(0), reflect.Int64: int64(0),
	reflect.Uint8: uint8(0), reflect.Uint16: uint16(0), reflect.Uint32: uint32(0), reflect.Uint64: uint64(0),
	reflect.Float32: float32(0), reflect.Float64: float64(0), reflect.Complex64: complex64(0), reflect.Complex128: complex128(0),
}

// isLongNumbers reports whether a list of numbers or booleans should travel in the patch.
func isLongNumbers(list reflect.Value) bool {
	element, least := list.Type().Elem(), longNumbers
	if element.Kind() == reflect.Uint8 {
		least = longBytes
	}
	return list.Kind() == reflect.Slice && list.Len() >= least && !encodesItself(element)
}

// isPlainKey reports whether distinct keys of type t are sure to arrive distinct, and to find their entries again.
func isPlainKey(t reflect.Type) bool {
	return (t.Kind() <= reflect.Uintptr || t.Kind() == reflect.String) && !encodesItself(t)
}

var inPlaceEncoders sync.Map // reflect.Type to bool

// encodesInPlace reports whether gob gives the address of a t, or of a part in its own memory, to an encoding method.
// Such a value must not be copied, because that method may take a lock in it.
func encodesInPlace(t reflect.Type) bool {
	if known, ok := inPlaceEncoders.Load(t); ok {
		return known.(bool)
	}
	found := false
	switch {
	case encodesItself(t):
		found = encodingOf(t) != encodingOf(reflect.PointerTo(t))
	case t.Kind() == reflect.Array:
		found = encodesInPlace(t.Elem())
	case t.Kind() == reflect.Struct:
		for field := range t.Fields() {
			found = found || field.IsExported() && encodesInPlace(field.Type)
		}
	}
	inPlaceEncoders.Store(t, found)
	return found
}

// copyOf returns a copy of a struct, a list or a map, whose fields, elements or entries can be replaced.
func copyOf(v reflect.Value) (c reflect.Value) {
	switch v.Kind() {
	case reflect.Map:
		c = reflect.MakeMapWithSize(v.Type(), v.Len())
		for key, entry := range v.Seq2() {
			c.SetMapIndex(key, entry)
		}
	case reflect.Slice:
		c = reflect.MakeSlice(v.Type(), v.Len(), v.Len())
		for i := range v.Len() {
			copySent(c.Index(i), v.Index(i))
		}
	default:
		c = reflect.New(v.Type()).Elem()
		copySent(c, v)
	}
	return c
}

// copySent is dst.Set(src), but does not read the fields that stay behind. Other goroutines may be changing those.
func copySent(dst, src reflect.Value) {
	switch {
	case src.Kind() == reflect.Struct && !encodesItself(src.Type()):
		for i := range src.NumField() {
			if field := src.Field(i); isSent(field) {
				copySent(dst.Field(i), field)
			}
		}
	case src.Kind() == reflect.Array && !encodesItself(src.Type()):
		for i := range src.Len() {
			copySent(dst.Index(i), src.Index(i))
		}
	default:
		dst.Set(src)
	}
}

// writeNumbers adds a step that sets the current place to a slice of numbers.
func (w *patchWriter) writeNumbers(slice reflect.Value) {
	element := slice.Type().Elem()
	w.write(step{Op: setNumbers, Index: slice.Len(), Kind: element.Kind()})
	memory := unsafe.Slice((*byte)(slice.UnsafePointer()), slice.Len()*int(element.Size()))
	w.numbers, w.surplus = append(w.numbers, memory), w.surplus+len(memory)-slice.Len()
}

// readNumbers carries out such a step. If v is the zero Value, it skips the numbers.
func (r *patchReader) readNumbers(v reflect.Value, s *step) error {
	if s.Kind < reflect.Bool || s.Kind > reflect.Complex128 {
		return errBadPatch
	}
	sent := reflect.TypeOf(zeros[s.Kind])
	if s.Index <= 0 || s.Index > len(r.numbers)/int(sent.Size()) {
		return errBadPatch
	}
	memory := r.numbers[:s.Index*int(sent.Size())]
	r.numbers = r.numbers[len(memory):]
	if v.Kind() != reflect.Slice {
		return nil
	}
	// Clone does not clear the memory first. Go aligns an allocation of this size for any number.
	first := unsafe.Pointer(unsafe.SliceData(bytes.Clone(memory)))
	if element := v.Type().Elem(); element.Kind() == s.Kind {
		v.Set(reflect.SliceAt(element, first, s.Index))
		return nil
	}
	// The receiver has another type of element. Gob converts the numbers, and refuses one that does not fit.
	stream, err := appendStream(nil, reflect.SliceAt(sent, first, s.Index).Interface(), true)
	if err == nil {
		_, err = decodeStream(stream, v.Addr().Interface(), true)
	}
	return err
}
