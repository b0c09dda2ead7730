// Package hangtest_test runs programs that hang, and programs that only seem to, under the real gorun.
package hangtest_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"os/exec"
	"strconv"
	"testing"
	"time"

	"github.com/gorun-hpc/gorun/collective"
	"github.com/gorun-hpc/gorun/internal/rig/testenv"
	"github.com/gorun-hpc/gorun/internal/status"
)

const (
	// asRank, followed by the name of a program, makes the test binary a rank.
	asRank = "as-rank"
	// twoVerdicts is twice as long as gorun takes to find a deadlock. A program that only seems to hang does so for this long.
	twoVerdicts = 10 * status.PollInterval
	// large is a count of float32s that no buffer between two ranks holds.
	large = 8 << 20
	// reportedMark appears in the ranks' directory once gorun has said what the test expects.
	reportedMark = "reported"
)

// isReported reports whether gorun has said what the test expects. A program that is to be warned of goes on until then,
// because a busy machine may delay the warning by any time.
func isReported() bool {
	_, err := os.Stat(reportedMark)
	return err == nil
}

func TestMain(m *testing.M) {
	if len(os.Args) != 3 || os.Args[1] != asRank {
		testenv.Main(m)
	}
	if os.Args[2] == "never joins" && os.Getenv("GORUN_RANK") == "2" {
		return
	}
	c, err := collective.Init(context.Background())
	if err == nil {
		err = programs[os.Args[2]](c, c.Rank())
	}
	if err == nil {
		err = c.Close()
	}
	if err != nil {
		log.Fatal(err)
	}
}

func floats(n int) []float32 { return make([]float32, n) }

func sum(c *collective.Comm, n int) error {
	return collective.Allreduce(c, floats(n), floats(n), collective.Sum)
}

func send(c *collective.Comm, to int) error { return collective.Send(c, floats(1), to, 7) }

func recv(c *collective.Comm, from int) error {
	_, err := collective.Recv(c, floats(1), from, 7)
	return err
}

// listen has a goroutine wait on a new communicator for a message that never comes.
func listen(c *collective.Comm, from int) error {
	own, err := c.Dup()
	go func() {
		if err := recv(own, from); !errors.Is(err, collective.ErrClosed) {
			log.Fatal(err)
		}
	}()
	return err
}

// recvBy gives up on a message after a while.
func recvBy(c *collective.Comm, from int, limit time.Duration) error {
	ctx, cancel := context.WithTimeout(context.Background(), limit)
	defer cancel()
	request, _ := collective.Irecv(c, floats(1), from, 7)
	if _, err := request.WaitContext(ctx); !errors.Is(err, context.DeadlineExceeded) || !request.Cancel() {
		return fmt.Errorf("the wait ended with %v", err) //nolint:errorlint // it may be nil
	}
	return nil
}

// A program runs on three ranks.
type program func(c *collective.Comm, rank int) error

// lastDiffers has rank 2 make another call than the rest.
func lastDiffers(usual, odd func(c *collective.Comm) error) program {
	return func(c *collective.Comm, rank int) error {
		if rank == 2 {
			return odd(c)
		}
		return usual(c)
	}
}

func sumOf(n int) func(*collective.Comm) error {
	return func(c *collective.Comm) error { return sum(c, n) }
}

func bcastFrom(root int) func(*collective.Comm) error {
	return func(c *collective.Comm) error { return collective.Bcast(c, floats(4), root) }
}

func nothing(*collective.Comm) error { return nil }

