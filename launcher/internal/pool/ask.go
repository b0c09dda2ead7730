package pool

import (
	"context"
	"encoding/json"
	"errors"
	"sync"

	"github.com/gorun-hpc/gorun/launcher/internal/jobclock"
	"github.com/gorun-hpc/gorun/launcher/internal/wire"
)

// Ask sends a question to a host that is ready, and waits for the answer, the host's failure or the end of ctx.
func Ask[Answer wire.ToLauncher](ctx context.Context, h *Host, question wire.ToAgent) (answer Answer, err error) {
	answers := make(chan wire.ToLauncher, 1)
	h.mu.Lock()
	h.asked++
	number := h.asked
	h.questions[number] = answers
	h.mu.Unlock()
	if conn := h.conn.Load(); conn != nil {
		conn.Post(wire.Envelope[wire.ToAgent]{Question: number, Message: question})
	}
	select {
	case message := <-answers:
		if answer, ok := message.(Answer); ok {
			return answer, nil
		}
		return answer, wire.ErrVersion
	case <-h.failed:
		return answer, errors.New(h.Problem().Text)
	case <-ctx.Done():
		return answer, context.Cause(ctx)
	}
}

// AskAll asks hosts at once, and returns the answer or the error of each. question is given the host's index.
func AskAll[Answer wire.ToLauncher](ctx context.Context, hosts []*Host, question func(i int) wire.ToAgent) ([]Answer, []error) {
	answers, errs := make([]Answer, len(hosts)), make([]error, len(hosts))
	var asking sync.WaitGroup
	for i, h := range hosts {
		message := question(i)
		asking.Go(func() { answers[i], errs[i] = Ask[Answer](ctx, h, message) })
	}
	asking.Wait()
	return answers, errs
}

func (h *Host) deliverAnswer(envelope wire.Envelope[wire.ToLauncher]) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if answers := h.questions[envelope.Question]; answers != nil {
		delete(h.questions, envelope.Question)
		answers <- envelope.Message
	}
}

// RefreshUsage brings the hosts' descriptions up to date with what others are doing there, and returns the error of each.
// An agent checks a claim against its latest answer, so every later plan must start from that.
func RefreshUsage(ctx context.Context, hosts []*Host) []error {
	answers, errs := AskAll[wire.Usage](ctx, hosts, func(int) wire.ToAgent { return wire.QueryUsage{} })
	for i, h := range hosts {
		if errs[i] == nil {
			found := *h.Description()
			found.Usage = answers[i]
			h.description.Store(&found)
		}
	}
	return errs
}

// Rediscover makes hosts read their hardware again, and rejects those that cannot.
func Rediscover(ctx context.Context, hosts []*Host) {
	var asking sync.WaitGroup
	for _, h := range hosts {
		asking.Go(func() { h.rediscover(ctx) })
	}
	asking.Wait()
}

func (h *Host) rediscover(ctx context.Context) {
	timeout := h.pool.options.ConnectTimeout
	limited, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	overdue := jobclock.AfterFunc(timeout, func() {
		cancel(errors.New("its agent does not answer; a GPU driver may be stuck there"))
	})
	defer overdue.Stop()
	h.overdue.Store(overdue)
	answer, err := Ask[wire.Rediscovered](limited, h, wire.Rediscover{})
	if err == nil && answer.Problem != "" {
		err = errors.New(answer.Problem)
	}
	found := *h.Description()
	found.Machine, found.Usage, found.Findings = nil, answer.Usage, answer.Findings
	if err == nil {
		err = json.Unmarshal(answer.Machine, &found.Machine)
	}
	if err == nil {
		h.description.Store(&found)
	} else if ctx.Err() == nil {
		h.Reject("cannot read the hardware again: " + err.Error())
	}
}
