package agent

import (
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// arguments returns a rank's command. As under torchrun, $local_rank and ${local_rank} stand for its local rank,
// and $$ for a dollar sign. An argument with neither name stays as it is, since a shell has its own use for $$.
func (s *step) arguments(r *rank, args []string) []string {
	if !s.job.setup.Torchrun || s.layout.World > 0 {
		return args
	}
	args = slices.Clone(args)
	for i, arg := range args {
		if !strings.Contains(arg, "$local_rank") && !strings.Contains(arg, "${local_rank}") {
			continue
		}
		args[i] = regexp.MustCompile(`\$(?:\$|local_rank\b|\{local_rank\})`).ReplaceAllStringFunc(arg, func(macro string) string {
			if macro == "$$" {
				return "$"
			}
			return strconv.Itoa(slices.Index(s.ranks, r))
		})
	}
	return args
}
