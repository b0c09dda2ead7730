package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/gorun-hpc/gorun/internal/rig/testenv"
)

// after runs gorun on the head, from a shell that has run a command.
func (s *site) after(command string, args ...string) result {
	s.t.Helper()
	return s.finish(s.Command(head, "sh", append([]string{"-c", command + `; exec "$@"`, "sh", s.gorun}, args...)...))
}

func TestUmaskAndAddressSpace(t *testing.T) {
	testenv.SkipUnderRace(t)
	s := newSite(t, "node1")
	s.after("umask 077", "-H", "head,node1", "sh", "-c", "umask").exits(0).prints("0077", "0077")
	s.after("ulimit -v 1000000", "-n", "1", "true").exits(2, "1000000 KiB (ulimit -v")
	s.after("ulimit -v 1500000", "-H", "head:2,node1", "hostname").exits(0).prints("head", "head", "node1")
	limited := s.write("limited", fmt.Sprintf("#!/bin/sh\nulimit -v 1000000\nexec %s \"$@\"\n", s.gorun))
	s.Shell(t, head, `chmod +x "$1"`, limited)
	s.run("--agent", limited, "-H", "node1", "true").exits(255, "node1", "ulimit -v")
}

func TestFullAndReadOnlyPlacesArePassedOver(t *testing.T) {
	s := newSite(t, "node1")
	// The host gets a /var/tmp and a TMPDIR of its own, and does not see the launcher's directory.
	tmp, work, cache := filepath.Join(s.Dir, "tmp"), filepath.Join(s.Dir, "work"), filepath.Join(s.Home, ".cache")
	s.Shell(t, head, `mkdir "$@"`, tmp, work, cache)
	s.Setenv(t, "node1", "TMPDIR="+tmp, "XDG_STATE_HOME="+cache)
	s.Shell(t, head, `cp "$1" "$2/gorun"; printf '#!/bin/sh\necho "$GORUN_STAGE_DIR"\n' >"$2/app"; chmod +x "$2/app"; head -c 200000 /dev/zero >"$2/data"`, s.gorun, work)
	s.Shell(t, "node1", `for dir; do mount -t tmpfs -o size=64k none "$dir"; done; mount -t tmpfs none /var/tmp`, tmp, work, cache)
	// The cluster's own files lie in /tmp, so the host keeps those and can add none.
	s.Shell(t, "node1", `mount --rbind "$1" "$1"; mount --rbind /tmp /tmp; mount -o remount,bind,ro /tmp`, s.Dir)
	for _, state := range []string{"rw", "ro"} {
		s.Shell(t, "node1", `rm -rf /var/tmp/gorun-*; mount -o "remount,$1" "$2"`, state, cache)
		r := s.finish(s.Command(head, "sh", "-c", `cd "$0"; exec ./gorun -H node1 --stage data ./app`, work)).exits(0)
		if !strings.HasPrefix(r.stdout, "/var/tmp/gorun-agent-0/work/") {
			t.Errorf("with a %s home, the files are in %q", state, r.stdout)
		}
	}
}

func TestHostBasedLoginFailsNoOtherFirst(t *testing.T) {
	s := newSite(t, "node1")
	testenv.Program(t, "/usr/lib/openssh/ssh-keysign")
	key := s.Shell(t, head, `mount -t tmpfs none /etc/ssh; cp "$1" /etc/ssh/ssh_host_ed25519_key; cp "$1.pub" /etc/ssh/ssh_host_ed25519_key.pub
		printf 'EnableSSHKeysign yes\nHostbasedAuthentication yes\n' >/etc/ssh/ssh_config; cat "$1.pub"`, filepath.Join(s.Dir, "host_key"))
	s.Shell(t, "node1", `mount -t tmpfs none /etc/ssh; printf 'head %s' "$1" >/etc/ssh/ssh_known_hosts`, key)
	s.write(".shosts", "head root\n")
	s.StartSSH(t, "node1", "HostbasedAuthentication yes", "HostbasedUsesNameFromPacketOnly yes", "IgnoreRhosts no", "PubkeyAuthentication no")
	s.run("-v", "-H", "node1", "hostname").exits(0, "by OpenSSH, as HostbasedAuthentication").prints("node1")
	if log := s.SSHLog(t, "node1"); !strings.Contains(log, "Accepted hostbased") || strings.Contains(log, "[preauth]") {
		t.Errorf("want one login and no failure:\n%s", log)
	}
}

// A login that took a second factor can't be repeated. Here the jump host takes no login at all after the first.
func TestOpenMastersAreUsed(t *testing.T) {
	for name, find := range map[string]func(*testing.T) string{
		"the system's": func(t *testing.T) string { return testenv.Program(t, "ssh") },
		"the newest":   func(t *testing.T) string { return testenv.Tool(t, "openssh", "bin", "ssh") },
	} {
		t.Run(name, func(t *testing.T) {
			path := "PATH=" + filepath.Dir(find(t)) + ":" + os.Getenv("PATH")
			s := newSite(t, "gate", "node1")
			s.Setenv(t, head, path)
			s.write(".ssh/config", "Host node1\nProxyJump gate\nHost *\nControlMaster auto\nControlPersist 10m\nControlPath /run/%C\n")
			s.Shell(t, head, "ssh gate true >/dev/null 2>&1")
			s.StopSSH(t, "gate")
			s.run("-v", "-H", "node1", "hostname").exits(0, "ControlMaster is open to gate").prints("node1")

			s.Shell(t, head, "ssh node1 true >/dev/null 2>&1")
			s.StopSSH(t, "node1")
			s.run("-v", "-H", "node1", "hostname").exits(0, "ControlMaster is open to node1").prints("node1")
		})
	}
}
