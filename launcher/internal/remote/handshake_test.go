package remote

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/gorun-hpc/gorun/internal/rig/testenv"
	"github.com/gorun-hpc/gorun/internal/rig/testssh"
	"github.com/gorun-hpc/gorun/launcher/option"
)

// withTools starts a server on which scripts stand in for some of the system's commands.
func withTools(t *testing.T, scripts map[string]string) (server *testssh.Server, tmp string) {
	bin, tmp := t.TempDir(), t.TempDir()
	for name, script := range scripts {
		write(t, filepath.Join(bin, name), "#!/bin/sh\nPATH=/usr/bin:/bin\n"+script, 0o755)
	}
	return testssh.Start(t, testssh.Options{Env: []string{"PATH=" + bin, "TMPDIR=" + tmp}}), tmp
}

func sending(t *testing.T, server *testssh.Server) *Dialer {
	return newDialer(t, Options{Method: option.MethodSSH, Self: unshared(t), Connection: option.Connection{SSHConfig: server.Config}})
}

func cachedPath(t *testing.T, dir string) string {
	content, err := os.ReadFile(self(t))
	must(t, err)
	return fmt.Sprintf("%s/agent-%x", dir, sha256.Sum256(content))
}

func TestHostsWithOneHomeShareOneCopy(t *testing.T) {
	server, _ := withTools(t, map[string]string{"head": `echo >>"$HOME/transfers"; exec head "$@"`})
	wantEchoFromMany(t, sending(t, server), 3*maxTransfers)
	transfers := func() int {
		log, _ := os.ReadFile(filepath.Join(server.Home, "transfers"))
		return len(log)
	}
	sent := transfers()
	if sent < 1 || sent > maxTransfers {
		t.Errorf("the agent was sent %d times, want 1 to %d", sent, maxTransfers)
	}
	dir := filepath.Join(server.Home, ".cache", "gorun")
	if info, err := os.Stat(dir); err != nil || info.Mode().Perm() != 0o700 {
		t.Errorf("the cache is %v, %v; want mode 0700", info, err)
	}
	if files, _ := filepath.Glob(dir + "/*"); len(files) != 1 || files[0] != cachedPath(t, dir) {
		t.Errorf("the cache holds %q, want only the agent", files)
	}
	wantEcho(t, sending(t, server), "n1")
	if transfers() != sent {
		t.Error("a later launch sent the agent again")
	}
}

func TestDamagedCopyIsReplaced(t *testing.T) {
	content, err := os.ReadFile(self(t))
	must(t, err)
	for name, damaged := range map[string]string{"cut short": string(content[:50_000]), "another program": "#!/bin/sh\ntouch ran\n"} {
		t.Run(name, func(t *testing.T) {
			server, _ := withTools(t, nil)
			dir := filepath.Join(server.Home, ".cache", "gorun")
			must(t, os.MkdirAll(dir, 0o755))
			write(t, cachedPath(t, dir), damaged, 0o700)
			wantEcho(t, sending(t, server), "n1")
			if _, err := os.Stat(filepath.Join(server.Home, "ran")); err == nil {
				t.Error("the other program was run")
			}
		})
	}
}

func TestAnotherBuildAtTheSamePathIsNotRun(t *testing.T) {
	server, _ := withTools(t, nil)
	d := sending(t, server)
	_, err := d.starter.binary()
	must(t, err)
	must(t, os.Remove(d.opts.Self))
	write(t, d.opts.Self, "#!/bin/sh\ntouch ran\n", 0o755)
	wantEcho(t, d, "n1")
	if _, err := os.Stat(filepath.Join(server.Home, "ran")); err == nil {
		t.Error("the other build was run")
	}
}

