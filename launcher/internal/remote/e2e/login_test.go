package e2e

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/gorun-hpc/gorun/internal/rig/testcluster"
	"github.com/gorun-hpc/gorun/internal/rig/testenv"
)

func TestBanner(t *testing.T) {
	s := newSite(t, "a")
	s.StartSSH(t, "a", "Banner "+s.write("banner", "\033[1mAuthorized use only"))
	s.bothClients(func(s *site, launcher string) {
		const chatter = `printf '\033[31mWelcome'; printf '\033[33mOver quota' >&2; `
		s.write(".bashrc", chatter)
		if r := s.run(launcher, "-H", "a", "hostname").exits(0).prints("a"); strings.ContainsAny(r.stderr, "\033WO") {
			s.t.Errorf("stderr is %q", r.stderr)
		}
		s.write(".bashrc", chatter+"exit 1")
		s.run(launcher, "-H", "a", "hostname").exits(255, "Welcome", "Over quota").prints()
	})
}

func TestLoginShells(t *testing.T) {
	s := newSite(t, "a")
	for i, shell := range []string{"tcsh", "fish", "zsh", "dash", "bash"} {
		t.Run(shell, func(t *testing.T) {
			s := s.in(t)
			home := s.AddUser(t, shell, 2000+i, testenv.Program(t, shell))
			s.write(home+"/.bashrc", "set -u\n")
			s.run("-H", shell+"@a", "id", "-un").exits(0).prints(shell)
		})
	}
}

func TestJumpHostAndMaxStartups(t *testing.T) {
	s := newSite(t, "gate", "a")
	s.StartSSH(t, "gate", "MaxStartups 2")
	s.StartSSH(t, "a", "MaxStartups 2")
	s.write(".ssh/jump.conf", "Host inner*\n  HostName 10.77.0.2\n  ProxyJump gate\n")
	s.write(".ssh/config", "Include *.conf\n")
	s.Shell(t, head, "ip route add unreachable 10.77.0.2")
	s.run("-H", "inner[1-16]", "true").exits(0)
	if gate, a := s.logins("gate"), s.logins("a"); gate != 1 || a != 16 {
		t.Errorf("%d logins to the jump host and %d behind it, want 1 and 16", gate, a)
	}
	s.run("--launcher=openssh", "-H", "inner[1-4]", "hostname").exits(0).prints("a", "a", "a", "a")
}

func TestRefusedKeyIsNotRetried(t *testing.T) {
	s := newSite(t, "a")
	s.StartSSH(t, "a", "AuthorizedKeysFile /dev/null", "PasswordAuthentication yes", "Banner "+s.write("banner", "You have no job here\n"))
	s.run("-H", "a", "true").exits(255, "permission denied", "ssh-copy-id", "You have no job here")
	s.WantIdle(t)
	if n := strings.Count(s.SSHLog(t, "a"), "authenticating user"); n != 1 {
		t.Errorf("%d attempts, want 1:\n%s", n, s.SSHLog(t, "a"))
	}
	s.run("--launcher=openssh", "-H", "a", "true").exits(255, "as root failed: permission denied", "You have no job here")
}

func TestHostKeys(t *testing.T) {
	s := newSite(t, "hashed", "rsa", "certified", "unknown", "changed")
	s.Shell(t, head, `cd "$1"
		ssh-keygen -q -N '' -t rsa -b 2048 -f rsa_key
		ssh-keygen -q -N '' -t ed25519 -f ca
		ssh-keygen -q -s ca -h -I host -n certified host_key.pub
		printf '%s\n' "hashed $(cat host_key.pub)" "rsa $(cat rsa_key.pub)" "changed $(cat ca.pub)" >~/.ssh/known_hosts
		ssh-keygen -H
		echo "@cert-authority cert* $(cat ca.pub)" >>~/.ssh/known_hosts`, s.Dir)
	s.StartSSH(t, "rsa", "HostKey "+s.Dir+"/rsa_key")
	s.StartSSH(t, "certified", "HostCertificate "+s.Dir+"/host_key-cert.pub")
	s.bothClients(func(s *site, launcher string) {
		s.run(launcher, "-H", "hashed,rsa,certified", "hostname").exits(0).prints("hashed", "rsa", "certified")
		s.run(launcher, "-H", "hashed,unknown,changed", "hostname").
			exits(255, "unknown host key", "ssh-keyscan", "known_hosts:3", `-R "changed"`, "run:\n    ssh unknown true").prints()
	})
}

