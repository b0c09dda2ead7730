package torchstore

import (
	"bufio"
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"io"
	"maps"
	"net"
	"slices"
	"strings"
	"sync"
)

// A request is one of these bytes, followed by its arguments. A number has 8 bytes in the host's order, a text is its
// length and its bytes, and a list is its length and its items. A client makes one request at a time.
const (
	queryValidate byte = iota
	querySet
	queryCompareSet
	queryGet
	queryAdd
	queryCheck
	queryWait
	queryCountKeys
	queryDelete
	queryAppend
	queryMultiGet
	queryMultiSet
	queryCancelWait
	queryPing
	queryQueuePush
	queryQueuePop
	queryQueueLength
	queryListKeys
	queryBarrier
)

// The replies to queryCheck, and those that end a wait.
const (
	ready, notReady           byte = 0, 1
	stopWaiting, waitCanceled byte = 0, 1
)

// greetingNumber follows queryValidate at the start of a connection, from PyTorch 2.2 on.
const greetingNumber = 0x3C85F7CE

// maxLength bounds a text or a list. It is well above the limits of PyTorch's own server.
const maxLength = 1 << 28

var errUnsupported = errors.New("the request is not known")

// A client is one connection.
type client struct {
	in      *bufio.Reader
	err     error           // the first failure to read. After it, every argument reads as empty
	awaited map[string]bool // guarded by the Server's lock

	// Replies are queued, so that a client that does not read holds up no other.
	mu      sync.Mutex
	unsent  []byte
	replied chan struct{}
}

