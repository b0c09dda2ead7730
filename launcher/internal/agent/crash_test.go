package agent

import (
	"strings"
	"syscall"
	"testing"
)

func TestACrashShowsItsCauseAndThatTheRanksHaveEnded(t *testing.T) {
	t.Parallel()
	shared, _ := shareLogins(t)
	for name, dial := range map[string]dialFunc{"its own login": dialLocal(t), "a shared login": shared} {
		j := setUp(t, dial, echoer).start()
		_ = syscall.Kill(j.process().PID, syscall.SIGILL) // Go's runtime prints the cause, and then every stack
		if loss := j.awaitLoss(); !loss.Clean || !strings.Contains(loss.Reason, "SIGILL: illegal instruction") {
			t.Errorf("on %s, the loss is %+v", name, loss)
		}
	}
}
