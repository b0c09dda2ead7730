package pmix

import (
	"crypto/sha256"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync/atomic"
	"unsafe"

	"github.com/ebitengine/purego"
	"golang.org/x/sys/unix"
)

// current is the Server whose job is registered with the library.
var current atomic.Pointer[Server]

// serving returns the Server of a process's job, or nil if that has ended or is not ours.
func serving(p *proc) *Server {
	if s := current.Load(); s != nil && p != nil && p.job() == s.job.Name {
		return s
	}
	return nil
}

// module returns the functions by which the library asks things of its host. They run on the library's
// only thread, so they never wait; and their arguments stay the library's, so they copy what they keep.
func module() []uintptr {
	slots := make([]uintptr, moduleSlots)
	slots[slotConnected] = purego.NewCallback(connected)
	slots[slotFinalized] = purego.NewCallback(finalized)
	slots[slotAbort] = purego.NewCallback(abort)
	slots[slotFence] = purego.NewCallback(fence)
	slots[slotDirectModex] = purego.NewCallback(directModex)
	slots[slotSpawn] = purego.NewCallback(spawn)
	slots[slotLog] = purego.NewCallback(log)
	slots[slotGroup] = purego.NewCallback(group)
	// The library removes the files that ranks register for cleanup, but only if its host has this function.
	slots[slotJobControl] = purego.NewCallback(func() status { return doneAlready })
	return slots
}

func connected(client *proc) status {
	if s := serving(client); s != nil {
		s.agent.Joined(int(client.rank))
	}
	return doneAlready
}

func finalized(client *proc) status {
	if s := serving(client); s != nil {
		s.agent.Left(int(client.rank))
	}
	return doneAlready
}

// abort never answers, so that the caller waits to be ended and its own exit cannot set the status first.
func abort(client *proc, _ uintptr, code int32) status {
	if s := serving(client); s != nil {
		s.agent.Abort(int(client.rank), int(code), fmt.Sprintf("aborted the MPI job with code %d", code))
	}
	return success
}

// spawn ends the job. Given an error, Open MPI returns it to one rank and leaves the others waiting.
func spawn(client *proc) status {
	if s := serving(client); s != nil {
		s.agent.Abort(int(client.rank), 1, "called MPI_Comm_spawn, which gorun does not support; start every program at once, as in gorun -n 1 ./manager : -n 4 ./worker")
	}
	return success
}

// log passes on a rank's message. Open MPI 5 reports all its errors this way, and none on its own stderr.
func log(client *proc, entries *info, count int, _ *info, _ int, function, argument uintptr) {
	if s := serving(client); s != nil {
		for _, entry := range unsafe.Slice(entries, count) {
			if name := entry.name(); entry.kind == typeString && (name == "pmix.log.stderr" || name == "pmix.log.stdout") {
				s.agent.Print(int(client.rank), strings.TrimSuffix(entry.text(), "\n")+"\n")
			}
		}
	}
	if function != 0 {
		go purego.SyscallN(function, uintptr(success), argument) // answered from here, the library hangs
	}
}

func fence(members *proc, count int, _ *info, _ int, data *byte, size int, function, argument uintptr) status {
	s := serving(members)
	if s == nil {
		return notSupported
	}
	name, hosts := s.participants(unsafe.Slice(members, count))
	s.port.Gather("fence "+name, hosts, unsafe.Slice(data, size), func(all []byte, _ uint64) {
		s.whileOpen(func() { reply{function, argument}.sendData(success, all) })
	})
	return success
}

// participants returns a name for a set of processes, and their hosts, or nil for all.
func (s *Server) participants(members []proc) (string, []int) {
	ranks := make([]int, len(members))
	hosts := map[int]bool{}
	for i := range members {
		if ranks[i] = int(members[i].rank); ranks[i] >= len(s.job.HostOf) {
			return "all", nil
		}
		hosts[s.job.HostOf[ranks[i]]] = true
	}
	slices.Sort(ranks)
	return fmt.Sprintf("%x", sha256.Sum256(fmt.Append(nil, ranks))), slices.Sorted(maps.Keys(hosts))
}

// directModex fetches one remote rank's data, for a job that did not collect everyone's in a fence.
func directModex(owner *proc, _ *info, _ int, function, argument uintptr) status {
	s := serving(owner)
	if s == nil || int(owner.rank) >= len(s.job.HostOf) {
		return notFound
	}
	s.port.Fetch(s.job.HostOf[owner.rank], int(owner.rank), func(data []byte) {
		result := success
		if len(data) == 0 {
			result = notFound
		}
		s.whileOpen(func() { reply{function, argument}.sendData(result, data) })
	})
	return success
}

// Serve is the other side of directModex: it calls reply once a local rank has committed its data.
func (s *Server) Serve(rank int, reply func(data []byte)) {
	select {
	case <-s.started:
	case <-s.closed:
	}
	s.whileOpen(func() {
		memory := new(arena)
		token := completion(func(_ status, data []byte) {
			memory.free()
			reply(data)
		}).token()
		if result := library.requestModex(place(memory, newProc(s.job.Name, rank)), onData(), token); result != success {
			complete(token, result, nil)
		}
	})
}

// group forms or dissolves the group behind a call such as MPI_Comm_create_from_group.
func group(operation uint8, id *byte, first *proc, count int, directives *info, directiveCount int, function, argument uintptr) status {
	s := serving(first)
	if s == nil {
		return notSupported
	}
	isLocal := func(i info) bool { return i.name() == "pmix.grp.lcl" }
	if operation != groupConstruct && slices.ContainsFunc(unsafe.Slice(directives, directiveCount), isLocal) {
		return doneAlready // version 5 hangs on any other answer
	}
	members := slices.Clone(unsafe.Slice(first, count))
	name, hosts := s.participants(members)
	s.port.Gather(fmt.Sprintf("group %d %q %s", operation, unix.BytePtrToString(id), name), hosts, nil, func(_ []byte, serial uint64) {
		s.whileOpen(func() {
			memory := new(arena)
			if operation != groupConstruct {
				reply{function, argument}.send(success, memory, 0, 0)
				return
			}
			results := []info{
				newInfo("pmix.grp.ctxid", typeSize, uintptr(serial)),
				array(memory, "pmix.grp.mbrs", typeProc, members...),
			}
			reply{function, argument}.send(success, memory, place(memory, results...), len(results))
		})
	})
	return success
}
