package supervisor

import (
	"slices"
	"time"

	"github.com/gorun-hpc/gorun/launcher/internal/wire"
)

// prompts records which of a step's ranks wait for the user. While one does, no rank counts as silent or stalled.
type prompts struct {
	waiting map[int]bool
	leftAt  time.Time // when a rank last left a prompt
}

func (s *step) notePrompt(prompt wire.Prompt) {
	s.attempt.silence.Observe(true)
	if !prompt.Waits {
		delete(s.prompts.waiting, prompt.Rank)
		s.prompts.leftAt = s.job.now
		return
	}
	if s.prompts.waiting == nil {
		s.prompts.waiting = map[int]bool{}
	}
	s.prompts.waiting[prompt.Rank] = true
}

// promptedWithin reports whether a rank is at a prompt, or has been during the last period of this length.
func (a *attempt) promptedWithin(period time.Duration) bool {
	return slices.ContainsFunc(a.steps, func(s *step) bool {
		return len(s.prompts.waiting) > 0 || a.job.now.Before(s.prompts.leftAt.Add(period))
	})
}
