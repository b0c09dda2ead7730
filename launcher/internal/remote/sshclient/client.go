// Package sshclient is the built-in SSH client. It reads each file once, for all hosts.
//
// The knownhosts package parses known_hosts and matches hosts to its lines, and ssh.CertChecker verifies
// certificates. What is left here is ssh's policy: which type of key to ask for, and when to take a new one.
package sshclient

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"sync"
	"time"

	"golang.org/x/crypto/ssh"

	"github.com/gorun-hpc/gorun/launcher/internal/remote/sshconfig"
)

// The post-quantum exchange goes first, for servers that have it. P-256 costs OpenSSH less than Curve25519.
var keyExchanges = []string{
	ssh.KeyExchangeMLKEM768X25519, ssh.KeyExchangeECDHP256, ssh.KeyExchangeCurve25519, "curve25519-sha256@libssh.org",
	ssh.KeyExchangeECDHP384, ssh.KeyExchangeECDHP521,
	ssh.KeyExchangeDH14SHA256, ssh.KeyExchangeDH16SHA512, ssh.KeyExchangeDHGEXSHA256,
}

const (
	// synTimeout is how long one address is tried. Starting over finds a host that has just come up
	// sooner than the kernel's growing pauses would.
	synTimeout = 4 * time.Second
	// maxLookups limits the load on the name server, and bounds the threads that libc's resolver holds.
	maxLookups = 32
	maxJumps   = 8
)

// A Client makes connections. It is safe for concurrent use.
type Client struct {
	lifetime context.Context // ends with Close
	end      context.CancelFunc

	hostsFiles memo[*hostsFile]
	trusts     memo[*trust]        // by account, so that a retry costs no search
	accepted   memo[ssh.PublicKey] // new host keys, by file and name
	appending  sync.Mutex          // held while a new host key is written
	identities memo[identity]
	publicKeys memo[ssh.PublicKey]
	agents     memo[[]ssh.Signer]
	addresses  memo[[]netip.Addr]
	lookups    chan struct{}
	jumps      memo[*link] // by route: all hosts behind a jump host share one login to it
}

// New returns a client.
func New() *Client {
	c := &Client{lookups: make(chan struct{}, maxLookups)}
	c.lifetime, c.end = context.WithCancel(context.Background())
	return c
}

// Close ends the connections to jump hosts and to ssh-agent.
func (c *Client) Close() { c.end() }

// Lookup returns the addresses of a target, IPv4 first.
func (c *Client) Lookup(ctx context.Context, t *sshconfig.Target) ([]netip.Addr, error) {
	name, network := t.HostName(), "ip"
	if address, err := netip.ParseAddr(name); err == nil {
		return []netip.Addr{address}, nil
	}
	if t.Is("addressfamily", "inet") {
		network = "ip4"
	} else if t.Is("addressfamily", "inet6") {
		network = "ip6"
	}
	select {
	case c.lookups <- struct{}{}:
		defer func() { <-c.lookups }()
	case <-ctx.Done():
		return nil, ErrNoResolver
	}
	key := network + " " + name
	addresses, err := c.addresses.get(key, func(string) ([]netip.Addr, error) {
		found, err := net.DefaultResolver.LookupNetIP(ctx, network, name)
		for i := range found {
			found[i] = found[i].Unmap()
		}
		slices.SortStableFunc(found, func(a, b netip.Addr) int { return a.BitLen() - b.BitLen() })
		return found, err
	})
	if err != nil {
		c.addresses.forget(key)
		return nil, explain(err)
	}
	return addresses, nil
}

// A link is a connection that is logged in.
type link struct {
	*ssh.Client
	socket net.Conn // closing it never blocks
	route  string   // the accounts that it goes through and ends at
}

// connect logs in to a target through the jump hosts that it names.
func (c *Client) connect(ctx context.Context, t *sshconfig.Target, banner io.Writer) (*link, error) {
	hops, err := t.Jumps()
	if err != nil {
		return nil, err
	}
	via, err := c.jump(ctx, hops, 0)
	if err != nil {
		return nil, err
	}
	return c.login(ctx, t, via, banner)
}

