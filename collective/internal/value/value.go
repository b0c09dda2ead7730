// Package value turns Go values into bytes and back. It uses encoding/gob, and adds what a collective needs: a limit on
// a value's size, and that a value either arrives as it was sent or is refused.
//
// The bytes are a digest of the sender's type, then gob's encoding of the value, and then any patch (see patch.go).
package value

import (
	"bytes"
	"encoding/binary"
	"encoding/gob"
	"errors"
	"fmt"
	"reflect"
)

// Limit bounds the bytes of a value, both encoded and in memory.
const Limit = 1 << 30

// ErrTooLarge is the cause of the error for a value past the Limit.
var ErrTooLarge = errors.New("a value may take at most 1 GiB, encoded or in memory; send it in parts, or as a slice")

// A box lets gob take nil pointers and interfaces, which it refuses at the top level.
type box[T any] struct{ Value T }

// Encode returns the bytes of v. It also refuses a value that would be too large once decoded. The number of bytes does
// not show that, because gob spends only one on an empty struct of any size.
func Encode[T any](v T) ([]byte, error) {
	boxed, in := &box[T]{Value: v}, inspector{remaining: Limit}
	own := shapeOf[T]()
	encoded := binary.LittleEndian.AppendUint64(nil, own.digest)
	err := in.visitPart(part{op: enterField, value: reflect.ValueOf(boxed).Elem()}, reflect.ValueOf(&boxed.Value).Elem())
	if err == nil {
		encoded, err = appendStream(encoded, boxed, own.fixed)
		encoded = append(encoded, in.patch.stream.Bytes()...)
	}
	if err == nil && len(encoded) > Limit {
		err = ErrTooLarge
	}
	if err != nil {
		return nil, fmt.Errorf("cannot encode a %v: %w", reflect.TypeFor[T](), err)
	}
	return encoded, nil
}

// Decode returns the value that a rank has encoded. The sender has checked its size in memory, but that holds only if T
// has the same shape as the sender's type. Otherwise Decode refuses bytes that could, at worst, expand past the Limit.
func Decode[T any](encoded []byte, from int) (T, error) {
	var boxed box[T]
	var digest uint64
	stream, own := bytes.NewReader(encoded), shapeOf[T]()
	err := binary.Read(stream, binary.LittleEndian, &digest)
	if err == nil && digest != own.digest && stream.Len() > Limit/own.expansion {
		err = fmt.Errorf("it was sent as another type, and each of its %d bytes could take %d in this one, so use the sender's: %w", stream.Len(), own.expansion, ErrTooLarge)
	}
	var patch []byte
	if err == nil {
		patch, err = decodeStream(encoded[binary.Size(digest):], &boxed, own.fixed && digest == own.digest)
	}
	if err == nil && len(patch) > 0 {
		var first step
		steps := gob.NewDecoder(bytes.NewReader(patch))
		if err = steps.Decode(&first); err == nil {
			err = applyStep(steps, reflect.ValueOf(&boxed).Elem(), &first)
		}
	}
	if err != nil {
		var none T
		return none, fmt.Errorf("cannot decode the value from rank %d as a %v: %w", from, reflect.TypeFor[T](), err)
	}
	return boxed.Value, nil
}
