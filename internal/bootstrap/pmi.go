package bootstrap

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gorun-hpc/gorun/internal/hostnet"
)

// Keys in the launcher's store. All but the first end in a rank.
const (
	rosterKey  = "gorun-roster"
	arrivalKey = "gorun-arrival-"
	contactKey = "gorun-contact-"
)

// pmiSilenceTimeout is Job.SilenceTimeout under another launcher, where no flag of gorun's can set it.
const pmiSilenceTimeout = 30 * time.Second

// An arrival is what each rank tells rank 0.
type arrival struct {
	Host  string
	Lobby string
	RDMA  bool `json:",omitempty"` // its host has a live device
}

// A roster is what rank 0 tells every rank.
type roster struct {
	Job     Job
	Lobbies []string // of each host's first rank
}

// joinPMI joins a job started by Hydra or srun --mpi=pmi2. There is no agent, so the ranks do its work themselves.
func joinPMI(ctx context.Context) (*Member, error) {
	fd, errFD := strconv.Atoi(os.Getenv("PMI_FD"))
	rank, errRank := strconv.Atoi(os.Getenv("PMI_RANK"))
	size, errSize := strconv.Atoi(os.Getenv("PMI_SIZE"))
	if errors.Join(errFD, errRank, errSize) != nil || rank < 0 || rank >= size {
		return nil, fmt.Errorf("PMI_FD=%q, PMI_RANK=%q and PMI_SIZE=%q describe no job: pass the launcher's variables on to the program unchanged",
			os.Getenv("PMI_FD"), os.Getenv("PMI_RANK"), os.Getenv("PMI_SIZE"))
	}
	host, _ := os.Hostname() // uname cannot fail
	conn, err := inheritPMI(fd)
	if err != nil {
		return nil, fmt.Errorf("rank %d on %s cannot join its job through PMI_FD=%d: %w", rank, host, fd, err)
	}
	member := &Member{Rank: rank, Link: &pmiLink{conn: conn, rank: rank, host: host, published: make(chan struct{})}}
	if err := joinHost(ctx, conn, member, size, host); err != nil {
		conn.close(false)
		return nil, fmt.Errorf("rank %d on %s cannot join its job through PMI: %w", rank, host, err)
	}
	return member, nil
}

// joinHost fills in a member's Job and Memory. It makes no use of PMI_process_mapping, whose form differs between launchers.
func joinHost(ctx context.Context, conn *pmiConn, member *Member, size int, host string) error {
	lobby, err := openLobby()
	if err != nil {
		return err
	}
	defer lobby.Close()
	all, err := exchangeRoster(ctx, conn, member.Rank, size, arrival{Host: host, Lobby: lobby.Addr().String(), RDMA: len(hostnet.ActiveRDMAPorts()) > 0})
	if err != nil {
		return err
	}
	member.Job = all.Job
	self := member.HostOf[member.Rank]

	// Peers on this host may die before they connect to the lobby, and the launcher then closes our connection.
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	defer context.AfterFunc(conn.alive, func() { cancel(context.Cause(conn.alive)) })()
	if first := all.Lobbies[self]; first != lobby.Addr().String() {
		member.Memory, member.Oversubscribed, err = visitLobby(ctx, first)
	} else {
		local := slices.DeleteFunc(slices.Clone(member.HostOf), func(h int) bool { return h != self })
		member.Memory, member.Oversubscribed, err = serveLobby(ctx, lobby, len(local)-1)
	}
	if err != nil {
		return fmt.Errorf("sharing memory with the ranks that have this host name, which must have one user and one network namespace: %w", cmp.Or(context.Cause(ctx), err))
	}
	return nil
}

func exchangeRoster(ctx context.Context, conn *pmiConn, rank, size int, own arrival) (all roster, err error) {
	if err := conn.greet(ctx); err != nil {
		return all, err
	}
	if err := putJSON(ctx, conn, arrivalKey+strconv.Itoa(rank), own); err != nil {
		return all, err
	}
	if err := conn.barrier(ctx); err != nil {
		return all, err
	}
	if rank == 0 {
		if err := publishRoster(ctx, conn, size); err != nil {
			return all, err
		}
	}
	if err := conn.barrier(ctx); err != nil {
		return all, err
	}
	return getJSON[roster](ctx, conn, rosterKey)
}

