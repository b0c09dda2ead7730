// Package mapping decides which host, GPUs, CPUs and NIC each rank of a job gets.
//
// Planning does no I/O, so a dry run shows exactly what a launch would do. [Request.Contacts] says which hosts the
// caller has to examine, and [Place] turns what was found on them into a [Plan]. Package planfmt prints a plan.
//
// Start reading at planner.plan, which runs these steps in order:
//
//   - resolve.go merges the flags, the mapping file and the hostfile into a job.
//   - survey.go works out which GPUs and how many slots each host offers.
//   - distribute.go chooses each rank's host. For a restart, replan.go does so.
//   - assign.go gives each rank its GPUs, and visibility.go decides which GPUs it sees.
//   - bind.go gives each rank its CPUs and its NIC.
//   - claim.go lists the GPUs that the job is to hold, and refuses those that others use.
package mapping
