package jobs

import (
	"cmp"
	"context"
	"os"
	"os/exec"
	"os/user"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gorun-hpc/gorun/launcher/internal/event"
)

// logindTimeout is how long systemd-logind may take to say how it is configured.
const logindTimeout = 2 * time.Second

// A login holds the facts that decide whether a detached job outlives it.
type login struct {
	user    string
	cgroups string // the text of /proc/self/cgroup
	lingers bool   // systemd keeps the user's service manager running without a login
	// logind returns busctl's answer for KillUserProcesses, KillOnlyUsers and KillExcludeUsers, a line for each.
	logind func() string

	allocation    string // the scheduler's id of the job that this is part of
	needsKerberos bool   // there is a ticket, and the job's files are on a server that may ask for it
}

// logoutHazards says what would end or harm a job that this process has detached, whose record is in dir.
func logoutHazards(dir string) []event.LogoutHazard {
	cgroups, _ := os.ReadFile("/proc/self/cgroup")
	l := login{
		cgroups: string(cgroups), logind: askLogind,
		allocation:    cmp.Or(os.Getenv("SLURM_JOB_ID"), os.Getenv("PBS_JOBID"), os.Getenv("LSB_JOBID")),
		needsKerberos: os.Getenv("KRB5CCNAME") != "" && (isOnFileServer(dir) || isOnFileServer(".")),
	}
	if current, err := user.Current(); err == nil {
		_, err := os.Stat("/var/lib/systemd/linger/" + current.Username)
		l.user, l.lingers = current.Username, err == nil
	}
	return l.hazards()
}

func (l login) hazards() (found []event.LogoutHazard) {
	add := func(hazard, remedy string) { found = append(found, event.LogoutHazard{Hazard: hazard, Remedy: remedy}) }
	inSession, _ := regexp.MatchString(`/session-\w+\.scope`, l.cgroups)
	switch {
	case inSession && l.killsSessions():
		add("systemd will kill this job when you log out, because KillUserProcesses is set",
			"run `loginctl enable-linger` once, and start the job with `systemd-run --user --scope gorun --detach ...`")
	case strings.Contains(l.cgroups, "/user@") && !l.lingers:
		add("systemd will kill this job when your last login ends", "run `loginctl enable-linger` to prevent that")
	}
	if l.allocation != "" {
		add("this job will end with the scheduler's job "+l.allocation, "in a batch script, use `gorun wait` to keep that going")
	}
	if l.needsKerberos {
		add("if the file server needs your Kerberos ticket, this job will lose its files when you log out or the ticket expires",
			"give the job a ticket of its own and renew it, as with krenew")
	}
	return found
}

// killsSessions applies the rule in logind.conf(5): the exclusions come first, and a list of the only users replaces the switch.
func (l login) killsSessions() bool {
	lines := strings.Split(l.logind(), "\n")
	if len(lines) < 3 {
		return false
	}
	names := func(line string) bool { return slices.Contains(strings.Fields(line), strconv.Quote(l.user)) }
	kills, only, excluded := lines[0] == "b true", lines[1], lines[2]
	switch {
	case names(excluded), excluded == "as 0" && l.user == "root":
		return false
	case only != "as 0":
		return names(only)
	}
	return kills
}

// askLogind returns "" on a machine without systemd.
func askLogind() string {
	ctx, cancel := context.WithTimeout(context.Background(), logindTimeout)
	defer cancel()
	answer, _ := exec.CommandContext(ctx, "busctl", "get-property", "org.freedesktop.login1", "/org/freedesktop/login1",
		"org.freedesktop.login1.Manager", "KillUserProcesses", "KillOnlyUsers", "KillExcludeUsers").Output()
	return string(answer)
}

func isOnFileServer(path string) bool {
	var system unix.Statfs_t
	servers := []int64{unix.NFS_SUPER_MAGIC, unix.AFS_SUPER_MAGIC, unix.AFS_FS_MAGIC, unix.CIFS_SUPER_MAGIC, unix.SMB2_SUPER_MAGIC}
	return unix.Statfs(path, &system) == nil && slices.Contains(servers, system.Type)
}
