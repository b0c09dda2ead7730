package bootstrap

import (
	"context"
	"errors"
	"fmt"
	"os"
)

// ErrNoLauncher says that nothing started this process as part of a job.
var ErrNoLauncher = errors.New("not started by a launcher")

// rankVariables are set by launchers. Where one is set, a job of one rank would be a silent mistake.
var rankVariables = []string{"GORUN_RANK", "PMI_RANK", "PMIX_RANK", "OMPI_COMM_WORLD_RANK", "SLURM_STEP_NUM_TASKS", "TORCHELASTIC_RUN_ID"}

// Join enters the job that this process was started in. ctx bounds only the joining.
func Join(ctx context.Context) (*Member, error) {
	if socket := os.Getenv(AgentVariable); socket != "" {
		return joinAgent(ctx, socket)
	}
	for _, name := range rankVariables {
		if value, ok := os.LookupEnv(name); ok && (name != "SLURM_STEP_NUM_TASKS" || value != "1") {
			return nil, fmt.Errorf("%s is set, but there is no launcher to join: start the program with gorun, or unset %[1]s to run it alone", name)
		}
	}
	return nil, ErrNoLauncher
}
