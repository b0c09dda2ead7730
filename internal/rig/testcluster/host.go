package testcluster

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/gorun-hpc/gorun/internal/rig/testenv"
)

// Setenv sets the variables, each NAME=VALUE, that a host's SSH logins and Commands get from now on.
// They replace those of an earlier call.
func (c *Cluster) Setenv(t testing.TB, host string, variables ...string) {
	t.Helper()
	c.mu.Lock()
	defer c.mu.Unlock()
	c.env[host] = variables
	key, err := os.ReadFile(filepath.Join(c.Home, ".ssh", "id_ed25519.pub"))
	must(t, err)
	var options []string
	for _, v := range variables {
		options = append(options, `environment="`+strings.ReplaceAll(v, `"`, `\"`)+`"`)
	}
	must(t, os.WriteFile(c.hostFile(host, "authorized_keys"), fmt.Appendf(nil, "%s %s", strings.Join(options, ","), key), 0o644))
}

// Cut unplugs a host from the switch. Its interface stays up, and its packets vanish.
func (c *Cluster) Cut(t testing.TB, host string) {
	t.Helper()
	c.Shell(t, Head, `ip link set "$1" nomaster`, c.switchPort(host))
}

// Restore plugs a host in again.
func (c *Cluster) Restore(t testing.TB, host string) {
	t.Helper()
	c.Shell(t, Head, `ip link set "$1" master br0; ip neigh flush dev br0`, c.switchPort(host))
	c.Shell(t, host, `ip neigh flush dev eth0`)
}

func (c *Cluster) switchPort(host string) string {
	return "v" + strconv.Itoa(slices.Index(c.Hosts, host))
}

// StopSSH stops a host's server from accepting logins.
func (c *Cluster) StopSSH(t testing.TB, host string) {
	t.Helper()
	pid := c.pid(host, "sshd")
	if pid == 0 {
		return
	}
	c.Signal(t, pid, syscall.SIGTERM)
	if !eventually(waitLimit, func() bool { return c.pid(host, "sshd") == 0 }) {
		t.Fatalf("the SSH server of %s does not stop", host)
	}
}

// StartSSH starts a host's server afresh. Options such as "MaxStartups 2" go before its usual configuration.
func (c *Cluster) StartSSH(t testing.TB, host string, options ...string) {
	t.Helper()
	c.StopSSH(t, host)
	args := []string{"-f", c.hostFile(host, "sshd_config"), "-E", c.hostFile(host, "sshd.log")}
	for _, option := range options {
		args = append(args, "-o", option)
	}
	c.Shell(t, host, `exec /usr/sbin/sshd "$@"`, args...)
	if !eventually(waitLimit, func() bool { return c.pid(host, "sshd") != 0 }) {
		t.Fatalf("the SSH server of %s does not start:\n%s", host, c.SSHLog(t, host))
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.daemons[c.pid(host, "sshd")] = true
}

// SSHLog returns all that a host's server has logged. Each login has a line with "Accepted publickey".
func (c *Cluster) SSHLog(t testing.TB, host string) string {
	t.Helper()
	text, err := os.ReadFile(c.hostFile(host, "sshd.log"))
	must(t, err)
	return string(text)
}

// AddUser creates an account on every host that accepts root's key, and returns its home directory.
func (c *Cluster) AddUser(t testing.TB, name string, uid int, shell string) string {
	t.Helper()
	home := filepath.Join(c.Dir, "home-"+name)
	must(t, os.Mkdir(home, 0o700))
	must(t, os.Chown(home, uid, uid))
	c.Shell(t, Head, `printf '%s\n' "$1" >>"$2"`,
		fmt.Sprintf("%s:*:%d:%[2]d::%s:%s", name, uid, home, shell), filepath.Join(c.Dir, "passwd"))
	return home
}

// SetLinks gives each host a shaped link for each rate, such as 100mbit. The k-th is ethk, on 10.77.k.0/24.
func (c *Cluster) SetLinks(t testing.TB, rates ...string) {
	t.Helper()
	testenv.Program(t, "tc")
	script := filepath.Join(testenv.Root(), "internal", "rig", "testcluster", "set-links")
	c.Shell(t, Head, `exec env "$@"`, append([]string{"CLUSTER_DIR=" + c.Dir, "bash", script}, rates...)...)
}
