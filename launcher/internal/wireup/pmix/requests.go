package pmix

import (
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"unsafe"

	"github.com/ebitengine/purego"
	"golang.org/x/sys/unix"
)

// current is the Server whose job is registered with the library.
var current atomic.Pointer[Server]

// serving returns the Server and the world of a process, or nils if that has ended or is not ours.
func serving(p *proc) (*Server, *Job) {
	if s := current.Load(); s != nil && p != nil {
		if job := s.job(p.job()); job != nil {
			return s, job
		}
	}
	return nil, nil
}

// module returns the functions by which the library asks things of its host. They run on the library's
// only thread, so they never wait; and their arguments stay the library's, so they copy what they keep.
//
// The result is a pmix_server_module_t, an array that grows with each version. Comments name the fields that are called otherwise.
func module() []uintptr {
	slots := [64]uintptr{
		0:  purego.NewCallback(connected), // client_connected
		1:  purego.NewCallback(finalized), // client_finalized
		2:  purego.NewCallback(abort),
		3:  purego.NewCallback(fence), // fence_nb
		4:  purego.NewCallback(directModex),
		5:  purego.NewCallback(publish),
		6:  purego.NewCallback(lookup),
		7:  purego.NewCallback(unpublish),
		8:  purego.NewCallback(spawn),
		9:  purego.NewCallback(connect),
		10: purego.NewCallback(connect), // disconnect
		17: purego.NewCallback(log),
		// The library removes the files that ranks register for cleanup, but only if its host has this function.
		19: purego.NewCallback(func() status { return doneAlready }), // job_control
		25: purego.NewCallback(group),
	}
	return slots[:]
}

func connected(client *proc) status {
	if _, job := serving(client); job != nil {
		job.Agent.Joined(int(client.rank))
	}
	return doneAlready
}

func finalized(client *proc) status {
	if _, job := serving(client); job != nil {
		job.Agent.Left(int(client.rank))
	}
	return doneAlready
}

// abort never answers, so that the caller waits to be ended and its own exit cannot set the status first.
func abort(client *proc, _ uintptr, code int32) status {
	if _, job := serving(client); job != nil {
		job.Agent.Abort(int(client.rank), int(code), fmt.Sprintf("aborted the MPI job with code %d", code))
	}
	return success
}

// log passes on a rank's message. Open MPI 5 reports all its errors this way, and none on its own stderr.
func log(client *proc, entries *info, count int, _ *info, _ int, function, argument uintptr) {
	if _, job := serving(client); job != nil {
		for _, entry := range unsafe.Slice(entries, count) {
			if name := entry.name(); entry.kind == typeString && (name == "pmix.log.stderr" || name == "pmix.log.stdout") {
				job.Agent.Print(int(client.rank), strings.TrimSuffix(entry.text(), "\n")+"\n")
			}
		}
	}
	if function != 0 {
		go purego.SyscallN(function, uintptr(success), argument) // answered from here, the library hangs
	}
}

func fence(members *proc, count int, _ *info, _ int, data *byte, size int, function, argument uintptr) status {
	return gather("fence", unsafe.Slice(members, count), unsafe.Slice(data, size), func(all []byte, _ uint64) {
		reply{function, argument}.sendData(success, all)
	})
}

// connect is a barrier, as every host knows every world already.
func connect(members *proc, count int, _ *info, _ int, function, argument uintptr) status {
	return gather("connect", unsafe.Slice(members, count), nil, func([]byte, uint64) { reply{function, argument}.sendStatus(success) })
}

// gather waits for all the hosts that run the members, and then calls done as Port.Gather does.
func gather(purpose string, members []proc, data []byte, done func(all []byte, serial uint64)) status {
	s := current.Load()
	if s == nil {
		return notSupported
	}
	names, hosts := make([]string, len(members)), map[int]bool{}
	for i := range members {
		job, rank := s.job(members[i].job()), int(members[i].rank)
		if job == nil {
			return notFound
		}
		if rank < len(job.HostOf) {
			names[i], hosts[job.HubNumber(job.HostOf[rank])] = fmt.Sprint(job.World, rank), true
			continue
		}
		names[i] = fmt.Sprint(job.World)
		for host := range job.Hosts {
			hosts[job.HubNumber(host)] = true
		}
	}
	slices.Sort(names)
	name := fmt.Sprintf("%s %x", purpose, sha256.Sum256([]byte(strings.Join(names, ","))))
	s.port.Gather(name, len(hosts), data, func(all []byte, serial uint64) {
		s.whileOpen(func() { done(all, serial) })
	})
	return success
}

// directModex fetches one remote rank's data, for a job that did not collect everyone's in a fence.
func directModex(owner *proc, _ *info, _ int, function, argument uintptr) status {
	s, job := serving(owner)
	if s == nil || int(owner.rank) >= len(job.HostOf) {
		return notFound
	}
	s.port.Fetch(job.HubNumber(job.HostOf[owner.rank]), job.World, int(owner.rank), func(data []byte) {
		result := success
		if len(data) == 0 {
			result = notFound
		}
		s.whileOpen(func() { reply{function, argument}.sendData(result, data) })
	})
	return success
}

// Serve is the other side of directModex: it calls reply once a local rank has committed its data.
func (s *Server) Serve(world, rank int, reply func(data []byte)) {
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
		if result := library.requestModex(place(memory, newProc(s.namespace(world), rank)), onData(), token); result != success {
			complete(token, result, nil)
		}
	})
}

// group forms or dissolves the group behind a call such as MPI_Comm_create_from_group.
func group(operation uint8, id *byte, first *proc, count int, directives *info, directiveCount int, function, argument uintptr) status {
	if operation != groupConstruct && named(unsafe.Slice(directives, directiveCount), "pmix.grp.lcl") != nil {
		return doneAlready // version 5 hangs on any other answer
	}
	members := slices.Clone(unsafe.Slice(first, count))
	return gather(fmt.Sprintf("group %d %q", operation, unix.BytePtrToString(id)), members, nil, func(_ []byte, serial uint64) {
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
}
