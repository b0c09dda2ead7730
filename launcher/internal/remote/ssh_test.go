package remote

import (
	"crypto/rand"
	"crypto/rsa"
	"encoding/pem"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"golang.org/x/crypto/ssh"
	"golang.org/x/crypto/ssh/agent"
	"golang.org/x/crypto/ssh/knownhosts"

	"github.com/gorun-hpc/gorun/internal/rig/testenv"
	"github.com/gorun-hpc/gorun/internal/rig/testssh"
	"github.com/gorun-hpc/gorun/launcher/internal/event"
	"github.com/gorun-hpc/gorun/launcher/option"
)

func newSigner(t *testing.T) ssh.Signer { return testssh.Signer(t, testssh.NewKey(t)) }

func keyLine(key ssh.PublicKey) string { return string(ssh.MarshalAuthorizedKey(key)) }

func certify(t *testing.T, authority ssh.Signer, key ssh.PublicKey, kind uint32, principal string) *ssh.Certificate {
	cert := &ssh.Certificate{Key: key, CertType: kind, ValidPrincipals: []string{principal}, ValidBefore: ssh.CertTimeInfinity}
	must(t, cert.SignCert(rand.Reader, authority))
	return cert
}

// bothClients runs a test with the built-in client and with OpenSSH's, which shows that they agree.
func bothClients(t *testing.T, test func(*testing.T, option.Method)) {
	t.Run("built in", func(t *testing.T) { test(t, option.MethodSSH) })
	t.Run("openssh", func(t *testing.T) {
		testenv.Program(t, "ssh")
		test(t, option.MethodOpenSSH)
	})
}

func TestHostKeys(t *testing.T) {
	rsaKey, err := rsa.GenerateKey(rand.Reader, 2048)
	must(t, err)
	second, err := ssh.NewSignerFromKey(rsaKey)
	must(t, err)
	first, authority := newSigner(t), newSigner(t)
	certified, err := ssh.NewCertSigner(certify(t, authority, first.PublicKey(), ssh.HostCert, "127.0.0.1"), first)
	must(t, err)
	right, wrong, ca := keyLine(first.PublicKey()), keyLine(newSigner(t).PublicKey()), keyLine(authority.PublicKey())

	bothClients(t, func(t *testing.T, method option.Method) {
		server := testssh.Start(t, testssh.Options{HostKeys: []ssh.Signer{first, second, certified}})
		name := server.Name() + " "
		for _, c := range []struct{ name, known, config, failure string }{
			{name: "hashed", known: knownhosts.HashHostname(server.Name()) + " " + right},
			{name: "one of several types", known: name + keyLine(second.PublicKey())},
			{name: "untidy", known: "# note\r\nnonsense\r\n\r\nother," + name + strings.TrimSpace(right) + "\r\n"},
			{name: "pattern", known: "[127.0.0.?]:* " + right},
			{name: "capitals", known: "Cluster " + right, config: "HostKeyAlias cluster"},
			{name: "star for nothing", known: "cluster* " + right, config: "HostKeyAlias cluster"},
			{name: "only nonsense", known: "nonsense\n@cert-authority\n", config: "StrictHostKeyChecking accept-new"},
			{name: "new, beside an authority", known: "@cert-authority * " + wrong, config: "StrictHostKeyChecking accept-new"},
			{name: "new on this port", known: "127.0.0.1 " + wrong, config: "StrictHostKeyChecking accept-new"},
			{name: "key of an authority", known: "@cert-authority * " + right, failure: "host key"},
			{name: "changed under a pattern", known: "* " + wrong, config: "StrictHostKeyChecking accept-new", failure: "known_hosts:1; someone"},
			{name: "changed, in capitals", known: "\nCluster " + wrong, config: "HostKeyAlias cluster\nStrictHostKeyChecking no", failure: "known_hosts:2; someone"},
			{name: "revoked authority", known: "@cert-authority * " + ca + "@revoked * " + ca, failure: "host key"},
			{name: "without the port", known: "127.0.0.1 " + right},
			{name: "alias", known: "cluster " + right, config: "HostKeyAlias cluster"},
			{name: "old and new", known: name + wrong + name + right},
			{name: "authority", known: "@cert-authority * " + ca},
			{name: "certificate of another host", known: "@cert-authority * " + ca, config: "HostKeyAlias other", failure: "certificate"},
			{name: "negated", known: "*,!*127* " + right, failure: "unknown host key"},
			{name: "unknown", failure: "ssh-keyscan"},
			{name: "changed", known: name + wrong, failure: "known_hosts:1; someone"},
			{name: "changed though unchecked", known: name + wrong, config: "StrictHostKeyChecking no", failure: "ssh-keygen -f"},
			{name: "revoked", known: name + right + "@revoked * " + right, failure: "host key"},
		} {
			t.Run(c.name, func(t *testing.T) {
				write(t, server.KnownHosts, c.known, 0o600)
				server.Configure(t, c.config)
				d := newDialer(t, Options{Method: method, Connection: option.Connection{SSHConfig: server.Config}})
				if c.failure == "" {
					wantEcho(t, d, "n1")
					return
				}
				connections, logins := server.Connections.Load(), server.Logins.Load()
				wantFailure(t, d, c.failure)
				if server.Connections.Load() != connections+1 || server.Logins.Load() != logins {
					t.Error("want one connection and no login")
				}
			})
		}
	})
}

