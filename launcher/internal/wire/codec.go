package wire

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"encoding/gob"
	"errors"
	"fmt"
	"io"
	"reflect"
	"slices"
)

// preamble opens each direction of a stream. Its last byte changes once in each release that changes the messages,
// which include option.Ranks and option.Supervision. That matters only with --agent, which may name another build of gorun.
const preamble = "\x01\x00\x03"

// ErrVersion says that the other end uses another version of the messages.
var ErrVersion = errors.New("the other end is another version of gorun")

// A frame starts with one of these numbers. A message's frame then has its step, its question, its gob and its bulk bytes.
const (
	frameHeartbeat = iota
	frameRestart   // both ends take new gob streams
	frameMessage   // plus the message's place in its list
)

const (
	// maxKept bounds what a link's gob streams keep. Each holds on to its largest buffer, so they are replaced after more.
	maxKept = 16 << 10
	// chunk is the most that is set aside for bulk bytes which have yet to arrive.
	chunk = 1 << 20
)

// A kind is a type of message.
type kind struct {
	message reflect.Type
	// bulk is the index of the field that is tagged `wire:"bulk"`, or -1. Its bytes go from the sender's slice straight
	// to the stream, so that many links can share one copy.
	bulk int
}

var toLauncherKinds, toAgentKinds = kindsOf(toLauncherMessages), kindsOf(toAgentMessages)

func kindsOf[M any](messages []M) []kind {
	var kinds []kind
	for _, message := range messages {
		k := kind{message: reflect.TypeOf(message), bulk: -1}
		for i := range k.message.NumField() {
			if k.message.Field(i).Tag.Get("wire") == "bulk" {
				k.bulk = i
			}
		}
		kinds = append(kinds, k)
	}
	return kinds
}

type encoder[M any] struct {
	kinds  []kind
	stream *bufio.Writer // keeps its first error, and drops what follows
	gob    *gob.Encoder
	size   int // of the current message's gob
}

func newEncoder[M any](w io.Writer, kinds []kind) *encoder[M] {
	e := &encoder[M]{kinds: kinds, stream: bufio.NewWriter(w)}
	e.gob = gob.NewEncoder(e)
	_, _ = e.stream.WriteString(preamble)
	return e
}

func (e *encoder[M]) Write(p []byte) (int, error) {
	e.size += len(p)
	return e.stream.Write(p)
}

func (e *encoder[M]) number(n int) {
	_, _ = e.stream.Write(binary.AppendUvarint(e.stream.AvailableBuffer(), uint64(n)))
}

func (e *encoder[M]) encode(envelope Envelope[M]) {
	message := reflect.ValueOf(envelope.Message)
	if !message.IsValid() {
		e.number(frameHeartbeat)
		return
	}
	place := slices.IndexFunc(e.kinds, func(k kind) bool { return k.message == message.Type() })
	if place < 0 {
		panic(fmt.Sprintf("wire: %v is not in the list of messages", message.Type()))
	}
	var bulk []byte
	if field := e.kinds[place].bulk; field >= 0 {
		bulk = message.Field(field).Bytes()
		rest := reflect.New(message.Type()).Elem()
		rest.Set(message)
		rest.Field(field).SetZero()
		message = rest
	}
	e.number(frameMessage + place)
	e.number(envelope.Step)
	e.number(envelope.Question)
	e.size = 0
	_ = e.gob.EncodeValue(message)
	e.number(len(bulk))
	_, _ = e.stream.Write(bulk)
	if e.size > maxKept {
		e.number(frameRestart)
		e.gob = gob.NewEncoder(e)
	}
}

type decoder[M any] struct {
	kinds  []kind
	stream *bufio.Reader // being an io.ByteReader, it keeps gob from reading ahead
	gob    *gob.Decoder  // nil until the preamble has come
}

// decode returns the next message, and skips heartbeats.
func (d *decoder[M]) decode() (Envelope[M], error) {
	if d.gob == nil {
		var opening [len(preamble)]byte
		if _, err := io.ReadFull(d.stream, opening[:]); err != nil {
			return Envelope[M]{}, err
		}
		if string(opening[:]) != preamble {
			return Envelope[M]{}, ErrVersion
		}
		d.gob = gob.NewDecoder(d.stream)
	}
	for {
		frame, err := binary.ReadUvarint(d.stream)
		switch {
		case err != nil:
			return Envelope[M]{}, err
		case frame == frameHeartbeat:
		case frame == frameRestart:
			d.gob = gob.NewDecoder(d.stream)
		case frame-frameMessage < uint64(len(d.kinds)):
			return d.message(d.kinds[frame-frameMessage])
		default:
			return Envelope[M]{}, ErrVersion
		}
	}
}

func (d *decoder[M]) message(k kind) (Envelope[M], error) {
	step, errStep := binary.ReadUvarint(d.stream)
	question, errQuestion := binary.ReadUvarint(d.stream)
	message := reflect.New(k.message)
	if err := errors.Join(errStep, errQuestion, d.gob.DecodeValue(message)); err != nil {
		return Envelope[M]{}, err
	}
	bulk, err := d.bulk()
	if k.bulk >= 0 {
		message.Elem().Field(k.bulk).SetBytes(bulk)
	}
	return Envelope[M]{Step: int(step), Question: int(question), Message: message.Elem().Interface().(M)}, err
}

func (d *decoder[M]) bulk() ([]byte, error) {
	left, err := binary.ReadUvarint(d.stream)
	var chunks [][]byte
	for err == nil && left > 0 {
		next := make([]byte, min(left, chunk))
		_, err = io.ReadFull(d.stream, next)
		chunks, left = append(chunks, next), left-uint64(len(next))
	}
	if len(chunks) == 1 {
		return chunks[0], err
	}
	return bytes.Join(chunks, nil), err
}
