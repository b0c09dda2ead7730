package agent

import (
	"context"
	"fmt"
	"path/filepath"
	"strconv"
	"sync"

	"github.com/gorun-hpc/gorun/launcher/internal/agent/tracer"
	"github.com/gorun-hpc/gorun/launcher/internal/wire"
)

// startTracing prepares for --trace-collectives, if the job has it.
func (s *step) startTracing() error {
	if !s.job.setup.TraceCollectives {
		return nil
	}
	scratch := s.job.agent.scratch
	dir, err := scratch.TempDir()
	if err == nil {
		s.tracer, err = tracer.New(filepath.Join(dir, "trace"+strconv.Itoa(s.id)), scratch.Socket(s.id)+"/trace")
	}
	if err != nil {
		return fmt.Errorf("preparing --trace-collectives: %w", err)
	}
	return nil
}

func (s *step) addTraces(ctx context.Context, rows []wire.RankReport, depth wire.TraceDepth) {
	sockets := s.tracer.ListSockets()
	var asking sync.WaitGroup
	for i, r := range s.ranks {
		asking.Go(func() {
			trace := s.tracer.Ask(ctx, r.number(), depth, sockets)
			trace.NoHook = !trace.Answered && rows[i].PID != 0 && !s.tracer.HasHook(r.number(), sockets)
			rows[i].Trace = trace
		})
	}
	asking.Wait()
}
