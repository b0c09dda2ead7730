package value

import (
	"bytes"
	"encoding/gob"
	"reflect"
	"sync"
)

// A gob stream starts with definitions of its types. Writing those, and compiling a decoder from them, takes many times
// as long as a small value does. So encoders and decoders are reused. Each value still travels as a whole stream, of
// which a used encoder's definitions are copied in, and a used decoder's are skipped.
//
// That needs a type with no interface in it, because gob defines what an interface holds only when it first meets that.

// reuseUpTo bounds the values after which an encoder or a decoder is kept, since it keeps a buffer as large.
const reuseUpTo = 1 << 20

// A poolKey names a pool of encoders of a type or, with the definitions that they have read, of decoders.
type poolKey struct {
	of          reflect.Type
	decodes     bool
	definitions string
}

var pools sync.Map // poolKey to *sync.Pool

func poolFor(key poolKey) *sync.Pool {
	pool, ok := pools.Load(key)
	if !ok {
		pool, _ = pools.LoadOrStore(key, new(sync.Pool))
	}
	return pool.(*sync.Pool)
}

type encoder struct {
	gob         *gob.Encoder
	out         bytes.Buffer
	definitions []byte
}

// appendStream appends the gob stream of v to encoded.
func appendStream(encoded []byte, v any, reuse bool) ([]byte, error) {
	pool := poolFor(poolKey{of: reflect.TypeOf(v)})
	e, used := pool.Get().(*encoder)
	if !used {
		e = new(encoder)
		e.gob = gob.NewEncoder(&e.out)
	}
	start := len(encoded)
	e.out = *bytes.NewBuffer(append(encoded, e.definitions...))
	err := e.gob.Encode(v)
	encoded, e.out = e.out.Bytes(), bytes.Buffer{}
	if err == nil && reuse && len(encoded)-start <= reuseUpTo {
		if !used {
			e.definitions = bytes.Clone(definitionsIn(encoded[start:]))
		}
		pool.Put(e)
	}
	return encoded, err
}

type decoder struct {
	gob *gob.Decoder
	in  bytes.Reader
}

// decodeStream decodes the gob stream at the start of encoded into v, and returns the bytes that follow it.
func decodeStream(encoded []byte, v any, reuse bool) (rest []byte, err error) {
	var pool *sync.Pool
	var d *decoder
	definitions := definitionsIn(encoded)
	if length, _ := cutUint(encoded[len(definitions):]); reuse && length <= reuseUpTo {
		pool = poolFor(poolKey{reflect.TypeOf(v), true, string(definitions)})
		if d, _ = pool.Get().(*decoder); d != nil {
			encoded = encoded[len(definitions):]
		}
	}
	if d == nil {
		d = new(decoder)
		d.gob = gob.NewDecoder(&d.in) // which reads no further than the value from a bytes.Reader
	}
	d.in.Reset(encoded)
	err = d.gob.Decode(v)
	rest = encoded[len(encoded)-d.in.Len():]
	if err == nil && pool != nil {
		d.in.Reset(nil)
		pool.Put(d)
	}
	return rest, err
}

// definitionsIn returns the messages before a stream's value. Each is its length, and then a type's id, which is
// negative, and so has its lowest bit set, in a definition.
func definitionsIn(stream []byte) []byte {
	for rest := stream; ; {
		length, message := cutUint(rest)
		id, _ := cutUint(message)
		if id&1 == 0 || length > uint64(len(message)) {
			return stream[:len(stream)-len(rest)]
		}
		rest = message[length:]
	}
}

// cutUint reads one of gob's numbers: a byte below 128, or a negated count and so many bytes. It gives 0 if b is too short.
func cutUint(b []byte) (x uint64, rest []byte) {
	if len(b) > 0 && b[0] < 128 {
		return uint64(b[0]), b[1:]
	}
	if len(b) == 0 || int(-b[0]) >= len(b) {
		return 0, nil
	}
	end := 1 + int(-b[0])
	for _, next := range b[1:end] {
		x = x<<8 | uint64(next)
	}
	return x, b[end:]
}