var programs = map[string]program{
	"call":        lastDiffers((*collective.Comm).Barrier, bcastFrom(2)),
	"count":       lastDiffers(sumOf(256), sumOf(1<<20)),
	"count of 0":  lastDiffers(sumOf(256), sumOf(0)),
	"root":        lastDiffers(bcastFrom(0), bcastFrom(2)),
	"silent root": lastDiffers(bcastFrom(2), bcastFrom(0)),
	"type": lastDiffers(sumOf(256), func(c *collective.Comm) error {
		return collective.Allreduce(c, make([]int32, 256), make([]int32, 256), collective.Sum)
	}),
	"operator": lastDiffers(sumOf(256), func(c *collective.Comm) error {
		return collective.Allreduce(c, floats(256), floats(256), collective.Max)
	}),

	"all receive": func(c *collective.Comm, rank int) error { return recv(c, (rank+1)%3) },
	"all send":    func(c *collective.Comm, rank int) error { return collective.Send(c, floats(large), (rank+1)%3, 7) },
	"wildcards":   func(c *collective.Comm, _ int) error { return recv(c, collective.AnySource) },
	"two receive": func(c *collective.Comm, rank int) error {
		if rank == 1 {
			return nil
		}
		return recv(c, 2-rank)
	},
	"wrong tag": func(c *collective.Comm, rank int) error {
		return errors.Join(collective.Send(c, floats(1), (rank+2)%3, 8), recv(c, (rank+1)%3))
	},
	"receive against a barrier": lastDiffers((*collective.Comm).Barrier, func(c *collective.Comm) error { return recv(c, 0) }),
	"all wait": func(c *collective.Comm, rank int) error {
		request, err := collective.Irecv(c, floats(1), (rank+1)%3, 7)
		if err == nil {
			_, err = request.Wait()
		}
		return err
	},
	"in a part": func(c *collective.Comm, rank int) error {
		part, err := c.Split(rank%2, rank)
		if err != nil || rank == 1 {
			return err
		}
		return recv(part, 1-part.Rank())
	},
	"skips its row": func(c *collective.Comm, rank int) error {
		row, err := c.Split(rank/2, 0)
		if rank != 1 {
			err = errors.Join(err, sum(row, 256))
		}
		return errors.Join(err, c.Barrier())
	},
	"many communicators": func(c *collective.Comm, rank int) (err error) {
		for i := 0; i < 60 && err == nil; i++ {
			c, err = c.Dup()
		}
		return errors.Join(err, recv(c, (rank+1)%3))
	},
	"beside blocked goroutines": func(c *collective.Comm, rank int) error {
		time.AfterFunc(time.Hour, func() {}).Stop()
		result := make(chan error)
		go func() { result <- recv(c, (rank+1)%3) }()
		return <-result
	},

	"leaves a collective": lastDiffers(sumOf(256), nothing),
	"leaves a receiver":   lastDiffers(func(c *collective.Comm) error { return recv(c, 2) }, nothing),
	"never joins":         lastDiffers(sumOf(256), nothing),

	"slow": func(c *collective.Comm, rank int) error {
		err := c.Barrier()
		if rank == 2 {
			time.Sleep(twoVerdicts)
			for !isReported() {
				time.Sleep(status.CheckInterval)
			}
		}
		return errors.Join(err, sum(c, 256))
	},
	"stopped": func(c *collective.Comm, rank int) error {
		// Rank 2 is stopped inside Recv, so that it cannot see the message that then arrives.
		pid := []int{os.Getpid()}
		if err := collective.Bcast(c, pid, 2); err != nil || rank == 1 {
			return err
		}
		if rank == 2 {
			return errors.Join(recv(c, 0), send(c, 0))
		}
		time.Sleep(3 * status.CheckInterval)
		signal := func(name string) error { return exec.Command("sh", "-c", "kill -"+name+" "+strconv.Itoa(pid[0])).Run() }
		stopErr, continued := signal("STOP"), make(chan error)
		time.AfterFunc(twoVerdicts, func() { continued <- signal("CONT") })
		return errors.Join(stopErr, send(c, 2), recv(c, 2), <-continued)
	},
	"computes beside a request": func(c *collective.Comm, rank int) error {
		if rank != 2 {
			return recv(c, 2)
		}
		request, err := collective.Irecv(c, floats(1), 2, 7)
		if err != nil {
			return err
		}
		time.Sleep(twoVerdicts)
		err = errors.Join(send(c, 0), send(c, 1), send(c, 2))
		_, waitErr := request.Wait()
		return errors.Join(err, waitErr)
	},
	"computes beside a collective": func(c *collective.Comm, rank int) error {
		request, err := collective.Iallreduce(c, floats(256), floats(256), collective.Sum)
		if rank == 2 {
			time.Sleep(twoVerdicts)
			err = errors.Join(err, send(c, 0), send(c, 1))
		} else {
			err = errors.Join(err, recv(c, 2))
		}
		_, waitErr := request.Wait()
		return errors.Join(err, waitErr)
	},
	"starts a collective late": func(c *collective.Comm, rank int) error {
		// Ranks 0 and 2 wait for each other, but only until rank 1 comes.
		if rank == 1 {
			time.Sleep(twoVerdicts)
		}
		request, err := collective.Iallreduce(c, floats(256), floats(256), collective.Sum)
		if rank == 0 {
			err = errors.Join(err, recv(c, 2))
		}
		_, waitErr := request.Wait()
		if rank == 2 {
			err = errors.Join(err, send(c, 0))
		}
		return errors.Join(err, waitErr)
	},
	"second goroutine": func(c *collective.Comm, rank int) error {
		other, err := c.Dup()
		if err != nil {
			return err
		}
		if rank != 2 {
			return errors.Join(other.Barrier(), c.Barrier())
		}
		done := make(chan error)
		time.AfterFunc(twoVerdicts, func() { done <- other.Barrier() })
		return errors.Join(c.Barrier(), <-done)
	},
	"root leaves first": func(c *collective.Comm, rank int) error {
		if rank == 1 {
			time.Sleep(twoVerdicts)
		}
		return bcastFrom(2)(c)
	},
	"listens while it works": func(c *collective.Comm, rank int) error {
		err := listen(c, collective.AnySource)
		for more, start := []bool{true}, time.Now(); more[0] && err == nil; {
			more[0] = time.Since(start) < twoVerdicts
			time.Sleep(time.Millisecond)
			err = errors.Join(c.Barrier(), collective.Bcast(c, more, 0))
		}
		return err
	},
	"listens while it writes": func(c *collective.Comm, rank int) error {
		if rank != 0 {
			_, first := c.Dup()
			_, second := c.Dup()
			return errors.Join(first, second)
		}
		err := errors.Join(listen(c, collective.AnySource), listen(c, 2))
		time.Sleep(twoVerdicts)
		fmt.Println("written")
		return err
	},
	"a timer sends": func(c *collective.Comm, rank int) (err error) {
		// gorun warns of a wait only once, perhaps before all ranks have found that they make no progress. The ranks then wait again.
		for reported := []bool{false}; !reported[0] && err == nil; {
			if rank == 2 {
				time.AfterFunc(twoVerdicts, func() { _ = send(c, 1) })
			}
			err = recv(c, (rank+1)%3)
			if rank != 2 {
				err = errors.Join(err, send(c, (rank+2)%3))
			}
			reported[0] = isReported()
			err = errors.Join(err, collective.Bcast(c, reported, 2))
		}
		return err
	},
	"a deadline ends the wait": func(c *collective.Comm, rank int) error {
		if rank == 0 {
			return errors.Join(recvBy(c, 1, twoVerdicts), c.Barrier())
		}
		return c.Barrier()
	},
	"tests for a rank that has left": func(c *collective.Comm, rank int) error {
		if err := c.Barrier(); err != nil || rank != 0 { // rank 2 may be slow to start
			return err
		}
		request, err := collective.Irecv(c, floats(1), 2, 7)
		for start := time.Now(); err == nil && (time.Since(start) < twoVerdicts || !isReported()); time.Sleep(time.Millisecond) {
			_, _, err = request.Test()
		}
		return err
	},
}