func (s *Server) serve(ctx context.Context, conn net.Conn) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	context.AfterFunc(ctx, func() { conn.Close() })
	c := &client{in: bufio.NewReader(conn), awaited: map[string]bool{}, replied: make(chan struct{}, 1)}
	go c.sendReplies(ctx, conn)

	greeting := binary.NativeEndian.AppendUint32([]byte{queryValidate}, greetingNumber)
	start, _ := c.in.Peek(len(greeting)) // a failure is met again by the first read
	greeted := bytes.Equal(start, greeting)
	for c.err == nil {
		query := c.bytes(1)[0]
		if !greeted { // earlier releases lack queryValidate, so their requests are numbered one lower
			query++
		}
		carryOut := s.read(c, query, greeted)
		if errors.Is(c.err, errUnsupported) && greeted { // anything may connect to a port, but only PyTorch greets
			s.unsupported(query)
		}
		if c.err == nil {
			s.mu.Lock()
			carryOut()
			s.mu.Unlock()
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.cancelWait(c)
}

// read reads a request's arguments, and returns a function that carries it out and needs the Server's lock.
func (s *Server) read(c *client, query byte, greeted bool) (carryOut func()) {
	switch query {
	case queryValidate:
		c.bytes(4)
		return func() {}
	case queryPing:
		nonce := c.bytes(4)
		return func() { c.reply(nonce...) }
	case queryCountKeys:
		return func() { c.replyNumber(len(s.values)) }
	case queryListKeys:
		return func() {
			c.replyNumber(len(s.values))
			c.replyTexts(slices.Collect(maps.Keys(s.values))...)
		}
	case queryCancelWait:
		return func() {
			s.cancelWait(c)
			c.reply(waitCanceled)
		}
	case queryCheck, queryWait, queryMultiGet, queryMultiSet:
		return s.readForList(c, query)
	case querySet, queryCompareSet, queryGet, queryAdd, queryDelete, queryAppend, queryQueuePush, queryQueuePop, queryQueueLength, queryBarrier:
		key := c.text()
		// Up to PyTorch 2.0, this number means a deletion, whose client sends no value after the key.
		if query == queryAppend && !greeted && c.in.Buffered() == 0 {
			query = queryDelete
		}
		return s.readForKey(c, query, key)
	}
	c.err = errUnsupported
	return nil
}

// readForList is read for a request that starts with a list.
func (s *Server) readForList(c *client, query byte) (carryOut func()) {
	var keys, values []string
	for n := c.length(); n > 0 && c.err == nil; n-- {
		keys = append(keys, c.text())
		if query == queryMultiSet {
			values = append(values, c.text())
		}
	}
	return func() {
		switch query {
		case queryWait:
			s.await(c, slices.DeleteFunc(keys, s.has))
		case queryCheck:
			answer := notReady
			if len(slices.DeleteFunc(keys, s.has)) == 0 {
				answer = ready
			}
			c.reply(answer)
		case queryMultiGet:
			for _, key := range keys {
				c.replyTexts(s.values[key])
			}
		case queryMultiSet:
			for i, key := range keys {
				s.set(key, values[i])
			}
		}
	}
}

// readForKey is read for a request that starts with a key.
func (s *Server) readForKey(c *client, query byte, key string) (carryOut func()) {
	switch query {
	case querySet:
		value := c.text()
		return func() { s.set(key, value) }
	case queryAppend:
		value := c.text()
		return func() { s.set(key, s.values[key]+value) }
	case queryCompareSet:
		expected, desired := c.text(), c.text()
		return func() { c.replyTexts(s.compareAndSet(key, expected, desired)) }
	case queryGet:
		return func() { c.replyTexts(s.values[key]) }
	case queryDelete:
		return func() {
			before := len(s.values)
			delete(s.values, key)
			c.replyNumber(before - len(s.values))
		}
	case queryAdd:
		amount := c.number()
		return func() {
			var sum int64
			if sum, c.err = s.add(key, amount); c.err == nil {
				s.wake(key, len(s.waiters[key]))
				c.replyNumber(int(sum))
			}
		}
	case queryBarrier:
		size := c.number()
		return func() {
			var arrived int64
			arrived, c.err = s.add(key, 1)
			s.await(c, []string{key})
			if arrived >= size {
				s.wake(key, len(s.waiters[key]))
			}
		}
	case queryQueuePush:
		value := c.text()
		return func() {
			s.queues[key] = append(s.queues[key], value)
			s.wake(key, 1)
		}
	case queryQueuePop:
		return func() {
			queue := s.queues[key]
			c.replyNumber(len(queue))
			if len(queue) > 0 {
				c.replyTexts(queue[0])
				setOrDelete(s.queues, key, queue[1:])
			}
		}
	}
	return func() { c.replyNumber(len(s.queues[key])) } // queryQueueLength
}

func (c *client) bytes(n int) []byte {
	data := make([]byte, n)
	if c.err == nil {
		_, c.err = io.ReadFull(c.in, data)
	}
	return data
}

func (c *client) number() int64 { return int64(binary.NativeEndian.Uint64(c.bytes(8))) }

func (c *client) length() int64 {
	n := c.number()
	if c.err == nil && (n < 0 || n > maxLength) {
		c.err = errors.New("the length is out of range")
	}
	return n
}

// text takes memory only as the bytes arrive, whatever length the client has announced.
func (c *client) text() string {
	var text strings.Builder
	if n := c.length(); c.err == nil {
		_, c.err = io.CopyN(&text, c.in, n)
	}
	return text.String()
}

func (c *client) reply(data ...byte) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.unsent = append(c.unsent, data...)
	select {
	case c.replied <- struct{}{}:
	default:
	}
}

func (c *client) replyNumber(n int) { c.reply(binary.NativeEndian.AppendUint64(nil, uint64(n))...) }

func (c *client) replyTexts(texts ...string) {
	for _, text := range texts {
		c.replyNumber(len(text))
		c.reply([]byte(text)...)
	}
}

func (c *client) sendReplies(ctx context.Context, conn net.Conn) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-c.replied:
		}
		c.mu.Lock()
		data := c.unsent
		c.unsent = nil
		c.mu.Unlock()
		_, _ = conn.Write(data) // if the connection has failed, its reader ends it
	}
}
