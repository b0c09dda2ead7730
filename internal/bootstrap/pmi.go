package bootstrap

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/gorun-hpc/gorun/internal/pmi"
)

// maxPMIRanks is as many as gorun itself starts.
const maxPMIRanks = 1 << 20

// Keys in the launcher's store. All but the first end in a rank.
const (
	secretKey  = "gorun-secret"
	machineKey = "gorun-machine-" // the host's name, where the launcher does not say which ranks share one
	hostKey    = "gorun-host-"    // from each host's first rank: its socket, a space, and the host's name
	contactKey = "gorun-contact-"
)

// joinPMI joins a job started by Hydra or srun --mpi=pmi2. With no agent there, ranks do its part themselves.
func joinPMI(ctx context.Context) (*Member, error) {
	fd, errFD := strconv.Atoi(os.Getenv("PMI_FD"))
	rank, errRank := strconv.Atoi(os.Getenv("PMI_RANK"))
	size, errSize := strconv.Atoi(os.Getenv("PMI_SIZE"))
	if errors.Join(errFD, errRank, errSize) != nil || rank < 0 || rank >= size || size > maxPMIRanks {
		return nil, fmt.Errorf("PMI_FD=%q, PMI_RANK=%q and PMI_SIZE=%q describe no job: pass the launcher's variables on to the program unchanged",
			os.Getenv("PMI_FD"), os.Getenv("PMI_RANK"), os.Getenv("PMI_SIZE"))
	}
	host, _ := os.Hostname() // uname cannot fail
	conn, err := inheritPMI(fd)
	if err != nil {
		return nil, fmt.Errorf("rank %d on %s cannot join its job through PMI_FD=%d: %w", rank, host, fd, err)
	}
	member := &Member{Rank: rank, Link: &pmiLink{conn: conn, rank: rank, host: host, published: make(chan struct{})}}
	if err := meet(ctx, conn, member, size, host); err != nil {
		conn.close(false)
		return nil, fmt.Errorf("rank %d on %s cannot join its job through PMI: %w", rank, host, err)
	}
	return member, nil
}

// meet fills in a member's Job and Memory.
func meet(ctx context.Context, conn *pmiConn, member *Member, size int, host string) error {
	if err := conn.greet(ctx); err != nil {
		return err
	}
	leaders, err := findHosts(ctx, conn, member, size, host)
	if err != nil {
		return err
	}
	self := member.HostOf[member.Rank]
	var lobby *lobby
	if leaders[self] == member.Rank {
		if lobby, err = openLobby(); err != nil {
			return err
		}
		defer lobby.close()
		if err := conn.put(ctx, hostKey+strconv.Itoa(member.Rank), lobby.name+" "+host); err != nil {
			return err
		}
	}
	if member.Rank == 0 {
		if err := conn.put(ctx, secretKey, rand.Text()+rand.Text()); err != nil {
			return err
		}
	}
	if err := conn.barrier(ctx); err != nil {
		return err
	}

	secret, err := conn.get(ctx, secretKey)
	if err != nil {
		return fmt.Errorf("%w; every rank must be a program that uses gorun's library", err)
	}
	member.Secret = []byte(secret)
	sockets := make([]string, len(leaders))
	member.Hosts = make([]string, len(leaders))
	for i, leader := range leaders {
		entry, err := conn.get(ctx, hostKey+strconv.Itoa(leader))
		if err != nil {
			return err
		}
		sockets[i], member.Hosts[i], _ = strings.Cut(entry, " ")
	}

	// Peers on this host may die before they call, and the launcher then closes our connection.
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	defer context.AfterFunc(conn.alive, func() { cancel(context.Cause(conn.alive)) })()
	if lobby == nil {
		member.Memory, member.Crowded, err = visitLobby(ctx, sockets[self])
	} else {
		others := slices.DeleteFunc(slices.Clone(member.HostOf), func(h int) bool { return h != self })[1:]
		member.Memory, member.Crowded, err = lobby.share(ctx, len(others))
	}
	if err != nil {
		return fmt.Errorf("sharing memory with this host's ranks, which must have one user and one network namespace: %w", errors.Join(context.Cause(ctx), err))
	}
	return nil
}

// findHosts sets a member's HostOf, and returns the first rank of each host.
func findHosts(ctx context.Context, conn *pmiConn, member *Member, size int, host string) (leaders []int, err error) {
	// A launcher may have no mapping, or one cut short. It tells all ranks the same, so they agree on the way.
	mapping, _ := conn.getRaw(ctx, pmi.MappingKey)
	if nodes, err := pmi.ParseMapping(mapping, size); err == nil {
		member.HostOf, leaders = numberHosts(nodes)
		return leaders, nil
	}
	if err := conn.put(ctx, machineKey+strconv.Itoa(member.Rank), host); err != nil {
		return nil, err
	}
	if err := conn.barrier(ctx); err != nil {
		return nil, err
	}
	names := make([]string, size)
	for rank := range names {
		if names[rank], err = conn.get(ctx, machineKey+strconv.Itoa(rank)); err != nil {
			return nil, err
		}
	}
	member.HostOf, leaders = numberHosts(names)
	return leaders, nil
}

// numberHosts numbers hosts from 0, in the order of their first ranks.
func numberHosts[T comparable](byRank []T) (hostOf, leaders []int) {
	numbers := map[T]int{}
	for rank, host := range byRank {
		if _, seen := numbers[host]; !seen {
			numbers[host] = len(leaders)
			leaders = append(leaders, rank)
		}
		hostOf = append(hostOf, numbers[host])
	}
	return hostOf, leaders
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
		// Not under ctx: a request that is given up half way would cost the connection.
		return l.conn.get(l.conn.alive, contactKey+strconv.Itoa(rank))
	case <-l.conn.alive.Done():
		return "", context.Cause(l.conn.alive)
	case <-ctx.Done():
		return "", context.Cause(ctx)
	}
}

// Abort prints the reason, for which PMI has no place.
func (l *pmiLink) Abort(reason string) {
	fmt.Fprintf(os.Stderr, "rank %d on %s ends the job: %s\n", l.rank, l.host, reason)
	_ = l.conn.send("abort exitcode=1") // with the launcher gone, the job is ending already
	l.conn.fail(errors.New(reason))
}

func (l *pmiLink) Alive() context.Context { return l.conn.alive }

func (l *pmiLink) Leave() error {
	l.conn.pending.Wait()
	reply, err := l.conn.call(l.conn.alive, "finalize")
	l.conn.close(reply["cmd"] == "finalize_ack")
	return err
}