func TestKnownHostsSavedOnWindows(t *testing.T) {
	server := testssh.Start(t, testssh.Options{})
	write(t, server.KnownHosts, "\ufeff"+server.Name()+" "+strings.TrimSpace(keyLine(server.HostKey))+"\r\n", 0o600)
	wantEcho(t, builtInTo(t, server), "n1")
}

func TestKnownHostsThatOnlyOpenSSHCanRead(t *testing.T) {
	testenv.Program(t, "ssh")
	t.Setenv("SLURM_JOB_ID", "")
	server := testssh.Start(t, testssh.Options{})
	for config, hosts := range map[string]string{"": strings.Repeat("other,", 12_000) + server.Name(), "HostKeyAlias [a]:2": "[a]:2"} {
		server.Configure(t, config)
		write(t, server.KnownHosts, hosts+" "+keyLine(server.HostKey), 0o600)
		wantFailure(t, builtInTo(t, server), "--launcher openssh")
		wantEcho(t, newDialer(t, Options{Connection: option.Connection{SSHConfig: server.Config}}), "n1")
	}
}

func TestNewKeyIsRememberedOnce(t *testing.T) {
	server := testssh.Start(t, testssh.Options{})
	write(t, server.KnownHosts, "# no last newline", 0o600)
	server.Configure(t, "StrictHostKeyChecking accept-new\nHashKnownHosts yes")
	wantEchoFromMany(t, builtInTo(t, server), 4)
	if text, _ := os.ReadFile(server.KnownHosts); strings.Count(string(text), "\n|1|") != 1 {
		t.Errorf("known_hosts is %q, want one hashed line added", text)
	}
	server.Configure(t, "")
	wantEcho(t, builtInTo(t, server), "n1")
}

func serveAgent(t *testing.T, keys ...agent.AddedKey) string {
	ring := agent.NewKeyring()
	for _, key := range keys {
		must(t, ring.Add(key))
	}
	socket := filepath.Join(t.TempDir(), "s")
	listener, err := net.Listen("unix", socket)
	must(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			go func() { _ = agent.ServeAgent(ring, conn) }()
		}
	}()
	return socket
}

func TestLockedKeyWorksThroughTheAgent(t *testing.T) {
	server := testssh.Start(t, testssh.Options{})
	block, err := ssh.MarshalPrivateKeyWithPassphrase(server.UserKey, "", []byte("secret"))
	must(t, err)
	write(t, server.Identity, string(pem.EncodeToMemory(block)), 0o600)
	wantFailure(t, builtInTo(t, server), "needs a passphrase", "ssh-add")

	// The server gives up after six keys, so the named one must go first.
	var keys []agent.AddedKey
	for range 8 {
		keys = append(keys, agent.AddedKey{PrivateKey: testssh.NewKey(t)})
	}
	t.Setenv("SSH_AUTH_SOCK", serveAgent(t, append(keys, agent.AddedKey{PrivateKey: server.UserKey})...))
	server.Configure(t, "IdentityAgent SSH_AUTH_SOCK")
	wantEchoFromMany(t, builtInTo(t, server), 4)
}

func TestAgentsOwnKeys(t *testing.T) {
	server := testssh.Start(t, testssh.Options{})
	must(t, os.Remove(server.Identity))
	config := "IdentityAgent " + serveAgent(t, agent.AddedKey{PrivateKey: server.UserKey})
	server.Configure(t, config)
	wantEcho(t, builtInTo(t, server), "n1")
	server.Configure(t, config+"\nIdentitiesOnly yes")
	wantFailure(t, builtInTo(t, server), "no key to offer", server.Identity)
}

