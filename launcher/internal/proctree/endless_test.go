package proctree

import (
	"strings"
	"testing"
)

func TestSSHRunsNoCommand(t *testing.T) {
	if !sshRunsNoCommand([]string{"ssh: /tmp/socket [mux]", ""}) {
		t.Error("a ControlMaster was not recognized")
	}
	for line, want := range map[string]bool{
		"ssh -fN node2":                          true,
		"ssh -L 6006:localhost:6006 node2 -N":    true,
		"ssh -W [node2]:22 node1":                true,
		"ssh node2 tar -N yesterday -cf out.tar": false,
		"ssh -oNumberOfPasswordPrompts=0 node2":  false,
		"ssh -l -N node2 upload":                 false,
		"ssh -- node2 -N":                        false,
		"ssh":                                    false,
	} {
		if got := sshRunsNoCommand(strings.Fields(line)); got != want {
			t.Errorf("%s: got %v, want %v", line, got, want)
		}
	}
}
