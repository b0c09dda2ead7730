package testssh

import (
	"context"
	"io"
	"net"
	"os/exec"
	"strconv"
	"syscall"
	"time"

	"golang.org/x/crypto/ssh"
)

// stopTimeout is how long a command may outlive its test.
const stopTimeout = 20 * time.Second

func (s *Server) serve(ctx context.Context, conn net.Conn, config *ssh.ServerConfig) {
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	if int(s.Connections.Add(1)) <= s.opts.HangUps {
		return
	}
	_, channels, requests, err := ssh.NewServerConn(conn, config)
	if err != nil {
		return
	}
	s.Logins.Add(1)
	go ssh.DiscardRequests(requests)
	for offer := range channels {
		switch offer.ChannelType() {
		case "session":
			s.running.Go(func() { s.session(ctx, offer) })
		case "direct-tcpip":
			s.running.Go(func() { forward(offer) })
		default:
			_ = offer.Reject(ssh.UnknownChannelType, "not served")
		}
	}
}

func (s *Server) session(ctx context.Context, offer ssh.NewChannel) {
	channel, requests, err := offer.Accept()
	if err != nil {
		return
	}
	defer channel.Close()
	for request := range requests {
		var payload struct{ Command string }
		isExec := request.Type == "exec" && ssh.Unmarshal(request.Payload, &payload) == nil
		_ = request.Reply(isExec, nil)
		if isExec {
			go ssh.DiscardRequests(requests)
			status := struct{ Code uint32 }{s.run(ctx, payload.Command, channel)}
			_ = channel.CloseWrite()
			_, _ = channel.SendRequest("exit-status", false, ssh.Marshal(status))
			return
		}
	}
}

// run returns a command's status as a shell would. Like sshd, it signals nothing when the client leaves.
func (s *Server) run(ctx context.Context, command string, channel ssh.Channel) uint32 {
	cmd := exec.CommandContext(ctx, "/bin/sh", "-c", s.opts.Profile+"\n"+command)
	cmd.Cancel, cmd.WaitDelay = nil, stopTimeout
	cmd.Dir = s.Home
	cmd.Env = append([]string{"PATH=/usr/bin:/bin", "HOME=" + s.Home}, s.opts.Env...)
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	cmd.Stdout, cmd.Stderr = channel, channel.Stderr()
	stdin, err := cmd.StdinPipe()
	if err != nil || cmd.Start() != nil {
		return 127
	}
	go relay(stdin, channel)
	_ = cmd.Wait()
	status := cmd.ProcessState.Sys().(syscall.WaitStatus)
	if status.Signaled() {
		return 128 + uint32(status.Signal())
	}
	return uint32(status.ExitStatus())
}

// forward serves ProxyJump, to loopback only.
func forward(offer ssh.NewChannel) {
	var to struct {
		Host string
		Port uint32
		Rest []byte `ssh:"rest"`
	}
	if ssh.Unmarshal(offer.ExtraData(), &to) != nil || to.Host != "127.0.0.1" {
		_ = offer.Reject(ssh.Prohibited, "only 127.0.0.1")
		return
	}
	conn, err := net.Dial("tcp", net.JoinHostPort(to.Host, strconv.Itoa(int(to.Port))))
	if err != nil {
		_ = offer.Reject(ssh.ConnectionFailed, "Connection refused")
		return
	}
	defer conn.Close()
	channel, requests, err := offer.Accept()
	if err != nil {
		return
	}
	go ssh.DiscardRequests(requests)
	go relay(conn, channel)
	relay(channel, conn)
}

func relay(to io.WriteCloser, from io.Reader) {
	_, _ = io.Copy(to, from)
	_ = to.Close()
}