func TestFullHomeFallsBackToTemporaryFiles(t *testing.T) {
	server, tmp := withTools(t, map[string]string{"head": `case $(readlink /proc/$$/fd/1) in */.cache/*) exit 1;; esac; exec head "$@"`})
	if got := wantEcho(t, sending(t, server), "n1"); !strings.Contains(got, tmp) {
		t.Errorf("got %q, want an agent under %s", got, tmp)
	}
	if files, _ := filepath.Glob(server.Home + "/.cache/gorun/*"); len(files) > 0 {
		t.Errorf("%q is left", files)
	}
}

func TestAgentThatCannotRun(t *testing.T) {
	t.Run("architecture", func(t *testing.T) {
		server, _ := withTools(t, map[string]string{"uname": "echo Linux ppc64le"})
		wantFailure(t, sending(t, server), "another architecture (Linux ppc64le)", "--agent PATH")
	})
	t.Run("corrupted on the way", func(t *testing.T) {
		server, _ := withTools(t, map[string]string{
			"head":  `head "$@" | tr a b`,
			"mkdir": `case $2 in */Test*) exec mkdir "$@";; esac; exit 1`, // the test keeps to its own directories
		})
		wantFailure(t, sending(t, server), "did not arrive whole", "--agent PATH")
	})
	server, _ := withTools(t, nil)
	dir := t.TempDir()
	for want, agent := range map[string]string{
		"libc is older":      write(t, dir+"/new", "#!/bin/sh\necho \"version \\`GLIBC_2.99' not found\" >&2; exit 1", 0o755),
		"is not on the host": dir + "/absent",
		"noexec":             write(t, dir+"/plain", "", 0o644),
	} {
		wantFailure(t, newDialer(t, Options{Method: option.MethodSSH, Connection: option.Connection{SSHConfig: server.Config, Agent: agent}}), want, "--agent")
	}
}

func TestFailedAgentIsToldFromFailedLogin(t *testing.T) {
	server := testssh.Start(t, testssh.Options{})
	for config, want := range map[string]bool{"": true, "PubkeyAuthentication no": false} {
		server.Configure(t, config)
		_, err := echo(t, newDialer(t, Options{Method: option.MethodSSH, Connection: option.Connection{SSHConfig: server.Config, Agent: "/nonexistent"}}), "n1")
		if err == nil || errors.Is(err, ErrAgent) != want {
			t.Errorf("%q: got %v, want an error for which ErrAgent is %v", config, err, want)
		}
	}
}

func TestGivenAgentIsUsed(t *testing.T) {
	server, _ := withTools(t, nil)
	agent := unshared(t)
	must(t, os.Chmod(agent, 0o755))
	must(t, os.Symlink(agent, filepath.Join(server.Home, "link")))
	t.Chdir(filepath.Dir(agent))
	for _, given := range []string{agent, "./" + filepath.Base(agent), "~/link"} {
		d := newDialer(t, Options{Method: option.MethodSSH, Self: "/nonexistent", Connection: option.Connection{SSHConfig: server.Config, Agent: given}})
		if got := wantEcho(t, d, "n1"); !strings.Contains(got, agent) {
			t.Errorf("%q gave %q, want %s to have run", given, got, agent)
		}
	}
}

func TestAbsentHomeIsNotCreated(t *testing.T) {
	home, tmp := filepath.Join(t.TempDir(), "unmounted"), t.TempDir()
	server := testssh.Start(t, testssh.Options{Env: []string{"HOME=" + home, "TMPDIR=" + tmp}})
	if got := wantEcho(t, sending(t, server), "n1"); !strings.Contains(got, tmp) {
		t.Errorf("got %q, want an agent under %s", got, tmp)
	}
	if _, err := os.Stat(home); err == nil {
		t.Errorf("%s was created", home)
	}
}

// On Red Hat's systems /bin/sh is bash.
func TestScriptUnderBash(t *testing.T) {
	bash := testenv.Program(t, "bash")
	server := testssh.Start(t, testssh.Options{Profile: "exec " + bash + " --posix -u"})
	d := sending(t, server)
	wantEcho(t, d, "n1")
	wantEcho(t, d, "n1")
}
