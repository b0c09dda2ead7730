package sharing

import (
	"fmt"
	"os/user"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/gorun-hpc/gorun/launcher/internal/claims"
	"github.com/gorun-hpc/gorun/launcher/internal/wire"
	"github.com/gorun-hpc/gorun/mapping/topology"
)

// Describe says what the other jobs hold and have reserved. uses is parallel to the machine's GPUs, and held are the
// positions that this job has claimed.
func Describe(others claims.Others, machine *topology.Machine, uses []topology.Use, held []int, now time.Time) wire.Usage {
	usage := wire.Usage{NextTicket: others.NextTicket(now), Claims: describeClaims(others.Claims, machine, now)}
	for i, reserved := range others.Reserve(namesOf(machine), held, func(position int) bool { return uses[position].Busy }) {
		slices.Sort(reserved)
		waiter := wire.Waiter{Total: others.Waiters[i].Total, Reserved: reserved}
		waiter.OtherJob, waiter.Holder = describeJob(others.Waiters[i].Job, now)
		usage.Waiters = append(usage.Waiters, waiter)
	}
	return usage
}

// describeClaims leaves out the claims that hold nothing of what the machine shows.
func describeClaims(others []claims.Claim, machine *topology.Machine, now time.Time) (described []wire.OtherClaim) {
	for _, other := range others {
		claim := wire.OtherClaim{PID: other.PID, GPUs: positionsOf(machine, other.GPUs), CPUs: other.CPUs.Intersect(machine.CPUs).IDs()}
		if len(claim.GPUs)+len(claim.CPUs) > 0 {
			claim.OtherJob, claim.Holder = describeJob(other.Job, now)
			described = append(described, claim)
		}
	}
	return described
}

// describeJob returns the facts about a job, and a phrase that names it in a message.
func describeJob(job claims.Job, now time.Time) (wire.OtherJob, string) {
	described := wire.OtherJob{ID: job.ID, User: userName(job.UID), Name: job.Name, Ticket: job.Ticket}
	if !job.Since.IsZero() {
		described.Age = max(now.Sub(job.Since), 0)
	}
	if job.Name == "" {
		return described, fmt.Sprintf("%s's gorun (pid %d)", described.User, job.PID)
	}
	return described, fmt.Sprintf("%s's job %q (pid %d)", described.User, job.Name, job.PID)
}

// userNames remembers the name of each user id, because a long queue is described often.
var userNames sync.Map

func userName(uid int) string {
	if name, known := userNames.Load(uid); known {
		return name.(string)
	}
	name := "user " + strconv.Itoa(uid)
	if account, err := user.LookupId(strconv.Itoa(uid)); err == nil {
		name = account.Username
	}
	userNames.Store(uid, name)
	return name
}

// namesOf returns the names by which claims know a machine's GPUs.
func namesOf(machine *topology.Machine) (names []string) {
	for _, gpu := range machine.GPUs {
		names = append(names, claims.GPUName(gpu))
	}
	return names
}

func namesAt(machine *topology.Machine, positions []int) (names []string) {
	for _, position := range positions {
		names = append(names, claims.GPUName(machine.GPUs[position]))
	}
	return names
}

// positionsOf finds GPUs by name, and leaves out those that the machine does not show.
func positionsOf(machine *topology.Machine, names []string) (positions []int) {
	for position, gpu := range machine.GPUs {
		if slices.Contains(names, claims.GPUName(gpu)) {
			positions = append(positions, position)
		}
	}
	return positions
}
