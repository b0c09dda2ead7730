package main

import (
	"cmp"
	"fmt"
	"regexp"
	"strings"
)

// torchrun is started on each node, and gorun once for all. This file tells a line that is one node's part of a job.

// readNodeVariables takes the number of nodes from torchrun's variable, as Kubeflow sets it, unless a flag has given that.
// On a line that is not for PyTorch the variable is left alone, since the ranks may be torchruns themselves.
func (inv *invocation) readNodeVariables() error {
	t, first := &inv.torchrun, inv.sections[0]
	bareScript := first.ranks == 0 && len(first.args) > 0 && strings.HasSuffix(first.args[0], ".py")
	if !inv.job.Placement.Policy.Torch && !bareScript {
		return nil
	}
	if nodes := inv.getenv("PET_NNODES"); nodes != "" && t.maxNodes == 0 {
		t.nodesOrigin = "$PET_NNODES"
		if err := t.setNodes(nodes); err != nil {
			return fmt.Errorf("$PET_NNODES %.80q: %w%s", nodes, err, ignoreAdvice("PET_NNODES"))
		}
	}
	t.endpoint = cmp.Or(t.endpoint, inv.getenv("PET_RDZV_ENDPOINT"), inv.getenv("PET_MASTER_ADDR"))
	if rank := inv.getenv("PET_NODE_RANK"); rank != "" && t.maxNodes > 1 && !inv.flags.Changed("node-rank") {
		if err := inv.setNodeRank(rank); err != nil {
			return fmt.Errorf("$PET_NODE_RANK %.80q: %w%s", rank, err, ignoreAdvice("PET_NODE_RANK"))
		}
	}
	return nil
}

// refuseOneOfManyNodes fails if the line expects other nodes to join it, and gorun has been given none.
func (inv *invocation) refuseOneOfManyNodes() error {
	t, first := inv.torchrun, inv.sections[0]
	hostsAreTyped := first.hosts != nil || first.hostfile != "" || inv.job.Placement.File != nil
	joinable := t.endpoint != "" && !strings.HasSuffix(t.endpoint, ":0") // no other node could know a port that the kernel chooses
	expectsOthers := t.minNodes > 1 || t.maxNodes > 1 && joinable
	if !expectsOthers || hostsAreTyped || len(inv.listedHosts()) > 1 {
		return nil
	}
	line := append(strings.Fields("gorun "+inv.flags.Name()), "--host", "HOST1,HOST2")
	for _, arg := range inv.args {
		line = append(line, quoteForShell(arg))
	}
	return fmt.Errorf("%s asks for other nodes, but gorun knows of only one, and a gorun on each would train alone. To use one node, give --nnodes 1. "+
		"Otherwise run gorun once, in a scheduler's allocation or with every host named:\n  %s", cmp.Or(t.nodesOrigin, "--nnodes"), strings.Join(line, " "))
}

func quoteForShell(word string) string {
	if regexp.MustCompile(`^[\w./:=,@%+-]+$`).MatchString(word) {
		return word
	}
	return "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
}