func TestUserCertificateInSSHAgent(t *testing.T) {
	s := newSite(t, "a")
	s.Shell(t, head, `cd "$1"
		ssh-keygen -q -N '' -t ed25519 -f ca
		ssh-keygen -q -N '' -t rsa -b 2048 -f user
		ssh-keygen -q -s ca -I user -n root user.pub`, s.Dir)
	s.StartSSH(t, "a", "AuthorizedKeysFile none", "TrustedUserCAKeys "+s.Dir+"/ca.pub")
	s.finish(s.Command(head, "ssh-agent", "-a", "/run/agent", "sh", "-c", `ssh-add -q user && "$0" --launcher=ssh -H a hostname`, s.gorun)).
		exits(0).prints("a")
}

func TestOpenControlMasterIsUsed(t *testing.T) {
	s := newSite(t, "a")
	s.write(".ssh/config", "ControlMaster auto\nControlPath /run/%C\nControlPersist yes\n")
	s.run("--launcher=openssh", "-H", "a", "true").exits(0)
	s.WantIdle(t) // gorun starts no master of its own
	s.Shell(t, head, "ssh a true 2>/dev/null >&2; rm ~/.ssh/id_ed25519")
	s.run("-H", "a", "hostname").exits(0).prints("a")
}

func TestAutoTurnsToOpenSSHForTheLogin(t *testing.T) {
	s := newSite(t, "kex", "cipher", "hostbased")
	s.StartSSH(t, "kex", "KexAlgorithms sntrup761x25519-sha512@openssh.com")
	s.StartSSH(t, "cipher", "Ciphers aes256-cbc")
	s.StartSSH(t, "hostbased", "AuthorizedKeysFile none", "HostbasedAuthentication yes")
	s.write(".ssh/config", "Ciphers +aes256-cbc\nHost hostbased\nHostbasedAuthentication yes\n")
	s.run("-H", "kex,cipher", "hostname").exits(0).prints("kex", "cipher")
	s.run("--launcher=ssh", "-H", "kex,cipher,hostbased", "true").
		exits(255, "no key exchange in common", "cipher in common", "hostbased); gorun never", "--launcher openssh")

	// The exchange fails before the built-in client sees a key, so OpenSSH must be the one to refuse it.
	s.Shell(t, head, `echo "kex $(cat ~/.ssh/id_ed25519.pub)" >~/.ssh/known_hosts`)
	s.write(".ssh/config", "StrictHostKeyChecking no\n")
	s.run("-H", "kex", "hostname").exits(255, "host key has changed").prints()
}

func TestOtherUsersWithNoUsableHome(t *testing.T) {
	s := newSite(t, "a")
	tmp := filepath.Join(s.Dir, "tmp")
	s.Shell(t, head, `mkdir -m 1777 "$1"; mkdir -m 700 "$3"; cp "$2" "$3"`, tmp, s.gorun, s.Dir+"/private")
	s.gorun = s.Dir + "/private/gorun"
	s.Setenv(t, "a", "TMPDIR="+tmp)
	s.Shell(t, head, `chmod 500 "$1"; rmdir "$2"`, s.AddUser(t, "readonly", 2001, "/bin/sh"), s.AddUser(t, "homeless", 2002, "/bin/sh"))
	for i, user := range []string{"readonly", "homeless"} {
		s.run("-H", user+"@a", "sh", "-c", `id -un; stat -c '%U %a' "$0"`, fmt.Sprint(tmp, "/gorun-agent-", 2001+i)).exits(0).prints(user, user+" 700")
	}
}