func publishRoster(ctx context.Context, conn *pmiConn, size int) error {
	all := roster{Job: Job{Secret: make([]byte, 32), SilenceTimeout: pmiSilenceTimeout}}
	rand.Read(all.Job.Secret)
	all.Job.Fabric.Network = Network(os.Getenv(NetworkVariable))
	if err := CheckNetwork(all.Job.Fabric.Network); err != nil {
		return err
	}
	numbers := map[string]int{}
	for rank := range size {
		peer, err := getJSON[arrival](ctx, conn, arrivalKey+strconv.Itoa(rank))
		if err != nil {
			return err
		}
		if _, seen := numbers[peer.Host]; !seen {
			numbers[peer.Host] = len(numbers)
			all.Job.Hosts = append(all.Job.Hosts, peer.Host)
			all.Job.Fabric.AddHost(peer.Host, peer.RDMA)
			all.Lobbies = append(all.Lobbies, peer.Lobby)
		}
		all.Job.HostOf = append(all.Job.HostOf, numbers[peer.Host])
	}
	return putJSON(ctx, conn, rosterKey, all)
}

func putJSON[T arrival | roster](ctx context.Context, conn *pmiConn, key string, value T) error {
	text, err := json.Marshal(value)
	if err != nil {
		return err
	}
	return conn.put(ctx, key, string(text))
}

func getJSON[T arrival | roster](ctx context.Context, conn *pmiConn, key string) (value T, err error) {
	text, err := conn.get(ctx, key)
	if err != nil {
		return value, fmt.Errorf("%w; every rank must be a program that uses gorun's library", err)
	}
	return value, json.Unmarshal([]byte(text), &value)
}

// pmiLink is a Link to a launcher other than gorun.
type pmiLink struct {
	conn      *pmiConn
	rank      int
	host      string
	published chan struct{} // closed when every rank has published
}

// Publish returns at once. PMI shows a value to others only after a barrier, which Lookup waits for.
func (l *pmiLink) Publish(contact string) error {
	if err := l.conn.put(l.conn.alive, contactKey+strconv.Itoa(l.rank), contact); err != nil {
		return err
	}
	l.conn.pending.Go(func() {
		if err := l.conn.barrier(l.conn.alive); err != nil {
			l.conn.fail(err)
			return
		}
		close(l.published)
	})
	return nil
}

func (l *pmiLink) Lookup(ctx context.Context, rank int) (string, error) {
	select {
	case <-l.published:
		// This does not use ctx, because abandoning a request half-way would end the connection.
		return l.conn.get(l.conn.alive, contactKey+strconv.Itoa(rank))
	case <-l.conn.alive.Done():
		return "", context.Cause(l.conn.alive)
	case <-ctx.Done():
		return "", context.Cause(ctx)
	}
}

// Abort prints the reason itself, because PMI's abort cannot carry one.
func (l *pmiLink) Abort(reason error) {
	fmt.Fprintf(os.Stderr, "rank %d on %s ends the job: %v\n", l.rank, l.host, reason)
	// Hydra drops the output that it has not read when the abort comes, so wait until it has read this.
	for deadline := time.Now().Add(time.Second); time.Now().Before(deadline); time.Sleep(time.Millisecond) {
		if unread, _ := unix.IoctlGetUint32(unix.Stderr, unix.TIOCINQ); unread == 0 {
			break
		}
	}
	_ = l.conn.send("abort exitcode=1") // with the launcher gone, the job is ending already
	l.conn.fail(reason)
}

func (l *pmiLink) Alive() context.Context { return l.conn.alive }

func (l *pmiLink) Leave() error {
	l.conn.pending.Wait()
	reply, err := l.conn.call(l.conn.alive, "finalize")
	l.conn.close(reply["cmd"] == "finalize_ack")
	return err
}
