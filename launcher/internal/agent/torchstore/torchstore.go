// Package torchstore serves PyTorch's TCPStore, the table of keys through which a job's ranks find each other. torchrun
// serves it too, so that it outlives any rank. Start reading at [Listen]. The protocol is in client.go.
package torchstore

import (
	"context"
	"net"
	"slices"
	"strconv"
	"sync"
	"time"
)

// acceptPause is how long the server waits after it has failed to accept a connection, as for want of descriptors.
const acceptPause = 100 * time.Millisecond

// A Server is the store of one attempt. Like PyTorch's own, it asks a client for no credentials.
type Server struct {
	close       context.CancelFunc
	listener    net.Listener
	unsupported func(query byte)

	mu      sync.Mutex
	values  map[string]string
	queues  map[string][]string  // holds no empty queue
	waiters map[string][]*client // in the order in which they began to wait for each key
}

// Listen starts a store on a port of all the host's addresses. It closes a connection unread unless admits accepts it,
// and calls unsupported if a client makes a request that it does not know.
func Listen(port int, admits func(net.Conn) bool, unsupported func(query byte)) (*Server, error) {
	ctx, cancel := context.WithCancel(context.Background())
	config := net.ListenConfig{KeepAlive: -1} // a host that is lost ends the attempt
	config.SetMultipathTCP(false)
	listener, err := config.Listen(ctx, "tcp", ":"+strconv.Itoa(port))
	if err != nil {
		cancel()
		return nil, err
	}
	s := &Server{close: cancel, listener: listener, unsupported: unsupported}
	s.values, s.queues, s.waiters = map[string]string{}, map[string][]string{}, map[string][]*client{}
	go func() {
		for ctx.Err() == nil {
			conn, err := listener.Accept()
			if err != nil {
				time.Sleep(acceptPause)
				continue
			}
			go func() {
				defer conn.Close()
				if admits(conn) {
					s.serve(ctx, conn)
				}
			}()
		}
	}()
	return s, nil
}

// Close frees the port, and drops every connection.
func (s *Server) Close() {
	s.close()
	s.listener.Close()
}

// The methods below need s.mu held.

func (s *Server) has(key string) bool {
	_, isSet := s.values[key]
	return isSet || len(s.queues[key]) > 0
}

func (s *Server) set(key, value string) {
	s.values[key] = value
	s.wake(key, len(s.waiters[key]))
}

// compareAndSet returns the key's value afterwards. As in PyTorch, a key that stays unset seems to have the expected value.
func (s *Server) compareAndSet(key, expected, desired string) string {
	current, isSet := s.values[key]
	switch {
	case current == expected:
		s.set(key, desired)
		return desired
	case isSet:
		return current
	}
	return expected
}

// add changes a counter, which is kept as decimal text. It wakes nobody.
func (s *Server) add(key string, amount int64) (sum int64, err error) {
	if current, isSet := s.values[key]; isSet {
		if sum, err = strconv.ParseInt(current, 10, 64); err != nil {
			return 0, err
		}
	}
	s.values[key] = strconv.FormatInt(sum+amount, 10)
	return sum + amount, nil
}

// await makes a client wait until each of the keys has been changed.
func (s *Server) await(c *client, keys []string) {
	s.cancelWait(c)
	for _, key := range keys {
		if !c.awaited[key] {
			c.awaited[key], s.waiters[key] = true, append(s.waiters[key], c)
		}
	}
	if len(keys) == 0 {
		c.reply(stopWaiting)
	}
}

// wake ends the wait for a key of the first n clients that wait for it.
func (s *Server) wake(key string, n int) {
	waiters := s.waiters[key]
	n = min(n, len(waiters))
	for _, c := range waiters[:n] {
		delete(c.awaited, key)
		if len(c.awaited) == 0 {
			c.reply(stopWaiting)
		}
	}
	setOrDelete(s.waiters, key, waiters[n:])
}

func (s *Server) cancelWait(c *client) {
	for key := range c.awaited {
		setOrDelete(s.waiters, key, slices.DeleteFunc(s.waiters[key], func(other *client) bool { return other == c }))
	}
	clear(c.awaited)
}

// setOrDelete keeps empty lists out of a map, since a long job may use any number of keys in turn.
func setOrDelete[T any](lists map[string][]T, key string, list []T) {
	if len(list) == 0 {
		delete(lists, key)
	} else {
		lists[key] = list
	}
}
