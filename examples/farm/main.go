// Farm hands tasks of uneven cost to whichever rank is free: it lists the primes in ranges of numbers.
// Tasks and results are Go values. On SIGTERM it hands out no more, and reports what it has found so far.
//
//	gorun -n 4 bin/examples/farm
package main

import (
	"context"
	"fmt"

	"github.com/gorun-hpc/gorun/collective"
	_ "github.com/gorun-hpc/gorun/collective/ucx" // importing this enables RDMA on hosts that have it
)

const (
	limit, primesBelowLimit = 1_000_000, 78_498
	step                    = 10_000
	manager, tag            = 0, 0
)

// A task is a range of numbers. Only exported fields are sent to other ranks.
type task struct{ From, To int }

type result struct {
	Task   task
	Primes []int
}

func main() {
	collective.Main(func(ctx context.Context, c *collective.Comm) error {
		if c.Rank() != manager {
			return work(c)
		}
		results, err := manage(ctx, c)
		if err != nil {
			return err
		}
		numbers, primes := 0, 0
		for _, r := range results {
			numbers, primes = numbers+r.Task.To-r.Task.From, primes+len(r.Primes)
		}
		switch {
		case numbers < limit:
			fmt.Printf("stopped with %d primes below %d\n", primes, numbers)
			return ctx.Err()
		case primes != primesBelowLimit:
			return fmt.Errorf("found %d primes below %d, want %d", primes, limit, primesBelowLimit)
		}
		fmt.Printf("%d primes from %d tasks on %d ranks: ok\n", primes, len(results), c.Size())
		return nil
	})
}

// manage answers each result with the next task, or with nil once there is none.
func manage(ctx context.Context, c *collective.Comm) (results []result, _ error) {
	from := 0
	next := func() *task {
		if from == limit || ctx.Err() != nil {
			return nil
		}
		from += step
		return &task{from - step, from}
	}
	for workers := c.Size() - 1; workers > 0; {
		done, status, err := collective.RecvValue[*result](c, collective.AnySource, tag)
		if err != nil {
			return nil, err
		}
		if done != nil {
			results = append(results, *done)
		}
		t := next()
		if t == nil {
			workers--
		}
		if err := collective.SendValue(c, t, status.Source, tag); err != nil {
			return nil, err
		}
	}
	for t := next(); t != nil; t = next() { // a job of one rank has no workers, so the manager does the tasks
		results = append(results, t.do())
	}
	return results, nil
}

// work runs tasks until there are none. Sending a result asks for the next task, so it starts by sending nil.
func work(c *collective.Comm) error {
	var done *result
	for {
		if err := collective.SendValue(c, done, manager, tag); err != nil {
			return err
		}
		t, _, err := collective.RecvValue[*task](c, manager, tag)
		if err != nil || t == nil {
			return err
		}
		done = new(t.do())
	}
}

func (t task) do() result {
	r := result{Task: t}
	for n := max(t.From, 2); n < t.To; n++ {
		divisor := 2
		for divisor*divisor <= n && n%divisor != 0 {
			divisor++
		}
		if divisor*divisor > n {
			r.Primes = append(r.Primes, n)
		}
	}
	return r
}
