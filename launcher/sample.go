package launcher

import (
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/gorun-hpc/gorun/launcher/internal/stackmerge"
	"github.com/gorun-hpc/gorun/launcher/internal/supervisor"
)

// samplePause is the mean time between a sample's looks. It varies, so that they do not fall in step with the job.
const samplePause = 80 * time.Millisecond

// takeSample looks at the job again and again, and returns the last answer. It ends early with the attempt, or once left is closed.
func takeSample(length time.Duration, look func() (supervisor.Answer, bool), left <-chan struct{}) (last supervisor.Answer, sample *stackmerge.Sample, ok bool) {
	sample = new(stackmerge.Sample)
	for end := time.Now().Add(length); ; {
		answer, answered := look()
		if !answered || answer.Snapshot == nil || sample.Looks > 0 && answer.Attempt != last.Attempt {
			if sample.Looks == 0 {
				return answer, nil, answered
			}
			return last, sample, true
		}
		last = answer
		sample.Add(*answer.Snapshot.View)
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
	j.Summary, j.Sample = sample.Sentence(), &sampleJSON{Looks: sample.Looks, Stragglers: sample.Stragglers()}
	for i := range j.Ranks {
		if share, ok := sample.Waiting(i); ok {
			j.Ranks[i].Waiting = &share
		}
	}
}

func sampleText(sample *stackmerge.Sample) string {
	return fmt.Sprintf("%s\n%s", sample.Sentence(), sample.Table())
}
