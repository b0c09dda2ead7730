package jobtest

import (
	"bufio"
	"io"
	"strconv"
	"strings"
	"testing"

	"github.com/gorun-hpc/gorun/internal/rig/testenv"
)

func TestHeavyUnfinishedLinesHaveATotalForTheHost(t *testing.T) {
	testenv.Heavy(t)
	t.Parallel()
	s := localSite(t)
	j := s.gorun("--host=node1:64", "sh", "-c", `head -c 16000000 /dev/zero; echo written >&2; exec sleep 1000`)
	j.Stdout = io.Discard
	j.begin().await("written", 64)
	kib, _ := strconv.Atoi(procField(s.agentOf(0), "VmHWM"))
	t.Logf("the agent's peak memory: %d MiB", kib>>10)
	if kib == 0 || kib > 256<<10 {
		t.Error("want at most 256 MiB")
	}
	_ = j.Process.Kill()
	s.wantNothingLeft()
}

func TestHeavyLongLinesStayWholeBeyondTheHostsTotal(t *testing.T) {
	testenv.Heavy(t)
	t.Parallel()
	const ranks, length = 24, 4_000_000
	j := localSite(t).gorun("--host=node1:"+strconv.Itoa(ranks), "sh", "-c", "head -c "+strconv.Itoa(length)+" /dev/zero; echo")
	whole := 0
	for lines := bufio.NewReader(j.beginWithUnreadOutput()); ; {
		line, err := lines.ReadString('\n')
		if err != nil {
			break
		}
		if strings.Count(line, "\x00") == length {
			whole++
		}
	}
	j.wantCleanExit(0)
	if whole != ranks {
		t.Errorf("%d lines came whole, want %d", whole, ranks)
	}
}
