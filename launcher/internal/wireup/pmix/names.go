package pmix

import (
	"bytes"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"
	"unsafe"

	"github.com/ebitengine/purego"
)

const (
	persistFirstRead = 1
	// connectHintDelay is how long a rank waits in MPI_Comm_connect before gorun prints a hint about the likely cause.
	connectHintDelay = 10 * time.Second
)

// A record is a published value, as it passes between hosts.
type record struct {
	Owner string
	Rank  int
	Kind  dataType
	Data  []byte
}

// publish takes one value at a time, which is how MPI libraries give them.
func publish(client *proc, first *info, count int, function, argument uintptr) status {
	s, _ := serving(client)
	infos := unsafe.Slice(first, count)
	entries := slices.DeleteFunc(slices.Clone(infos), func(i info) bool { return strings.HasPrefix(i.name(), "pmix.") })
	if s == nil || len(entries) != 1 {
		return notSupported
	}
	entry := &entries[0]
	r := record{Owner: client.job(), Rank: int(client.rank), Kind: entry.kind}
	switch entry.kind {
	case typeString:
		r.Data = []byte(entry.text())
	case typeBytes:
		r.Data = bytes.Clone(unsafe.Slice(entry.pointer(), entry.size))
	default:
		r.Data = fmt.Append(nil, entry.value)
		if !entry.kind.isNumber() {
			return notSupported
		}
	}
	value, _ := json.Marshal(r) // strings and numbers cannot fail
	persistence := named(infos, "pmix.persist")
	once := persistence != nil && byte(persistence.value) == persistFirstRead
	s.port.Publish(entry.name(), value, once, s.answerer(reply{function, argument}, duplicate))
	return success
}

func unpublish(client *proc, list **byte, _ *info, _ int, function, argument uintptr) status {
	s, _ := serving(client)
	keys := texts(list)
	if s == nil || len(keys) != 1 {
		return notSupported
	}
	s.port.Unpublish(keys[0], s.answerer(reply{function, argument}, notFound))
	return success
}

func (s *Server) answerer(to reply, failure status) func(ok bool) {
	return func(ok bool) {
		result := failure
		if ok {
			result = success
		}
		s.whileOpen(func() { to.sendStatus(result) })
	}
}

func lookup(client *proc, list **byte, first *info, count int, function, argument uintptr) status {
	s, job := serving(client)
	keys, directives := texts(list), unsafe.Slice(first, count)
	if s == nil || len(keys) != 1 {
		return notSupported
	}
	waiting := named(directives, "pmix.wait")
	wait, failure := waiting != nil && waiting.isTrue(), notFound
	if wait {
		failure = timedOut
	}
	answered := make(chan struct{})
	giveUp := s.port.Lookup(keys[0], wait, func(value []byte, found bool) {
		close(answered)
		s.whileOpen(func() {
			var memory arena
			defer memory.free()
			var r record
			if !found || json.Unmarshal(value, &r) != nil {
				purego.SyscallN(function, uintptr(failure), 0, 0, argument)
				return
			}
			purego.SyscallN(function, uintptr(success), place(&memory, r.published(&memory, keys[0])), 1, argument)
		})
	})
	if timeout := named(directives, "pmix.timeout"); wait && timeout != nil && int32(timeout.value) > 0 {
		go s.afterUnanswered(answered, time.Duration(int32(timeout.value))*time.Second, giveUp)
	}
	if port, connects := strings.CutSuffix(keys[0], ":accept"); wait && connects {
		rank := int(client.rank)
		go s.afterUnanswered(answered, connectHintDelay, func() { job.Agent.ConnectUnanswered(rank, port) })
	}
	return success
}

// afterUnanswered calls do after a time, unless the request has been answered or the job has ended.
func (s *Server) afterUnanswered(answered <-chan struct{}, wait time.Duration, do func()) {
	select {
	case <-time.After(wait):
		do()
	case <-answered:
	case <-s.closed:
	}
}

func (r record) published(memory *arena, key string) published {
	p := published{owner: newProc(r.Owner, r.Rank), kind: r.Kind, value: place(memory, r.Data...), size: len(r.Data)}
	copy(p.key[:len(p.key)-1], key)
	if r.Kind.isNumber() {
		_, _ = fmt.Sscan(string(r.Data), &p.value) // publish wrote it
	}
	return p
}
