package sweep

import (
	"context"
	"sync"
	"time"

	"github.com/gorun-hpc/gorun/launcher/internal/jobclock"
	"github.com/gorun-hpc/gorun/launcher/internal/pool"
	"github.com/gorun-hpc/gorun/launcher/internal/wire"
)

const (
	// versionLength is how many digits of a file's hash the journal keeps.
	versionLength = 16
	// hashTimeout is how long a run may wait for the hash of a large file.
	hashTimeout = 30 * time.Second
)

// codeVersions tells the versions of the tasks' scripts and programs apart. It is safe for concurrent use.
type codeVersions struct {
	hashes sync.Map // a func() string by wire.Stamp, so that a large file is read once in each of its states
}

// of returns the version of each file that some agents are about to run. It leaves out those whose hash it cannot learn.
func (v *codeVersions) of(ctx context.Context, agents []*pool.Host) map[string]string {
	versions := map[string]string{}
	for _, agent := range agents {
		for _, file := range agent.Description().Code.Files {
			hash := file.Hash
			if len(hash) < versionLength && file.Stamp.Size > 0 {
				hash = v.readHash(ctx, agent, file)
			}
			if len(hash) >= versionLength {
				versions[file.Name] = hash[:versionLength]
			}
		}
	}
	return versions
}

func (v *codeVersions) readHash(ctx context.Context, agent *pool.Host, file wire.CodeFile) string {
	read, _ := v.hashes.LoadOrStore(file.Stamp, sync.OnceValue(func() string {
		limited, cancel := jobclock.WithTimeout(ctx, hashTimeout)
		defer cancel()
		answer, err := pool.Ask[wire.FileHash](limited, agent, wire.ReadHash{File: file})
		if err != nil && (ctx.Err() != nil || !agent.Usable()) { // the file is not to blame, so the next run asks again
			v.hashes.Delete(file.Stamp)
		}
		return answer.Hash
	}))
	return read.(func() string)()
}