func TestUserCertificates(t *testing.T) {
	authority := newSigner(t)
	server := testssh.Start(t, testssh.Options{Authority: authority.PublicKey()})
	cert := certify(t, authority, testssh.Signer(t, server.UserKey).PublicKey(), ssh.UserCert, "ada")
	for _, config := range []string{
		"CertificateFile " + write(t, filepath.Join(t.TempDir(), "cert"), keyLine(cert), 0o600),
		"IdentitiesOnly yes\nIdentityAgent " + serveAgent(t, agent.AddedKey{PrivateKey: server.UserKey, Certificate: cert}),
	} {
		server.Configure(t, "User ada\n"+config)
		wantEcho(t, builtInTo(t, server), "n1")
	}
	server.Configure(t, "User ada")
	wantFailure(t, builtInTo(t, server), "permission denied")
	write(t, server.Identity+"-cert.pub", keyLine(cert), 0o600)
	wantEcho(t, builtInTo(t, server), "n1")
}

func TestResetsAreRetriedAndRefusalsAreNot(t *testing.T) {
	bothClients(t, func(t *testing.T, method option.Method) {
		server := testssh.Start(t, testssh.Options{HangUps: 3, Authority: newSigner(t).PublicKey()})
		server.Configure(t, "User ada")
		wantFailure(t, newDialer(t, Options{Method: method, Connection: option.Connection{SSHConfig: server.Config}}), "as ada failed: permission denied (publickey)", "ssh-copy-id")
		if n := server.Connections.Load(); n != 4 {
			t.Errorf("%d connections, want the 3 that were dropped and 1 more", n)
		}
	})
}

func TestSilentHostIsNamedAndGivenUp(t *testing.T) {
	t.Parallel()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	defer listener.Close()
	config := write(t, filepath.Join(t.TempDir(), "config"), fmt.Sprint("HostName 127.0.0.1\nPort ", listener.Addr().(*net.TCPAddr).Port), 0o600)
	wantFailure(t, newDialer(t, Options{Method: option.MethodSSH, Connection: option.Connection{SSHConfig: config, ConnectTimeout: 200 * time.Millisecond}}), "unreachable for 200ms", "--connect-timeout")

	notices := make(chan string, 100)
	notice := func(e event.Event) {
		if event.DisplayOf(e) == event.Always {
			notices <- e.Text()
		}
	}
	d := newDialer(t, Options{Method: option.MethodSSH, Events: notice, Connection: option.Connection{SSHConfig: config}})
	go func() { _, _ = echo(t, d, "n1") }()
	if got := <-notices; !strings.Contains(got, "waiting up to 2m0s for n1") {
		t.Errorf("the notice is %q", got)
	}
}

func TestHostsShareOneLoginToEachJumpHost(t *testing.T) {
	server := testssh.Start(t, testssh.Options{HangUps: 2})
	server.Configure(t, "Host n*\nProxyJump inner\nHost inner\nProxyJump ada@outer,middle")
	wantEchoFromMany(t, builtInTo(t, server), 8)
	if n := server.Logins.Load(); n != 8+3 {
		t.Errorf("%d logins, want one for each of 8 hosts and 3 jump hosts", n)
	}
	server.Configure(t, "ProxyJump gate")
	wantFailure(t, builtInTo(t, server), "circle")
	server.Configure(t, "Host n1\nProxyJump gate\nHost gate\nHostKeyAlias unheard-of")
	wantFailure(t, builtInTo(t, server), "jump host gate: unknown host key")
}

