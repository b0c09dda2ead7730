package sweep

import (
	"crypto/sha256"
	"encoding/hex"
	"maps"
	"regexp"
	"slices"
	"strings"
)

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

// isSearchPath reports whether a variable is one that scripts often extend, and that often differs between two terminals.
func isSearchPath(name string) bool { return name == "PATH" || name == "LD_LIBRARY_PATH" }
