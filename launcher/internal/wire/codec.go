package wire

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"reflect"
	"slices"

	"github.com/gorun-hpc/gorun/internal/compact"
)

// preamble opens each direction of a stream. Its last byte changes once in each release that changes the messages,
// which include option.Ranks and option.Supervision. That matters only with --agent, which may name another build of gorun.
const preamble = "\x01\x00\x03"

// ErrVersion says that the other end uses another version of the messages.
var ErrVersion = errors.New("the other end is another version of gorun")

// A frame starts with one of these numbers. A message's frame then has its step, its question, its value and its bulk bytes.
const (
	frameHeartbeat = iota
	frameMessage   // plus the message's place in its list
)

// chunk is the most that is set aside for bytes which have yet to arrive.
const chunk = 1 << 20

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
	kinds     []kind
	to        io.Writer
	batchSize int
	opened    bool   // the preamble has been sent
	batch     *batch // set during send
	err       error  // the first; nothing is sent after it
}

// send writes some messages, in as few pieces as it can.
func (e *encoder[M]) send(envelopes []Envelope[M]) {
	e.batch = batches.Get().(*batch)
	for len(envelopes) > 0 && e.err == nil {
		envelopes = envelopes[e.sendBatch(envelopes):]
	}
	batches.Put(e.batch)
	e.batch = nil
}

// sendBatch writes the first messages, and returns how many those were.
func (e *encoder[M]) sendBatch(envelopes []Envelope[M]) (sent int) {
	if !e.opened {
		e.batch.add([]byte(preamble))
		e.opened = true
	}
	for ; sent < len(envelopes) && e.batch.size() < e.batchSize; sent++ {
		e.encode(envelopes[sent])
	}
	e.err = e.batch.flush(e.to)
	for _, envelope := range envelopes[:sent] {
		if output, ok := any(envelope.Message).(Output); ok {
			output.Recycle()
		}
	}
	return sent
}

func (e *encoder[M]) bytes(data []byte) {
	e.batch.addNumber(len(data))
	e.batch.add(data)
}

func (e *encoder[M]) encode(envelope Envelope[M]) {
	message := reflect.ValueOf(envelope.Message)
	if !message.IsValid() {
		e.batch.addNumber(frameHeartbeat)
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
	e.batch.addNumber(frameMessage + place)
	e.batch.addNumber(envelope.Step)
	e.batch.addNumber(envelope.Question)
	e.bytes(compact.Append(make([]byte, 0, 128), message))
	e.bytes(bulk)
}

type decoder[M any] struct {
	kinds  []kind
	stream *bufio.Reader
	opened bool // the preamble has come
}

// decode returns the next message, and skips heartbeats.
func (d *decoder[M]) decode() (Envelope[M], error) {
	if !d.opened {
		var opening [len(preamble)]byte
		if _, err := io.ReadFull(d.stream, opening[:]); err != nil {
			return Envelope[M]{}, err
		}
		if string(opening[:]) != preamble {
			return Envelope[M]{}, ErrVersion
		}
		d.opened = true
	}
	for {
		frame, err := binary.ReadUvarint(d.stream)
		switch {
		case err != nil:
			return Envelope[M]{}, err
		case frame == frameHeartbeat:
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
	value, errValue := d.bytes()
	bulk, errBulk := d.bytes()
	if err := errors.Join(errStep, errQuestion, errValue, errBulk); err != nil {
		return Envelope[M]{}, err
	}
	message := reflect.New(k.message)
	if err := compact.Decode(value, message.Elem()); err != nil {
		return Envelope[M]{}, fmt.Errorf("%w: %w", ErrVersion, err)
	}
	if k.bulk >= 0 {
		message.Elem().Field(k.bulk).SetBytes(bulk)
	}
	return Envelope[M]{Step: int(step), Question: int(question), Message: message.Elem().Interface().(M)}, nil
}

func (d *decoder[M]) bytes() ([]byte, error) {
	left, err := binary.ReadUvarint(d.stream)
	var chunks [][]byte
	for err == nil && left > 0 {
		size := int(min(left, chunk))
		next := allocate(size)
		_, err = io.ReadFull(d.stream, next)
		chunks, left = append(chunks, next), left-uint64(len(next))
	}
	if len(chunks) == 1 {
		return chunks[0], err
	}
	return bytes.Join(chunks, nil), err
}
