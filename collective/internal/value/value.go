// Package value turns Go values into bytes and back. It uses encoding/gob, and adds what a collective needs: a limit on
// a value's size, and that a value either arrives as it was sent or is refused.
//
// The bytes are a header, then gob's encoding of the value, and then a patch (see patch.go).
package value

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"reflect"
)

// Limit bounds the bytes of a value, both encoded and in memory.
const Limit = 1 << 30

// ErrTooLarge is the cause of the error for a value past the Limit.
var ErrTooLarge = errors.New("a value may take at most 1 GiB, encoded or in memory; send it in parts, or as a slice")

// A box lets gob take nil pointers and interfaces, which it refuses at the top level.
type box[T any] struct{ Value T }

// headerSize is that of the digest of the sender's type (8 bytes) and the patch's surplus (4).
const headerSize = 12

// Append appends the bytes of v to encoded. It also refuses a value that would be too large once decoded. The number of
// bytes does not show that, because gob spends only one on an empty struct of any size.
func Append[T any](encoded []byte, v T) ([]byte, error) {
	boxed, in := &box[T]{Value: v}, inspector{remaining: Limit, patch: patchWriter{path: make([]part, 0, 4)}}
	own, start, top := shapeOf[T](), len(encoded), reflect.ValueOf(boxed).Elem()
	substitute, err := in.visitPart(part{op: enterField, value: top}, top.Field(0))
	if err == nil {
		if substitute.IsValid() {
			top.Field(0).Set(substitute)
		}
		encoded = binary.LittleEndian.AppendUint64(encoded, own.digest)
		encoded = binary.LittleEndian.AppendUint32(encoded, uint32(in.patch.surplus))
		encoded, err = appendStream(encoded, boxed, own.fixed)
	}
	if err == nil {
		encoded = in.patch.appendTo(encoded)
	}
	if err == nil && len(encoded)-start > Limit {
		err = ErrTooLarge
	}
	if err != nil {
		return nil, fmt.Errorf("cannot encode a %v: %w", reflect.TypeFor[T](), err)
	}
	return encoded, nil
}

// Decode returns the value that a rank has encoded, which shares no memory with encoded.
func Decode[T any](encoded []byte, from int) (T, error) {
	var boxed box[T]
	err := decodeInto(&boxed, shapeOf[T](), encoded)
	if err != nil {
		var none T
		return none, fmt.Errorf("cannot decode the value from rank %d as a %v: %w", from, reflect.TypeFor[T](), err)
	}
	return boxed.Value, nil
}

// decodeInto fills in a box. The sender has checked the value's size in memory, but that holds only if the receiver's type
// has the same shape as the sender's. Otherwise decodeInto refuses bytes that could, at worst, expand past the Limit.
func decodeInto(boxed any, own shape, encoded []byte) error {
	if len(encoded) < headerSize {
		return io.ErrUnexpectedEOF
	}
	sameShape, stream := binary.LittleEndian.Uint64(encoded) == own.digest, encoded[headerSize:]
	size := len(stream) - int(binary.LittleEndian.Uint32(encoded[8:])) // each number counts as one byte, as it may in gob
	if !sameShape && size > Limit/own.expansion {
		return fmt.Errorf("it was sent as another type, and each of its %d bytes could take %d in this one, so use the sender's: %w", size, own.expansion, ErrTooLarge)
	}
	patch, err := decodeStream(stream, boxed, own.fixed && sameShape)
	if err != nil {
		return err
	}
	return applyPatch(patch, reflect.ValueOf(boxed).Elem())
}
