package e2e

import (
	"strings"
	"testing"

	"github.com/gorun-hpc/gorun/internal/rig/fakenvml"
	"github.com/gorun-hpc/gorun/internal/rig/testenv"
)

func TestEachRunsOnceOnEveryHost(t *testing.T) {
	s := newSite(t, "node1", "node2", "node3")
	s.giveHosts(map[string]fakenvml.Host{"node1": hostWith(fakenvml.Card{MemoryUsed: 70 << 30}), "node2": {Stuck: true}})
	each := func(args ...string) result {
		return s.run(append([]string{"each", "-H", "node1:4,node2,node3"}, args...)...)
	}
	r := each("sh", "-c", `hostname; echo "GPUs: ${CUDA_VISIBLE_DEVICES-unset}"`).exits(0)
	r.shows("[node1] node1\n", "[node2] node2\n", "[node3] node3\n")
	if testenv.WithoutDelayNotes(r.stderr) != "" || strings.Count(r.stdout, "GPUs: unset") != strings.Count(r.stdout, "GPUs") {
		t.Errorf("the command was given GPUs, or gorun had something to say:\n%s%s", r.stdout, r.stderr)
	}
	each("sh", "-c", "printf oops >&2; exit 1").exits(1, "] oops\n", "] gorun: failed with status 1")
	s.eventually("like lines are shown once", func() bool { // on a loaded machine, a host may be too late for that
		return each("echo", "$HOME;").exits(0).stdout == "[node[1-3]] $HOME;\n"
	})
	each("sh", "-c", `[ $(hostname) != node2 ] || exit 3; hostname`).
		exits(3, "[node2] gorun: failed with status 3", "succeeded on 2 of 3 hosts; failed on node2").prints("[node1] node1", "[node3] node3")
	s.eventually("a last line is shown once even if it lacks its end", func() bool {
		return each("printf", `a\nb`).exits(0).stdout == "[node[1-3]] a\n[node[1-3]] b\n"
	})
	each("no-such-program").exits(127, "no-such-program")
	each("true", ":", "true").exits(2, "one program")
}

func TestHeavyEachDoesWithoutHostsThatCannotRunIt(t *testing.T) {
	testenv.Heavy(t)
	s := newSite(t, "node1", "node2", "node3", "node4")
	s.StopSSH(t, "node2")
	const program = "/dev/shm/tool" // each host has a /dev/shm of its own
	s.Shell(t, "node1", `printf '#!/bin/sh\necho one\n' >`+program+`; chmod +x `+program)
	s.Shell(t, "node4", `printf '#!/bin/sh\necho four\n' >`+program+`; chmod +x `+program)
	s.run("each", "-H", "node[1-4]", program).
		exits(255, "without node2", "without node3", "succeeded on 2 of 4 hosts; did not run on node[2-3]").
		prints("[node1] one", "[node4] four")
	s.run("each", "-H", "node1,node3", "sh", "-c", `[ $(hostname) = node1 ] || { kill -KILL $PPID; sleep 600; }; hostname`).
		exits(255, "succeeded on 1 of 2 hosts; failed on node3").prints("[node1] node1")
}
