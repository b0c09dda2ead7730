// Package gpuview is `gorun gpus`: it asks every host what its GPUs are doing, and shows the answers once or keeps them live.
// A goroutine follows each host, so that none holds up another. Start reading at [Show]. report.go has the data, and table.go the text.
package gpuview

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"sync"
	"time"

	"github.com/gorun-hpc/gorun/hostfile"
	"github.com/gorun-hpc/gorun/launcher/internal/event"
	"github.com/gorun-hpc/gorun/launcher/internal/output"
	"github.com/gorun-hpc/gorun/launcher/internal/pool"
	"github.com/gorun-hpc/gorun/launcher/internal/prepare/hostset"
	"github.com/gorun-hpc/gorun/launcher/internal/wire"
)

// DefaultWait is how long a host may take to answer before it is shown as unreachable.
const DefaultWait = 2 * time.Second

const (
	// refreshInterval spaces a watch's questions and its screens.
	refreshInterval = time.Second
	// rediscoverInterval spaces its readings of the hardware, which show a card that has failed or been divided.
	rediscoverInterval = 30 * time.Second
	// The pause before another login to an unreachable host doubles between these.
	firstRetry, longestRetry = time.Second, 30 * time.Second
)

// Options say how the GPUs are shown.
type Options struct {
	JSON  bool
	Watch bool          // go on until the context ends
	Wait  time.Duration // as DefaultWait; it must be positive
}

// A view holds the latest state of each host.
type view struct {
	Options
	set      *hostset.Set
	agents   []*pool.Host
	answered chan struct{} // gets a value for each host, when that has first answered or failed

	mu    sync.Mutex
	hosts []host
}

// Show writes the state of the contacts' GPUs to w. An unreachable host is part of that, and is an error only if all are.
// set must have no hosts yet.
func Show(ctx context.Context, w io.Writer, set *hostset.Set, contacts []hostfile.Host, options Options) error {
	set.Setup.SurveyHealth = true
	set.Setup.ViewOnly, set.Setup.NoGPU, set.Setup.Programs, set.Setup.Env = true, false, nil, nil
	agents, err := set.Add(ctx, contacts)
	if err != nil {
		return err
	}
	v := &view{Options: options, set: set, agents: agents, answered: make(chan struct{}, len(agents))}
	for _, agent := range agents {
		v.hosts = append(v.hosts, v.silent(agent))
	}
	ctx, cancel := context.WithCancel(ctx)
	var following sync.WaitGroup
	defer following.Wait()
	defer cancel()
	for i, agent := range agents {
		following.Go(func() { v.follow(ctx, i, agent) })
	}
	if err := v.awaitAnswers(ctx); err != nil {
		return err
	}
	if v.Watch {
		return v.watch(ctx, w)
	}
	return v.showOnce(w)
}

// awaitAnswers returns once all hosts have answered, or none has for a while. Counting from the latest answer keeps
// a launcher that is slow to log in to many hosts from taking the last ones for dead.
func (v *view) awaitAnswers(ctx context.Context) error {
	for range cap(v.answered) {
		select {
		case <-v.answered:
		case <-time.After(v.Wait):
			return nil
		case <-ctx.Done():
			return event.Interruption(ctx)
		}
	}
	return nil
}

func (v *view) showOnce(w io.Writer) (err error) {
	r := v.report()
	if v.JSON {
		err = event.WriteJSON(w, r)
	} else {
		_, err = io.WriteString(w, r.table(time.Now()))
	}
	if err == nil && !slices.ContainsFunc(r.Hosts, func(h host) bool { return h.Reachable }) {
		return event.Failf(wire.StatusHost, "no host could be reached; `gorun check` waits for each, and says why")
	}
	return err
}

// watch redraws a terminal's screen. To anything else it writes a line of JSON each time, or the table when that has changed.
func (v *view) watch(ctx context.Context, w io.Writer) error {
	last := ""
	for {
		var err error
		r := v.report()
		columns, rows, isTerminal := output.TerminalSize(w)
		if v.JSON {
			err = json.NewEncoder(w).Encode(r)
		} else if isTerminal && columns > 0 && rows > 0 {
			_, err = io.WriteString(w, redraw(r.screen(time.Now(), columns, rows)))
		} else if table := r.table(time.Now()); table != last {
			last = table
			_, err = io.WriteString(w, table+"\n")
		}
		if err != nil {
			return err
		}
		if !pause(ctx, refreshInterval) {
			return event.Interruption(ctx)
		}
	}
}

// follow keeps one host's state up to date. A watch logs in again when the host is lost.
func (v *view) follow(ctx context.Context, index int, agent *pool.Host) {
	announce := sync.OnceFunc(func() { v.answered <- struct{}{} })
	publish := func(h host) {
		v.mu.Lock()
		v.hosts[index] = h
		v.mu.Unlock()
		announce()
	}
	v.serve(ctx, agent, publish)
	for retry := firstRetry; v.Watch && pause(ctx, retry); {
		// A set of its own knows nothing of the earlier failure, and takes its dead connections with it when it is closed.
		own := v.set.Fresh()
		retry = min(2*retry, longestRetry)
		agents, err := own.Add(ctx, []hostfile.Host{agent.Host})
		if err != nil {
			publish(unreachable(agent.String(), err.Error()))
		} else if v.serve(ctx, agents[0], publish) {
			retry = firstRetry
		}
		own.Close()
	}
}

// serve publishes what an agent says until it is lost, and reports whether it ever was usable.
func (v *view) serve(ctx context.Context, agent *pool.Host, publish func(host)) (wasUsable bool) {
	select {
	case <-agent.Settled():
	case <-ctx.Done():
		return false
	}
	defer agent.Release()
	discovered := time.Now()
	for agent.Usable() {
		wasUsable = true
		found := agent.Description()
		publish(describe(agent.String(), found.Machine, found.Findings, found.Usage, time.Now()))
		if !v.Watch || !pause(ctx, refreshInterval) {
			return true
		}
		late := time.AfterFunc(v.Wait, func() { publish(v.silent(agent)) })
		if time.Since(discovered) < rediscoverInterval {
			pool.RefreshUsage(ctx, []*pool.Host{agent}) // an error gives the host a problem, or is the end of ctx
		} else {
			pool.Rediscover(ctx, []*pool.Host{agent})
			discovered = time.Now()
		}
		late.Stop()
	}
	publish(unreachable(agent.String(), agent.Problem().Text))
	return wasUsable
}

// silent describes a host whose answer is late.
func (v *view) silent(agent *pool.Host) host {
	problem := fmt.Sprintf("no answer within %v", v.Wait)
	if !v.Watch {
		problem += "; --connect-timeout waits longer"
	}
	return unreachable(agent.String(), problem)
}

func (v *view) report() report {
	v.mu.Lock()
	defer v.mu.Unlock()
	hosts := slices.Clone(v.hosts)
	for i, agent := range v.agents {
		if agent.AwaitsGPUs() {
			problem := "it is up, but its GPU driver has not answered; `gorun check` waits for that, and names a card that is stuck"
			hosts[i] = host{Name: agent.String(), Reachable: true, Problem: problem, GPUs: []gpu{}}
		}
	}
	return newReport(hosts)
}

// pause waits for a while, and reports whether ctx has lasted.
func pause(ctx context.Context, length time.Duration) bool {
	select {
	case <-time.After(length):
		return true
	case <-ctx.Done():
		return false
	}
}