func TestAutoTurnsToOpenSSHOnlyWhereItMust(t *testing.T) {
	ssh, bin := testenv.Program(t, "ssh"), t.TempDir()
	write(t, bin+"/ssh", fmt.Sprintf("#!/bin/sh\ntouch %s/used\nexec %s \"$@\"", bin, ssh), 0o755)
	t.Setenv("PATH", bin+":"+os.Getenv("PATH"))
	t.Setenv("SLURM_JOB_ID", "")
	t.Setenv("KRB5CCNAME", "")
	if hasKerberosTicket() {
		t.Skip("with a Kerberos ticket, the usual configurations choose OpenSSH")
	}
	server := testssh.Start(t, testssh.Options{})
	for config, want := range map[string]bool{
		"SendEnv LANG LC_*\nHashKnownHosts yes\nGSSAPIAuthentication yes":                            false, // Debian's
		"Match final all\nGSSAPIAuthentication yes":                                                  false, // Red Hat's
		"ControlMaster auto\nControlPath " + bin + "/%C":                                             false,
		"Match host elsewhere exec true\nUser ada":                                                   false,
		"HostKeyAlias unheard-of":                                                                    false,
		"Match exec true\nUser ada":                                                                  true,
		fmt.Sprintf("ProxyCommand %s -F %s -W %%h:%%p -oProxyCommand=none gate", ssh, server.Config): true,
	} {
		server.Configure(t, config)
		if _, err := echo(t, newDialer(t, Options{Connection: option.Connection{SSHConfig: server.Config}}), "n1"); (err != nil) != strings.Contains(config, "unheard-of") {
			t.Errorf("%q: got error %v", config, err)
		}
		if used := os.Remove(bin+"/used") == nil; used != want {
			t.Errorf("%q: use of ssh is %v", config, used)
		}
		if want {
			wantFailure(t, builtInTo(t, server), server.Config+":1", "--launcher openssh")
		}
	}
}

func TestGSSAPISitesGetNoFailedLogin(t *testing.T) {
	testenv.Program(t, "ssh")
	t.Setenv("SLURM_JOB_ID", "")
	server := testssh.Start(t, testssh.Options{Authority: newSigner(t).PublicKey()}) // it refuses the user's key
	for config, ticket := range map[string]string{"": "FILE:/nonexistent", "PreferredAuthentications gssapi-with-mic": "", "PubkeyAuthentication no": ""} {
		t.Setenv("KRB5CCNAME", ticket)
		server.Configure(t, "GSSAPIAuthentication yes\n"+config)
		before, said := server.Connections.Load(), ""
		wantFailure(t, newDialer(t, Options{Events: func(e event.Event) { said += e.Text() }, Connection: option.Connection{SSHConfig: server.Config}}), "denied")
		if n := server.Connections.Load() - before; n != 1 || !strings.Contains(said, "by OpenSSH, as it may log in to n1 by GSSAPI") {
			t.Errorf("%q: %d connections, and %q; want only OpenSSH's", config, n, said)
		}
	}
}

func TestLineThatOnlyOpenSSHCanRead(t *testing.T) {
	testenv.Program(t, "ssh")
	t.Setenv("SLURM_JOB_ID", "")
	server := testssh.Start(t, testssh.Options{})
	server.Configure(t, "Include /nonexistent/[")
	wantEcho(t, newDialer(t, Options{Connection: option.Connection{SSHConfig: server.Config}}), "n1")
	server.Configure(t, "Port 99999")
	if _, err := NewDialer(Options{Connection: option.Connection{SSHConfig: server.Config}}); err == nil || !strings.Contains(err.Error(), "config:1") {
		t.Errorf("a line that nobody can read gave %v", err)
	}
}

func TestConfigWithAnAwkwardName(t *testing.T) {
	bothClients(t, func(t *testing.T, method option.Method) {
		server := testssh.Start(t, testssh.Options{})
		server.Configure(t, "Host n1\nProxyJump gate")
		config := filepath.Join(t.TempDir(), "my `true` %h\\config")
		must(t, os.Rename(server.Config, config))
		wantEcho(t, newDialer(t, Options{Method: method, Connection: option.Connection{SSHConfig: config}}), "n1")
	})
}

func TestJumpHostThatDoesNotForward(t *testing.T) {
	bothClients(t, func(t *testing.T, method option.Method) {
		server := testssh.Start(t, testssh.Options{})
		server.Configure(t, "Host n1\nHostName 127.0.0.2\nProxyJump gate")
		wantFailure(t, newDialer(t, Options{Method: method, Connection: option.Connection{SSHConfig: server.Config}}), "AllowTcpForwarding")
	})
}

func TestFailingProxyIsQuoted(t *testing.T) {
	err := explainOpenSSH("token has expired\nkex_exchange_identification: Connection closed by remote host\nexit status 255")
	if !strings.HasSuffix(err.Error(), "token has expired") {
		t.Errorf("got %v", err)
	}
}

func TestAnyRemoteShell(t *testing.T) {
	rsh := write(t, filepath.Join(t.TempDir(), "rsh"), "#!/bin/sh\n[ \"$1 $2\" = '-q 127.0.0.2' ] && exec sh -c \"$3\"", 0o755)
	t.Setenv("SLURM_JOB_ID", "")
	wantEcho(t, newDialer(t, Options{Connection: option.Connection{SSHCommand: []string{rsh, "-q"}}}), "127.0.0.2")
}
