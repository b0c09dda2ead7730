package jobtest

import (
	"syscall"
	"testing"
)

func TestIgnoredSignalsStayIgnored(t *testing.T) {
	t.Parallel()
	s := localSite(t)
	launch := s.script(`trap 'echo got USR1' USR1; trap 'echo got USR2' USR2; echo ready; ` + awaitGo)
	j := s.command("sh", append([]string{"-c", `trap '' HUP INT QUIT TERM TSTP USR1; exec "$@"`, "sh"}, launch.Args...)...)
	j.begin().await("ready", 6)
	for _, ignored := range []syscall.Signal{syscall.SIGHUP, syscall.SIGINT, syscall.SIGQUIT, syscall.SIGTERM, syscall.SIGTSTP, syscall.SIGUSR1} {
		j.signal(ignored)
	}
	j.signal(syscall.SIGUSR2).await("got USR2", 6).release().wantCleanExit(0).wantPrinted("got USR1", 0)
}
