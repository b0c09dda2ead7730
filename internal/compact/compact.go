// Package compact encodes the values that the launcher, its agents and Go ranks send each other.
//
// A value is encoded as its parts in order, with no names and no types, so both ends must have the same version of its
// type. Unlike gob and JSON, this needs next to nothing to be set up, which every rank and every task of a sweep would pay for.
//
//	bool, number          a varint
//	string, slice         its length and its elements; an empty slice arrives as nil
//	pointer, map          0 if it is nil, or else 1 and its target, or its length and its keys and values
//	array, struct         its elements, or its exported fields
//	time.Time, netip's    the bytes of its MarshalBinary method, as a string
package compact

import (
	"encoding"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"reflect"
	"sync"
)

// A marshaler is a pointer to a struct that encodes itself.
type marshaler interface {
	encoding.BinaryMarshaler
	encoding.BinaryUnmarshaler
}

// A structInfo says how a type of struct is encoded.
type structInfo struct {
	isMarshaler bool
	fields      []int // the indexes of those that are exported
}

var structInfos sync.Map // *structInfo by reflect.Type

func infoOf(t reflect.Type) *structInfo {
	if known, ok := structInfos.Load(t); ok {
		return known.(*structInfo)
	}
	info := &structInfo{}
	for i := range t.NumField() {
		if t.Field(i).IsExported() {
			info.fields = append(info.fields, i)
		}
	}
	if len(info.fields) == 0 && t.NumField() > 0 {
		if !reflect.PointerTo(t).Implements(reflect.TypeFor[marshaler]()) {
			panic(fmt.Sprintf("compact: %v has no exported fields", t))
		}
		info.isMarshaler = true
	}
	structInfos.Store(t, info)
	return info
}

func appendBool(out []byte, b bool) []byte {
	if b {
		return append(out, 1)
	}
	return append(out, 0)
}

func appendLength(out []byte, n int) []byte { return binary.AppendUvarint(out, uint64(n)) }

// Append appends a value's encoding. It panics if a part is of a kind that has none, such as an interface.
func Append(out []byte, v reflect.Value) []byte {
	switch kind := v.Kind(); {
	case kind == reflect.Bool:
		return appendBool(out, v.Bool())
	case v.CanInt():
		return binary.AppendVarint(out, v.Int())
	case v.CanUint():
		return binary.AppendUvarint(out, v.Uint())
	case v.CanFloat():
		return binary.AppendUvarint(out, math.Float64bits(v.Float()))
	case kind == reflect.String:
		return append(appendLength(out, v.Len()), v.String()...)
	case kind == reflect.Slice && v.Type().Elem().Kind() == reflect.Uint8:
		return append(appendLength(out, v.Len()), v.Bytes()...)
	case kind == reflect.Slice, kind == reflect.Array:
		if kind == reflect.Slice {
			out = appendLength(out, v.Len())
		}
		for i := range v.Len() {
			out = Append(out, v.Index(i))
		}
		return out
	case (kind == reflect.Pointer || kind == reflect.Map) && v.IsNil():
		return appendBool(out, false)
	case kind == reflect.Pointer:
		return Append(appendBool(out, true), v.Elem())
	case kind == reflect.Map:
		out = appendLength(appendBool(out, true), v.Len())
		for entries := v.MapRange(); entries.Next(); {
			out = Append(Append(out, entries.Key()), entries.Value())
		}
		return out
	case kind == reflect.Struct:
		return appendStruct(out, v)
	}
	panic(fmt.Sprintf("compact: cannot encode %v", v.Type()))
}

func appendStruct(out []byte, v reflect.Value) []byte {
	info := infoOf(v.Type())
	if info.isMarshaler {
		data, _ := v.Interface().(encoding.BinaryMarshaler).MarshalBinary() // if it fails, the other end refuses the bytes
		return append(appendLength(out, len(data)), data...)
	}
	for _, field := range info.fields {
		out = Append(out, v.Field(field))
	}
	return out
}

// ErrMalformed says that bytes are not the encoding of a value of the expected type.
var ErrMalformed = errors.New("a message is malformed")

// Decode undoes Append. into must be settable and zero, and may refer to data afterwards.
func Decode(data []byte, into reflect.Value) error {
	r := valueReader{rest: data}
	r.read(into)
	if r.failed || len(r.rest) > 0 {
		return ErrMalformed
	}
	return nil
}

// A valueReader reads zeros once it has failed.
type valueReader struct {
	rest   []byte
	failed bool
}

func (r *valueReader) fail() { r.rest, r.failed = nil, true }

func readNumber[N int64 | uint64](r *valueReader, parse func([]byte) (N, int)) N {
	n, size := parse(r.rest)
	if size <= 0 {
		r.fail()
		return 0
	}
	r.rest = r.rest[size:]
	return n
}

func (r *valueReader) unsigned() uint64 { return readNumber(r, binary.Uvarint) }

// length reads a number of elements. Each takes at least a byte, which bounds what damaged data can make it allocate.
func (r *valueReader) length() int {
	n := r.unsigned()
	if n > uint64(len(r.rest)) {
		r.fail()
		return 0
	}
	return int(n)
}

func (r *valueReader) bytes() (data []byte) {
	if n := r.length(); n > 0 {
		data, r.rest = r.rest[:n:n], r.rest[n:]
	}
	return data
}

func (r *valueReader) read(v reflect.Value) {
	switch kind := v.Kind(); {
	case kind == reflect.Bool:
		v.SetBool(r.unsigned() != 0)
	case v.CanInt():
		v.SetInt(readNumber(r, binary.Varint))
	case v.CanUint():
		v.SetUint(r.unsigned())
	case v.CanFloat():
		v.SetFloat(math.Float64frombits(r.unsigned()))
	case kind == reflect.String:
		v.SetString(string(r.bytes()))
	case kind == reflect.Slice && v.Type().Elem().Kind() == reflect.Uint8:
		v.SetBytes(r.bytes())
	case kind == reflect.Slice, kind == reflect.Array:
		if kind == reflect.Slice {
			n := r.length()
			v.Grow(n)
			v.SetLen(n)
		}
		for i := range v.Len() {
			r.read(v.Index(i))
		}
	case kind == reflect.Pointer:
		if r.unsigned() != 0 {
			v.Set(reflect.New(v.Type().Elem()))
			r.read(v.Elem())
		}
	case kind == reflect.Map:
		if r.unsigned() != 0 {
			r.readMap(v)
		}
	case kind == reflect.Struct:
		r.readStruct(v)
	default:
		r.fail()
	}
}

func (r *valueReader) readMap(v reflect.Value) {
	v.Set(reflect.MakeMap(v.Type()))
	for range r.length() {
		key, value := reflect.New(v.Type().Key()).Elem(), reflect.New(v.Type().Elem()).Elem()
		r.read(key)
		r.read(value)
		v.SetMapIndex(key, value)
	}
}

func (r *valueReader) readStruct(v reflect.Value) {
	info := infoOf(v.Type())
	if info.isMarshaler {
		if err := v.Addr().Interface().(marshaler).UnmarshalBinary(r.bytes()); err != nil {
			r.fail()
		}
	}
	for _, field := range info.fields {
		r.read(v.Field(field))
	}
}
