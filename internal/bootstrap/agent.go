package bootstrap

import (
	"bufio"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"runtime/pprof"
	"strconv"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/gorun-hpc/gorun/internal/status"
)

var (
	errLeft    = errors.New("this rank has left the job")
	errRefused = errors.New("the agent refused")
	errNoFiles = errors.New("the agent's descriptors did not arrive; check ulimit -n")
)

// agentLink is a Link to gorun's agent.
type agentLink struct {
	conn       *net.UnixConn
	confirming sync.Mutex // held from a request until it is acknowledged
	alive      context.Context
	fail       context.CancelCauseFunc
	acks       chan struct{} // gets the agent's Acks; closed when listen returns

	mu       sync.Mutex      // guards writes to conn, and contacts
	contacts map[int]*lookup // the lookups that have not been answered, by rank
}

type lookup struct {
	done    chan struct{}
	contact string
}

func joinAgent(ctx context.Context, socket string) (*Member, error) {
	rank, err := strconv.Atoi(os.Getenv("GORUN_RANK"))
	if err != nil {
		return nil, fmt.Errorf("%s is set but GORUN_RANK is not a number: pass gorun's variables on to the program unchanged", AgentVariable)
	}
	member, err := dialAgent(ctx, socket, rank)
	if errors.Is(err, errRefused) {
		return nil, fmt.Errorf("rank %d on %s cannot join its job: %w", rank, os.Getenv("GORUN_HOST"), err)
	}
	if err != nil {
		return nil, fmt.Errorf("rank %d on %s cannot join its job through %s=%s: %w; the program must run on the host, as the user and in the network namespace that gorun started it in",
			rank, os.Getenv("GORUN_HOST"), AgentVariable, socket, err)
	}
	return member, nil
}

func dialAgent(ctx context.Context, socket string, rank int) (*Member, error) {
	conn, err := new(net.Dialer).DialContext(ctx, "unix", socket)
	if err != nil {
		return nil, err
	}
	link := &agentLink{conn: conn.(*net.UnixConn), acks: make(chan struct{}, 1), contacts: map[int]*lookup{}}
	replies := bufio.NewReader(conn)
	stop := context.AfterFunc(ctx, func() { _ = conn.Close() })
	member, err := link.greet(rank, replies)
	stop()
	if err != nil {
		_ = conn.Close()
		return nil, errors.Join(context.Cause(ctx), err)
	}
	link.alive, link.fail = context.WithCancelCause(context.Background())
	go link.listen(replies)
	return member, nil
}

func (l *agentLink) greet(rank int, replies *bufio.Reader) (*Member, error) {
	if _, err := PeerProcess(l.conn); err != nil {
		return nil, err
	}
	if _, err := fmt.Fprintf(l.conn, helloFormat, Version, rank); err != nil {
		return nil, err
	}
	files, err := ReceiveFiles(l.conn)
	if err != nil {
		return nil, err
	}
	answer, err := replies.Peek(1)
	if err == nil && answer[0] == '{' { // no Reply is long enough to start so
		return nil, readRefusal(replies)
	}
	reply, err := Read[Reply](replies)
	if err == nil && reply.Welcome != nil && len(files) >= 2 {
		member := &Member{Job: *reply.Welcome, Rank: rank, Memory: files[0], Status: files[1], Link: l}
		if len(files) > 2 {
			member.Profile = files[2]
		}
		return member, nil
	}
	for _, file := range files {
		_ = file.Close()
	}
	return nil, cmp.Or(err, errNoFiles)
}

func readRefusal(from io.Reader) error {
	var refusal Refusal
	if err := json.NewDecoder(from).Decode(&refusal); err != nil {
		return err
	}
	return fmt.Errorf("%w: %s", errRefused, refusal.Failure)
}

