package main

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/gorun-hpc/gorun/hostfile"
	"github.com/gorun-hpc/gorun/launcher"
	"github.com/gorun-hpc/gorun/mapping"
)

const mcaPrefix = "OMPI_MCA_"

// applyMCA acts on those of Open MPI's parameters that are addressed to the launcher.
func (inv *invocation) applyMCA(scheduler hostfile.Scheduler) error {
	job, settings := &inv.job, inv.mca
	if scheduler == hostfile.MPIOperator { // it says in the environment how to reach its workers
		settings = nil
		for _, entry := range os.Environ() {
			if setting, ok := strings.CutPrefix(entry, mcaPrefix); ok {
				settings = append(settings, setting)
			}
		}
		settings = append(settings, inv.mca...)
	}
	if err := applyMCAPolicy(&job.Placement.Policy, settings); err != nil {
		return err
	}
	if len(job.Interfaces) == 0 {
		job.Interfaces = mcaInterfaces(settings)
	}

	// The value lists alternatives, as in "ssh : rsh".
	client, _, _ := strings.Cut(lastValue(settings, "plm_rsh_agent", "plm_ssh_agent", "orte_rsh_agent"), ":")
	client = cmp.Or(strings.TrimSpace(client), "ssh")
	command := strings.Fields(client + " " + lastValue(settings, "plm_rsh_args", "plm_ssh_args"))
	switch {
	case len(command) == 1 && client == "ssh", job.Method == launcher.MethodLocal, job.Method == launcher.MethodSlurm:
	case job.Method == launcher.MethodSSH:
		return errors.New("the built-in client of --launcher ssh cannot take -mca's ssh agent or arguments; use --launcher openssh")
	default:
		job.SSHCommand = command
	}
	return nil
}

// applyMCAPolicy fills in what flags have left unset.
func applyMCAPolicy(policy *mapping.Policy, settings []string) error {
	switch lastValue(settings, "rmaps_base_oversubscribe") {
	case "1", "true", "yes":
		policy.Oversubscribe = true
	}
	if value := lastValue(settings, "rmaps_base_mapping_policy", "rmaps_default_mapping_policy"); value != "" && policy.MapBy == "" {
		if err := policy.SetMapBy(value); err != nil {
			return fmt.Errorf("the MCA mapping policy %.80q: %w", value, err)
		}
	}
	if value := lastValue(settings, "hwloc_base_binding_policy", "hwloc_default_binding_policy"); value != "" && policy.BindTo == "" {
		if err := policy.SetBindTo(value); err != nil {
			return fmt.Errorf("the MCA binding policy %.80q: %w", value, err)
		}
	}
	return nil
}

func mcaInterfaces(settings []string) []string {
	for _, keys := range [][]string{{"btl_tcp_if_include"}, {"oob_tcp_if_include", "prte_if_include"}} {
		if included := lastValue(settings, keys...); included != "" {
			return strings.Split(included, ",")
		}
	}
	if excluded := lastValue(settings, "btl_tcp_if_exclude", "oob_tcp_if_exclude", "prte_if_exclude"); excluded != "" {
		return strings.Split("^"+strings.ReplaceAll(excluded, ",", ",^"), ",")
	}
	return nil
}