func TestLateHosts(t *testing.T) {
	s := newSite(t, "a", "late", "never")
	s.StopSSH(t, "late")
	s.Cut(t, "never")
	cmd := s.Command(head, s.gorun, "--connect-timeout=2m", "-H", "a,late", "hostname")
	var stdout, stderr strings.Builder
	cmd.Stdout = &stdout
	pipe, err := cmd.StderrPipe()
	if err != nil || cmd.Start() != nil {
		t.Fatal("gorun does not start")
	}
	for lines := bufio.NewScanner(io.TeeReader(pipe, &stderr)); lines.Scan(); {
		if strings.Contains(lines.Text(), "late (connection refused)") {
			break
		}
	}
	s.StartSSH(t, "late")
	s.await(cmd, &stdout, &stderr).exits(0, "waiting").prints("a", "late")

	s.bothClients(func(s *site, launcher string) {
		s.run(launcher, "--connect-timeout=1s", "-H", "a,never:2222", "hostname").exits(255, "never", "--connect-timeout", "port=").prints()
	})
	s.WantIdle(t)
}

// isolate hides gorun, the home directory and all else under the temporary directory from a host's logins.
func (s *site) isolate(host, mountOptions string) {
	s.Shell(s.t, host, `cp "$1/hosts.d/$2/authorized_keys" "$1/host_key" /dev/shm
		printf 'HostKey /dev/shm/host_key\nAuthorizedKeysFile /dev/shm/authorized_keys\nStrictModes no\nSetEnv PATH=/nonexistent\n' >/dev/shm/sshd_config
		for dir in "$4" /tmp /var/tmp; do mkdir -p "$dir"; mount -t tmpfs -o "$3" none "$dir"; done
		mkdir -p ~
		/usr/sbin/sshd -f /dev/shm/sshd_config -p 2200 -o PidFile=none`, s.Dir, host, mountOptions, os.TempDir())
}

func TestHostWithNothingOfOurs(t *testing.T) {
	s := newSite(t, "a", "noexec")
	s.isolate("a", "exec")
	s.isolate("noexec", "noexec")
	s.write(".ssh/config", "Port 2200\n")
	s.bothClients(func(s *site, launcher string) {
		s.run(launcher, "-H", "a:2", "/bin/hostname").exits(0).prints("a", "a")
		s.run(launcher, "-H", "noexec", "/bin/hostname").exits(255, "mounted noexec", "--agent PATH")
	})
	r := s.run("-H", "a", "/bin/sh", "-c", "cd ~/.cache/gorun && stat -c '%a %n' . agent-* && ! ls partial-* 2>/dev/null").exits(0)
	sum := s.Shell(t, head, `sha256sum <"$1"`, s.gorun)[:64]
	r.prints("700 .", "700 agent-"+sum)
}

func TestOlderLibc(t *testing.T) {
	s := newSite(t, "a")
	program, err := os.ReadFile(s.gorun)
	if err != nil {
		t.Fatal(err)
	}
	// To a host, an agent that asks for a libc version which it lacks was built on a newer system.
	version := map[bool]string{true: "GLIBC_2.34", false: "GLIBC_2.17"}[strings.Contains(string(program), "GLIBC_2.34")]
	if !strings.Contains(string(program), version) {
		t.Skip("gorun is not linked to glibc")
	}
	agent := s.write("agent", strings.ReplaceAll(string(program), version, "GLIBC_9.99"))
	s.Shell(t, head, `chmod +x "$1"`, agent)
	s.run("--agent", agent, "-H", "a", "true").exits(255, "libc is older", "GLIBC_9.99")
}

func TestHeavyManyHostsOverSSH(t *testing.T) {
	testenv.Heavy(t)
	const count = 512
	s := newSite(t)
	var hosts strings.Builder
	var want []string
	for i := range count {
		address := fmt.Sprintf("127.1.%d.%d", i/250, i%250+1)
		hosts.WriteString(address + "\n")
		want = append(want, fmt.Sprint(i, " ", address))
	}
	s.write(".ssh/config", "HostKeyAlias "+testcluster.Head)
	r := s.run("--connect-timeout=2m", "--heartbeat-timeout=2m", "-n", fmt.Sprint(count), "--ntasks-per-node=1", "--hostfile", s.write("hosts", hosts.String()),
		"sh", "-c", `echo "$GORUN_RANK $GORUN_HOST"`).exits(0).prints(want...)
	if n := s.logins(head); n != count {
		t.Errorf("%d logins, want %d", n, count)
	}
	if kib := r.state.SysUsage().(*syscall.Rusage).Maxrss; kib > 256<<10 {
		t.Errorf("the launcher grew to %d KiB, want under 256 MiB", kib)
	}
	s.WantIdle(t)
}