// ReceiveFiles reads one byte, and returns the descriptors that were sent with it.
func ReceiveFiles(conn *net.UnixConn) ([]*os.File, error) {
	control := make([]byte, unix.CmsgSpace(8*4))
	_, n, _, _, err := conn.ReadMsgUnix(make([]byte, 1), control)
	if err != nil {
		return nil, err
	}
	messages, err := unix.ParseSocketControlMessage(control[:n])
	if err != nil || len(messages) == 0 {
		return nil, err
	}
	fds, err := unix.ParseUnixRights(&messages[0])
	files := make([]*os.File, len(fds))
	for i, fd := range fds {
		files[i] = os.NewFile(uintptr(fd), "received descriptor")
	}
	return files, err
}

// PeerProcess returns the id of the process at the other end of conn, which must be this user's.
func PeerProcess(conn *net.UnixConn) (int, error) {
	peer, err := Peer(conn)
	if err != nil {
		return 0, err
	}
	if int(peer.Uid) != os.Geteuid() {
		return 0, fmt.Errorf("the socket's other end belongs to user %d", peer.Uid)
	}
	return int(peer.Pid), nil
}

// Peer returns the process and the user at the other end of conn.
func Peer(conn *net.UnixConn) (*unix.Ucred, error) {
	raw, err := conn.SyscallConn()
	if err != nil {
		return nil, err
	}
	var peer *unix.Ucred
	controlErr := raw.Control(func(fd uintptr) {
		peer, err = unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED)
	})
	return peer, errors.Join(controlErr, err)
}

func (l *agentLink) listen(replies io.Reader) {
	defer close(l.acks)
	for {
		reply, err := Read[Reply](replies)
		if err != nil {
			l.fail(goneError("gorun's agent", err))
			return
		}
		switch {
		case reply.Contact != nil:
			l.found(*reply.Contact)
		case reply.Failure != "":
			l.fail(status.WithKind(ErrJobEnded, reply.Failure))
		case reply.WantStacks:
			var stacks strings.Builder
			_ = pprof.Lookup("goroutine").WriteTo(&stacks, 1)
			_ = l.send(Request{Stacks: new(stacks.String())}) // a broken link shows in the next Read
		case reply.Ack:
			select {
			case l.acks <- struct{}{}:
			default:
			}
		}
	}
}

func (l *agentLink) found(c Contact) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if wanted := l.contacts[c.Rank]; wanted != nil {
		delete(l.contacts, c.Rank)
		wanted.contact = c.Contact
		close(wanted.done)
	}
}

func (l *agentLink) send(request Request) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	_, err := l.conn.Write(Encode(request))
	return err
}

// confirm sends a request and waits until the agent has acted on it, so that the agent knows of it before it
// sees this process exit.
func (l *agentLink) confirm(request Request) error {
	l.confirming.Lock()
	defer l.confirming.Unlock()
	if err := l.send(request); err != nil {
		return err
	}
	_, acknowledged := <-l.acks
	if !acknowledged {
		return context.Cause(l.alive)
	}
	return nil
}

func (l *agentLink) Publish(contact string) error {
	return l.send(Request{Publish: &contact})
}

func (l *agentLink) Lookup(ctx context.Context, rank int) (string, error) {
	l.mu.Lock()
	wanted, asked := l.contacts[rank]
	if !asked {
		wanted = &lookup{done: make(chan struct{})}
		l.contacts[rank] = wanted
	}
	l.mu.Unlock()
	if !asked {
		if err := l.send(Request{Lookup: &rank}); err != nil {
			return "", err
		}
	}
	select {
	case <-wanted.done:
		return wanted.contact, nil
	case <-l.alive.Done():
		return "", context.Cause(l.alive)
	case <-ctx.Done():
		return "", context.Cause(ctx)
	}
}

func (l *agentLink) Abort(reason error) {
	_ = l.confirm(Request{Abort: new(reason.Error())}) // with the agent gone, the job is ending already
}

func (l *agentLink) Alive() context.Context { return l.alive }

func (l *agentLink) Leave() error {
	err := l.confirm(Request{Leave: true})
	l.fail(errLeft)
	_ = l.conn.Close()
	for range l.acks { // until listen has returned
	}
	return err
}