// jump returns the shared link to the last of hops, or nil if there are none. depth counts the hops beyond them.
func (c *Client) jump(ctx context.Context, hops []*sshconfig.Target, depth int) (*link, error) {
	if len(hops) == 0 {
		return nil, nil
	}
	if depth > maxJumps {
		return nil, Errorf(Final, "ProxyJump leads round in a circle; give the jump host \"ProxyJump none\" in ssh_config")
	}
	hop, before := hops[len(hops)-1], hops[:len(hops)-1]
	if len(before) == 0 { // only the first hop's own ProxyJump counts
		var err error
		if before, err = hop.Jumps(); err != nil {
			return nil, err
		}
	}
	via, err := c.jump(ctx, before, depth+1)
	if err != nil {
		return nil, err
	}
	route := routeTo(hop, via)
	l, err := c.jumps.get(route, func(string) (*link, error) {
		l, err := c.login(ctx, hop, via, io.Discard)
		if err != nil {
			if kind := KindOf(err); kind != Final && kind != Unsupported {
				c.jumps.forget(route)
			}
			return nil, err
		}
		context.AfterFunc(c.lifetime, func() { _ = l.socket.Close() })
		go func() {
			_ = l.Wait()
			c.jumps.forget(route)
		}()
		return l, nil
	})
	if err != nil {
		return nil, fmt.Errorf("jump host %s: %w", hop.Alias, err)
	}
	return l, nil
}

func routeTo(t *sshconfig.Target, via *link) string {
	route := fmt.Sprintf("%s@%s:%d", t.User(), t.Alias, t.Port())
	if via != nil {
		return via.route + "," + route
	}
	return route
}

// login connects to a target, directly if via is nil, checks its key and authenticates.
func (c *Client) login(ctx context.Context, t *sshconfig.Target, via *link, banner io.Writer) (*link, error) {
	if setting := t.Unsupported(); setting != "" {
		return nil, Errorf(Unsupported, "the built-in SSH client lacks %s", setting)
	}
	socket, err := c.dial(ctx, t, via)
	if err != nil {
		return nil, explain(err)
	}
	var client *ssh.Client
	done := make(chan error, 1)
	go func() { // closing the socket would not interrupt a wait for ssh-agent
		var err error
		client, err = c.handshake(t, socket, banner)
		done <- err
	}()
	select {
	case err = <-done:
	case <-ctx.Done():
		err = Errorf(Down, "the port is open but the SSH login does not finish")
	}
	if err != nil {
		_ = socket.Close()
		return nil, err
	}
	return &link{client, socket, routeTo(t, via)}, nil
}

func (c *Client) handshake(t *sshconfig.Target, socket net.Conn, banner io.Writer) (*ssh.Client, error) {
	trust, err := c.trusts.get(routeTo(t, nil), func(string) (*trust, error) { return c.trustIn(t) })
	if err != nil {
		return nil, err
	}
	l, have := &login{target: t}, ssh.SupportedAlgorithms()
	config := &ssh.ClientConfig{
		Config: ssh.Config{
			KeyExchanges: t.Algorithms("kexalgorithms", keyExchanges),
			Ciphers:      t.Algorithms("ciphers", have.Ciphers),
			MACs:         t.Algorithms("macs", have.MACs),
		},
		User:              t.User(),
		HostKeyCallback:   trust.check,
		HostKeyAlgorithms: trust.algorithms(),
		BannerCallback:    func(text string) error { _, err := io.WriteString(banner, text); return err },
		AuthCallback:      func(state *ssh.ClientAuthContext) (ssh.AuthMethod, error) { return l.step(c, state) },
	}
	if min(len(config.KeyExchanges), len(config.Ciphers), len(config.MACs), len(config.HostKeyAlgorithms)) == 0 {
		return nil, Errorf(Unsupported, "the built-in SSH client has none of the algorithms that ssh_config allows")
	}
	conn, channels, requests, err := ssh.NewClientConn(socket, t.HostName(), config)
	switch {
	case err == nil:
		return ssh.NewClient(conn, channels, requests), nil
	case l.methods != nil:
		return nil, l.refusal(err)
	}
	return nil, explain(err)
}

func (c *Client) dial(ctx context.Context, t *sshconfig.Target, via *link) (net.Conn, error) {
	port := strconv.Itoa(t.Port())
	if via != nil {
		channel, err := via.DialContext(ctx, "tcp", net.JoinHostPort(t.HostName(), port))
		if err != nil {
			return nil, err
		}
		// Closing a channel needs the jump host's help. Closing a pipe to it does not.
		near, far := net.Pipe()
		go relay(far, channel)
		go relay(channel, far)
		return near, nil
	}
	addresses, err := c.Lookup(ctx, t)
	dialer := net.Dialer{Timeout: synTimeout}
	for _, address := range addresses {
		conn, dialErr := dialer.DialContext(ctx, "tcp", net.JoinHostPort(address.String(), port))
		if dialErr == nil {
			return conn, nil
		}
		if err == nil {
			err = dialErr
		}
	}
	return nil, err
}

func relay(to io.WriteCloser, from io.Reader) {
	_, _ = io.Copy(to, from)
	_ = to.Close()
}
