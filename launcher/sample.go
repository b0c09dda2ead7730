package launcher

import (
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/gorun-hpc/gorun/launcher/internal/stackmerge"
	"github.com/gorun-hpc/gorun/launcher/internal/supervisor"
)

// samplePause is the mean time between a sample's inspections. It varies, so that they do not fall in step with the job.
const samplePause = 80 * time.Millisecond

// takeSample inspects the job repeatedly, and returns the last answer with the counts.
// It ends early if the attempt ends, or if left is closed because the client has gone.
func takeSample(length time.Duration, inspect func() (supervisor.Answer, bool), left <-chan struct{}) (last supervisor.Answer, sample *stackmerge.Sample, ok bool) {
	sample = new(stackmerge.Sample)
	for end := time.Now().Add(length); ; {
		answer, answered := inspect()
		if !answered || answer.Snapshot == nil || sample.Inspections > 0 && answer.Attempt != last.Attempt {
			if sample.Inspections == 0 {
				return answer, nil, answered
			}
			return last, sample, true
		}
		last = answer
		sample.Add(*answer.Snapshot.Stacks)
		if time.Now().After(end) {
			return last, sample, true
		}
		select {
		case <-time.After(rand.N(2 * samplePause)):
		case <-left:
			return last, nil, false
		}
	}
}

// sampleJSON is what a sample adds to a job's JSON.
type sampleJSON struct {
	Looks      int   `json:"looks"`
	Stragglers []int `json:"stragglers"`
}

func (j *jobJSON) addSample(sample *stackmerge.Sample) {
	j.Summary, j.Sample = sample.Sentence(), &sampleJSON{Looks: sample.Inspections, Stragglers: sample.Stragglers()}
	for i := range j.Ranks {
		if share, ok := sample.WaitingShare(i); ok {
			j.Ranks[i].Waiting = &share
		}
	}
}

func sampleText(sample *stackmerge.Sample) string {
	return fmt.Sprintf("%s\n%s", sample.Sentence(), sample.Table())
}
