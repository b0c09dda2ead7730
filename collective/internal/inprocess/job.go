// Package inprocess acts as the launcher of a job whose ranks are goroutines of this process.
package inprocess

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gorun-hpc/gorun/collective/internal/core"
	"github.com/gorun-hpc/gorun/internal/bootstrap"
	"github.com/gorun-hpc/gorun/internal/status"
	"github.com/gorun-hpc/gorun/transport/shm"
)

// A Job describes the ranks to run.
type Job struct {
	// HostOf holds each rank's pretend host, from 0. Ranks on different hosts use Config's network, over loopback.
	HostOf []int
	Config core.Config
	// Adjust, if not nil, may change what each rank is told when it joins.
	Adjust func(*bootstrap.Member, *core.Config)
	// Warn, if not nil, is told of calls that have lasted for StallWarning.
	Warn         func(string)
	StallWarning time.Duration
}

type launcher struct {
	alive context.Context
	abort context.CancelCauseFunc
	ranks []*link

	failing sync.Once
	failure error
}

// fail keeps the first failure as the job's result. The ranks hear of it as they would from gorun.
func (l *launcher) fail(err error) {
	l.failing.Do(func() {
		l.failure = err
		l.abort(status.WithKind(errors.Join(bootstrap.ErrJobEnded, err), err.Error()))
	})
}

// A link is a bootstrap.Link to the launcher.
type link struct {
	*launcher
	published chan struct{}
	contact   string
	left      atomic.Bool
	status    *os.File
	page      int64
}

func (l *link) Publish(contact string) error {
	l.contact = contact
	close(l.published)
	return nil
}

func (l *link) Lookup(ctx context.Context, rank int) (string, error) {
	select {
	case <-l.ranks[rank].published:
		return l.ranks[rank].contact, nil
	case <-ctx.Done():
		return "", context.Cause(ctx)
	}
}

func (l *link) Abort(reason error)     { l.fail(reason) }
func (l *link) Alive() context.Context { return l.alive }

func (l *link) Leave() error {
	l.left.Store(true)
	return nil
}

// Run calls rank once for each rank, on its own goroutine, and closes the communicator afterwards.
// As under gorun, the first failure or a certain hang ends the other ranks' calls, and is the result.
func (j Job) Run(ctx context.Context, rank func(*core.Comm) error) error {
	l := new(launcher)
	l.alive, l.abort = context.WithCancelCause(context.Background())
	defer l.abort(nil)
	var files []*os.File
	defer func() {
		for _, file := range files {
			_ = file.Close()
		}
	}()
	members, err := j.members(l, &files)
	if err != nil {
		return err
	}
	w, err := j.newWatch(ctx, l)
	if err != nil {
		return err
	}
	var ranks, watcher sync.WaitGroup
	ranks.Add(len(members))
	watcher.Go(func() {
		for _, member := range members {
			go func() {
				defer ranks.Done()
				j.runRank(ctx, l, member, rank)
			}()
		}
		w.run()
	})
	ranks.Wait()
	_ = w.rounds.Close()
	watcher.Wait()
	return l.failure
}

func hostName(host int) string { return fmt.Sprint("host", host) }

func (j Job) members(l *launcher, files *[]*os.File) ([]*bootstrap.Member, error) {
	job := bootstrap.Job{HostOf: j.HostOf, Secret: []byte(rand.Text()), Interfaces: []string{"127.0.0.1/32"}}
	for host := range slices.Max(j.HostOf) + 1 {
		job.Hosts = append(job.Hosts, hostName(host))
		for range 2 { // its memory and its status pages
			file, err := shm.NewFile()
			if err != nil {
				return nil, err
			}
			*files = append(*files, file)
		}
		if err := (*files)[2*host+1].Truncate(int64(len(j.HostOf)) * status.PageSize); err != nil {
			return nil, err
		}
	}
	members, locals := make([]*bootstrap.Member, len(j.HostOf)), make([]int64, len(job.Hosts))
	for rank, host := range j.HostOf {
		own := &link{launcher: l, published: make(chan struct{}), status: (*files)[2*host+1], page: locals[host]}
		locals[host]++
		l.ranks = append(l.ranks, own)
		members[rank] = &bootstrap.Member{Job: job, Rank: rank, Memory: (*files)[2*host], Status: own.status, Link: own}
	}
	return members, nil
}

func (j Job) runRank(ctx context.Context, l *launcher, member *bootstrap.Member, rank func(*core.Comm) error) {
	fail := func(err error) {
		if err != nil {
			l.fail(fmt.Errorf("rank %d: %w", member.Rank, err))
		}
	}
	config := j.Config
	config.InProcess = true
	if j.Adjust != nil {
		j.Adjust(member, &config)
	}
	var memoryErr, statusErr error
	member.Memory, memoryErr = duplicate(member.Memory)
	member.Status, statusErr = duplicate(member.Status)
	if err := errors.Join(memoryErr, statusErr); err != nil {
		fail(err)
		return
	}
	c, err := core.New(ctx, member, config)
	if err != nil {
		fail(err)
		return
	}
	err = errors.New("its goroutine exited before the function returned, as it does after t.Fatal")
	defer func() {
		fail(err)
		fail(c.Close())
	}()
	err = rank(c)
}

func duplicate(file *os.File) (*os.File, error) {
	if file == nil {
		return nil, nil
	}
	fd, err := unix.FcntlInt(file.Fd(), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(fd), file.Name()), nil
}
