package bootstrap

import (
	"context"
	"errors"
	"fmt"
	"os"
)

// ErrNoLauncher says that nothing started this process as part of a job.
var ErrNoLauncher = errors.New("not started by a launcher")

// foreignLaunchers are the launchers that the library cannot join, each known by a variable that it sets.
// Under one of them, running as a job of one rank would be a silent mistake.
var foreignLaunchers = []struct{ variable, launcher, remedy string }{
	{"GORUN_RANK", "gorun, but " + AgentVariable + " was lost on the way", "pass gorun's variables on to the program unchanged"},
	{"OMPI_COMM_WORLD_RANK", "Open MPI's mpirun", "replace the word mpirun by gorun"},
	{"PMIX_RANK", "a PMIx launcher", "use gorun, or srun --mpi=pmi2"},
	{"PMI_PORT", "a launcher that offers PMI on a port", "use gorun, or mpiexec without -pmi-port"},
	{"PMI_RANK", "a PMI launcher, but PMI_FD is not set", "use gorun, or pass that variable and its descriptor on to the program"},
	{"TORCHELASTIC_RUN_ID", "torchrun", "use gorun --torch"},
	{"SLURM_STEP_NUM_TASKS", "srun", "add --mpi=pmi2, or use gorun in the allocation"},
}

// Join enters the job that this process was started in. ctx bounds only the joining.
func Join(ctx context.Context) (*Member, error) {
	socket := os.Getenv(AgentVariable)
	if os.Getenv("PMI_FD") != "" && (socket == "" || launcherInsideGorun()) {
		return joinPMI(ctx)
	}
	if socket != "" {
		return joinAgent(ctx, socket)
	}
	for _, foreign := range foreignLaunchers {
		// A step of one task is also how srun gives people a shell.
		if value := os.Getenv(foreign.variable); value != "" && (foreign.launcher != "srun" || value != "1") {
			return nil, fmt.Errorf("cannot join a job started by %s (%s is set): %s; or unset the launcher's variables to run the program alone",
				foreign.launcher, foreign.variable, foreign.remedy)
		}
	}
	reportAlone(ctx)
	return nil, ErrNoLauncher
}

// launcherInsideGorun says whether a rank of gorun's ran another launcher, which started this process.
func launcherInsideGorun() bool {
	return os.Getenv("PMI_SIZE") != os.Getenv("GORUN_SIZE") && os.Getenv("GORUN_SIZE") != ""
}
