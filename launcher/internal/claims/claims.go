// Package claims lets the jobs on one host keep off each other's GPUs and CPUs.
//
// A claim is a few sockets whose abstract names say who holds what. Such a name has no owner, mode or file: any
// user can make one, all can list it, and the kernel removes it with its process. It is seen throughout one network
// namespace, whatever is mounted there. Claims are advisory: only gorun respects them.
package claims

import (
	"errors"
	"fmt"
	"net"
	"os"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gorun-hpc/gorun/mapping/topology"
)

// ScopeVariable names a variable that separates groups of jobs. Two jobs see each other's claims only if it has the
// same value for both.
const ScopeVariable = "GORUN_CLAIM_SCOPE"

// lockTimeout bounds the wait for another job to release the host's lock, since that job may have been stopped.
const lockTimeout = 250 * time.Millisecond

// A Claim is what one process holds for its job.
type Claim struct {
	UID, PID int
	GPUs     []string // as GPUName gives them
	CPUs     topology.CPUSet

	job          string
	listenerName string // the socket on which it is notified of new claims, if it has borrowed CPUs
}

// A Holder makes one job's claim on this host.
type Holder struct {
	names        names
	onOtherClaim func()

	mu       sync.Mutex
	seen     []Claim        // the latest answer of Refresh
	sockets  map[string]int // by name
	listener *net.UnixConn  // nil unless the claim has borrowed CPUs
}

// NewHolder returns a holder that has no claim yet. Holders with the same job do not see each other.
// While the claim has borrowed CPUs, onOtherClaim is called whenever another job may have claimed them.
func NewHolder(scope, job string, onOtherClaim func()) *Holder {
	return &Holder{names: newNames(scope, job), onOtherClaim: onOtherClaim, sockets: map[string]int{}}
}

// Refresh returns the claims of other jobs, and remembers them for Take to check against.
func (h *Holder) Refresh() ([]Claim, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	defer h.lockHost()()
	var err error
	h.seen, err = h.names.others()
	return h.seen, err
}

// Others returns the claims of other jobs, without changing what Take checks against.
func (h *Holder) Others() ([]Claim, error) { return h.names.others() }

// A Request is all that a job wants to hold.
type Request struct {
	GPUs []string
	CPUs topology.CPUSet
	// Borrows says that the job also runs on CPUs that it does not claim.
	Borrows bool
	// Force takes the claim whatever others hold.
	Force bool
}

// Take replaces the job's claim. If another job has claimed part of it since the last Refresh, Take reports false
// and holds nothing. Of several jobs that want one thing and have not seen each other, at most one gets it.
func (h *Holder) Take(want Request) (taken bool, err error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	defer h.lockHost()()
	defer func() {
		if !taken {
			h.keepOnly(nil)
		}
	}()
	names := h.names.of(want)
	h.keepOnly(names)
	if len(names) == 0 {
		return true, nil
	}
	if err := h.announce(names, want.Borrows); err != nil {
		return false, fmt.Errorf("making a socket: %w", err)
	}
	// Each job lists the others after it has announced its own claim. So even two that did not get the lock cannot both miss the other.
	others, err := h.names.others()
	if err != nil || h.lostRace(want, others) {
		return false, err
	}
	if !want.CPUs.IsEmpty() {
		notifyBorrowers(others)
	}
	if want.Borrows && len(others) > 0 { // they may have come since the last Refresh
		h.onOtherClaim()
	}
	return true, nil
}

// Release ends the job's claim, as the end of the process does.
func (h *Holder) Release() {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.keepOnly(nil)
}

// lostRace reports whether some of what is wanted has more holders than it had at the last Refresh.
func (h *Holder) lostRace(want Request, others []Claim) bool {
	holders := func(claims []Claim, gpu string) (n int) {
		for _, c := range claims {
			if slices.Contains(c.GPUs, gpu) {
				n++
			}
		}
		return n
	}
	return !want.Force && (CPUsOf(others).Minus(CPUsOf(h.seen)).Overlaps(want.CPUs) ||
		slices.ContainsFunc(want.GPUs, func(gpu string) bool { return holders(others, gpu) > holders(h.seen, gpu) }))
}

// CPUsOf returns all the CPUs of some claims.
func CPUsOf(claims []Claim) (cpus topology.CPUSet) {
	for _, c := range claims {
		cpus = cpus.Union(c.CPUs)
	}
	return cpus
}

// announce creates the sockets that have these names, and the listener if listen is set.
func (h *Holder) announce(names []string, listen bool) error {
	for _, name := range names {
		if _, held := h.sockets[name]; !held {
			socket, err := bind(name)
			if err != nil {
				return err
			}
			h.sockets[name] = socket
		}
	}
	if !listen || h.listener != nil {
		return nil
	}
	listener, err := net.ListenUnixgram("unixgram", &net.UnixAddr{Name: h.names.listener(), Net: "unixgram"})
	if err != nil {
		return err
	}
	h.listener = listener
	go func() {
		for {
			if _, err := listener.Read(make([]byte, 1)); err != nil {
				return
			}
			h.onOtherClaim()
		}
	}()
	return nil
}

// keepOnly closes the claim's sockets, except those that have these names.
func (h *Holder) keepOnly(names []string) {
	for name, socket := range h.sockets {
		if !slices.Contains(names, name) {
			_ = unix.Close(socket)
			delete(h.sockets, name)
		}
	}
	if len(names) == 0 && h.listener != nil {
		_ = h.listener.Close()
		h.listener = nil
	}
}

// lockHost keeps other jobs from listing or making claims until unlock is called, so that none sees half a claim. After
// lockTimeout it goes ahead without the lock.
func (h *Holder) lockHost() (unlock func()) {
	for giveUp := time.Now().Add(lockTimeout); time.Now().Before(giveUp); time.Sleep(time.Millisecond) {
		socket, err := bind(h.names.lock())
		if err == nil {
			return func() { _ = unix.Close(socket) }
		}
		if !errors.Is(err, unix.EADDRINUSE) {
			break
		}
	}
	return func() {}
}

// bind returns a socket that has a name and takes no traffic.
func bind(name string) (int, error) {
	socket, err := unix.Socket(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return -1, os.NewSyscallError("socket", err)
	}
	if err := unix.Bind(socket, &unix.SockaddrUnix{Name: name}); err != nil {
		_ = unix.Close(socket)
		return -1, os.NewSyscallError("bind", err)
	}
	return socket, nil
}

// notifyBorrowers tells the jobs that have borrowed CPUs to list the claims again. It waits for none, since one may
// have been stopped.
func notifyBorrowers(others []Claim) {
	socket, err := unix.Socket(unix.AF_UNIX, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
	if err != nil {
		return
	}
	for _, c := range others {
		if c.listenerName != "" {
			_ = unix.Sendto(socket, []byte{0}, 0, &unix.SockaddrUnix{Name: c.listenerName})
		}
	}
	_ = unix.Close(socket)
}
