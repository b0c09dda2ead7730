// Package pmi1 serves PMI-1 to the ranks of one host, each on a socket that it inherits.
package pmi1

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strconv"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/gorun-hpc/gorun/internal/pmi"
	"github.com/gorun-hpc/gorun/launcher/internal/wireup/exchange"
	"github.com/gorun-hpc/gorun/launcher/internal/wireup/mpi"
)

// A Server answers the ranks of one host.
type Server struct {
	layout  mpi.Layout
	agent   mpi.Agent
	store   *store
	port    *exchange.Port
	ctx     context.Context // ends with Close
	cancel  context.CancelFunc
	serving sync.WaitGroup
}

// NewServer returns a Server that has no ranks yet.
func NewServer(layout mpi.Layout, agent mpi.Agent, port *exchange.Port) *Server {
	ctx, cancel := context.WithCancel(context.Background())
	return &Server{layout: layout, agent: agent, store: newStore(layout, agent, port), port: port, ctx: ctx, cancel: cancel}
}

// Connect returns the socket for a rank to inherit. The caller closes it. No call may overlap with Close.
func (s *Server) Connect(rank int) (*os.File, error) {
	if s.ctx.Err() != nil {
		return nil, errors.New("the job has ended")
	}
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, fmt.Errorf("creating the PMI socket: %w", err)
	}
	// Our end is non-blocking, so that it waits in Go's poller and holds no thread. This cannot fail on a new socket.
	_, _ = unix.FcntlInt(uintptr(pair[0]), unix.F_SETFL, unix.O_NONBLOCK)
	_ = unix.SetsockoptInt(pair[0], unix.SOL_SOCKET, unix.SO_PASSCRED, 1) // without it, no rank counts as isolated
	ours, theirs := os.NewFile(uintptr(pair[0]), "PMI server"), os.NewFile(uintptr(pair[1]), "PMI client")
	context.AfterFunc(s.ctx, func() { _ = ours.Close() })
	s.serving.Go(func() {
		s.serve(rank, &rankConn{File: ours})
		_ = ours.Close()
	})
	return theirs, nil
}

// Close ends every connection. No event follows it.
func (s *Server) Close() {
	s.cancel()
	s.serving.Wait()
}

// An abort ends the job, because a rank asked for that or sent a faulty request.
type abort struct {
	status int
	reason string
}

func (s *Server) serve(rank int, conn *rankConn) {
	end := s.answerAll(rank, conn, conn.senderIsIsolated)
	if end == nil {
		return
	}
	s.agent.Abort(rank, end.status, end.reason)
	// The rank would take a closed socket for a second failure, and report that instead.
	<-s.ctx.Done()
}

func (s *Server) answerAll(rank int, conn io.ReadWriter, isIsolated func() bool) *abort {
	lines := pmi.Lines(conn)
	joined := false
	for lines.Scan() {
		request := pmi.Parse(lines.Text())
		joined = joined || request["cmd"] == "init"
		var reply string
		var end *abort
		switch {
		case !joined:
			end = misused("something other than PMI")
		case request["mcmd"] == "spawn":
			reply, end = s.spawn(rank, lines)
		case request["cmd"] == "get" && request["key"] == mappingKey && isIsolated():
			// Each rank is put on a host of its own. MPICH would wait for ever for its neighbours to appear in /dev/shm.
			reply = "get_result rc=0 value=" + formatSeparate(len(s.layout.HostOf))
		default:
			reply, end = s.answer(rank, request)
		}
		if end != nil {
			return end
		}
		if _, err := io.WriteString(conn, "cmd="+reply+"\n"); err != nil {
			return nil // the rank is gone, which its status will explain
		}
	}
	if errors.Is(lines.Err(), bufio.ErrTooLong) {
		return misused(fmt.Sprintf("a line of over %d bytes", pmi.MaxLine))
	}
	return nil
}

func misused(what string) *abort {
	return &abort{1, "wrote " + what + " to the descriptor in PMI_FD; " +
		"if the program has its own use for that descriptor, run it with --mpi pmix or --mpi none"}
}

func (s *Server) answer(rank int, request pmi.Message) (string, *abort) {
	switch command := request["cmd"]; command {
	case "init":
		if version := request["pmi_version"]; version != "1" {
			return "", &abort{1, fmt.Sprintf("asks for PMI version %.8q, but gorun serves PMI-1 and PMIx; "+
				"use an MPI library built for either", version)}
		}
		s.agent.Joined(rank)
		return "response_to_init pmi_version=1 pmi_subversion=1 rc=0", nil
	case "get_maxes":
		return fmt.Sprintf("maxes rc=0 kvsname_max=256 keylen_max=%d vallen_max=%d", maxKey, maxValue), nil
	case "get_appnum":
		return "appnum rc=0 appnum=" + strconv.Itoa(s.layout.ProgramOf[rank]), nil
	case "get_universe_size":
		return "universe_size rc=0 size=" + strconv.Itoa(s.layout.Universe), nil
	case "get_my_kvsname":
		return "my_kvsname rc=0 kvsname=" + s.layout.Name(), nil
	case "put":
		if err := s.store.put(request["key"], request["value"]); err != nil {
			return "", &abort{1, err.Error()}
		}
		return "put_result rc=0", nil
	case "get":
		if value, ok := s.store.get(request["key"]); ok {
			return "get_result rc=0 value=" + value, nil
		}
		return "get_result rc=-1 msg=not_found", nil
	case "barrier_in":
		select {
		case <-s.store.barrier():
		case <-s.ctx.Done(): // the rank is gone
		}
		return "barrier_out", nil
	case "finalize":
		s.agent.Left(rank)
		return "finalize_ack rc=0", nil
	case "abort":
		code, err := strconv.Atoi(request["exitcode"])
		if err != nil {
			code = 1
		}
		return "", &abort{code, fmt.Sprintf("aborted the MPI job with code %d", code)}
	case "publish_name":
		return s.publish(request["service"], request["port"]), nil
	case "lookup_name":
		return s.lookUp(request["service"]), nil
	case "unpublish_name":
		return s.unpublish(request["service"]), nil
	default:
		return "", &abort{1, fmt.Sprintf("sent the unknown PMI-1 command %.40q; start this program with its own MPI's launcher", command)}
	}
}
