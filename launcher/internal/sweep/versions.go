package sweep

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"maps"
	"regexp"
	"slices"
	"strings"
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

// notCompared matches the variables that differ between one terminal, login or allocation and the next, and those that
// look like secrets. Neither kind is likely to change a task's result.
const notCompared = `^(TERM|COLORTERM|COLUMNS$|LINES$|LS_COLORS$|WINDOW|GPG_TTY$|MOTD_|XDG_|WAYLAND_|DESKTOP_|SESSION_MANAGER$|` +
	`INVOCATION_ID$|JOURNAL_STREAM$|SYSTEMD_|GNOME_|KONSOLE_|KITTY_|ALACRITTY_|WEZTERM_|ITERM_|VTE_|VSCODE_|ZELLIJ|GORUN_|` +
	`SLURM_|SRUN_|PBS_|LSB_|LSF_|LS_JOBPID$|SGE_|JOB_ID$|PE_HOSTFILE$|FLUX_)|` +
	`(TOKEN|SECRET|PASSWORD|PASSWD|PASSPHRASE|CREDENTIALS?|APIKEY|(^|_)(KEY|PASS|PWD|AUTH))($|_)`

// hashVariables returns a hash for each NAME=VALUE entry that is compared when a sweep resumes. The hashes are so short
// that a great many values share each, since results are often passed around.
func hashVariables(entries []string) map[string]string {
	skipped, hashes := regexp.MustCompile(notCompared), map[string]string{}
	for _, entry := range entries {
		if name, _, _ := strings.Cut(entry, "="); !skipped.MatchString(name) {
			sum := sha256.Sum256([]byte(entry))
			hashes[strings.ToValidUTF8(name, "?")] = hex.EncodeToString(sum[:2])
		}
	}
	return hashes
}

// changedVariables names the variables that were added, removed or changed. then is nil if nothing is known.
func changedVariables(then, now map[string]string) []string {
	if then == nil {
		return nil
	}
	all := maps.Clone(then)
	maps.Copy(all, now)
	return slices.DeleteFunc(slices.Sorted(maps.Keys(all)), func(name string) bool { return then[name] == now[name] })
}
