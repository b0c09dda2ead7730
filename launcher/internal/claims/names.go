package claims

import (
	"bytes"
	"cmp"
	"fmt"
	"hash/crc32"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/gorun-hpc/gorun/internal/text"
	"github.com/gorun-hpc/gorun/mapping/topology"
)

// longestItem is what a socket's 107 bytes leave for a GPU's name, a job's name or a list.
const longestItem = 50

// names makes and reads the names of sockets. Other releases of gorun run beside this one, so their form is fixed.
// Times are Unix times in milliseconds.
//
//	@gorun/claim/SCOPE/turn                              the host's lock
//	@gorun/claim/SCOPE/JOB.UID.PID/gpu/NAME
//	@gorun/claim/SCOPE/JOB.UID.PID/cpu/LIST
//	@gorun/claim/SCOPE/JOB.UID.PID/bell                  where a holder of borrowed CPUs is notified of new claims
//	@gorun/claim/SCOPE/JOB.UID.PID/since/TICKET.TIME     only with GPUs, as is the next
//	@gorun/claim/SCOPE/JOB.UID.PID/name/TEXT
//
//	@gorun/queue/SCOPE/JOB.UID.PID/at/TICKET.TIME.COUNT.TOTAL    a waiter's place, where it is also notified
//	@gorun/queue/SCOPE/JOB.UID.PID/gpus/KEY,KEY...
//	@gorun/queue/SCOPE/JOB.UID.PID/until/TIME                    when the place lapses
//	@gorun/queue/SCOPE/JOB.UID.PID/name/TEXT
type names struct {
	claims, queue string // the prefixes, up to JOB
	job, holder   string // JOB, and "JOB.UID.PID/"
	jobName       string
}

func newNames(scope, job, name string) names {
	n := names{claims: "@gorun/claim/" + digest(scope) + "/", queue: "@gorun/queue/" + digest(scope) + "/", job: digest(job)}
	n.holder = fmt.Sprintf("%s.%d.%d/", n.job, os.Getuid(), os.Getpid())
	name = text.Printable(name)
	n.jobName = strings.ToValidUTF8(name[:min(len(name), longestItem)], "")
	return n
}

func digest(s string) string { return fmt.Sprintf("%08x", crc32.ChecksumIEEE([]byte(s))) }

// GPUName returns the same name for a GPU in every job, whichever of the host's GPUs each can see.
func GPUName(g topology.GPU) string {
	name := cmp.Or(g.UUID, g.PCI, strconv.Itoa(g.Index))
	return name[max(len(name)-longestItem, 0):]
}

// A GPUKey is short for a GPU's name, so that a long queue takes few sockets.
type GPUKey string

// KeyOf returns the key for a name from GPUName.
func KeyOf(name string) GPUKey { return GPUKey(digest(name)) }

func (n names) lock() string { return n.claims + "turn" }

func (n names) claimListener() string { return n.claims + n.holder + "bell" }

// ofClaim returns the names of a claim's sockets, apart from its listener.
func (n names) ofClaim(want Request, since time.Time) []string {
	prefix := n.claims + n.holder
	all := ofList(prefix+"cpu/", want.CPUs.String())
	for _, gpu := range want.GPUs {
		all = append(all, prefix+"gpu/"+gpu)
	}
	if len(want.GPUs) > 0 {
		all = append(all, fmt.Sprintf("%ssince/%d.%d", prefix, want.Ticket, since.UnixMilli()))
		all = append(all, ofList(prefix+"name/", n.jobName)...)
	}
	return all
}

// ofPlace returns the names of the sockets that show a place in the queue.
func (n names) ofPlace(need Need, since, until time.Time) (all []string, listener string) {
	prefix := n.queue + n.holder
	keys := text.Join(need.GPUs, ",", func(key GPUKey) string { return string(key) })
	all = slices.Concat(ofList(prefix+"gpus/", keys), ofList(prefix+"name/", n.jobName))
	all = append(all, fmt.Sprintf("%suntil/%d", prefix, until.UnixMilli()))
	return all, fmt.Sprintf("%sat/%d.%d.%d.%d", prefix, need.Ticket, since.UnixMilli(), need.Count, need.Total)
}

// ofList returns the names that spell a list with commas. A long list takes several, and an empty one none.
func ofList(prefix, list string) (all []string) {
	for list != "" {
		end := len(list)
		if end > longestItem {
			end = strings.LastIndexByte(list[:longestItem], ',')
		}
		all, list = append(all, prefix+list[:end]), strings.TrimPrefix(list[end:], ",")
	}
	return all
}

// others lists the other jobs.
func (n names) others() (Others, error) {
	file, err := os.Open("/proc/net/unix")
	if err != nil {
		return Others{}, err
	}
	defer file.Close()
	// The kernel can lose its place between two reads if sockets close meanwhile, so a large buffer keeps the reads few.
	table := bytes.NewBuffer(make([]byte, 0, 16<<10))
	if _, err := table.ReadFrom(file); err != nil {
		return Others{}, err
	}
	return n.parse(table.String(), time.Now()), nil
}

// parse reads the kernel's table of sockets. It skips names that it does not understand, and places that have lapsed.
func (n names) parse(table string, now time.Time) (others Others) {
	claims, places := map[string][]string{}, map[string][]string{} // the items of each JOB.UID.PID
	for line := range strings.Lines(table) {
		start := strings.Index(line, " @")
		if start < 0 {
			continue
		}
		name := strings.TrimSpace(line[start:])
		if rest, ok := strings.CutPrefix(name, n.claims); ok {
			holder, item, _ := strings.Cut(rest, "/")
			claims[holder] = append(claims[holder], item)
		} else if rest, ok := strings.CutPrefix(name, n.queue); ok {
			holder, item, _ := strings.Cut(rest, "/")
			places[holder] = append(places[holder], item)
		}
	}
	for holder, items := range claims {
		if job, ok := n.parseJob(holder); ok {
			others.Claims = append(others.Claims, parseClaim(job, n.claims+holder+"/", items))
		}
	}
	for holder, items := range places {
		job, ok := n.parseJob(holder)
		w := parsePlace(job, n.queue+holder+"/", items)
		if ok && w.Ticket > 0 && (w.until.IsZero() || w.until.After(now)) { // until is missing during a renewal
			others.Waiters = append(others.Waiters, w)
		}
	}
	byProcess := func(a, b Job) int { return cmp.Or(cmp.Compare(a.PID, b.PID), cmp.Compare(a.ID, b.ID)) }
	slices.SortFunc(others.Claims, func(a, b Claim) int { return byProcess(a.Job, b.Job) })
	slices.SortFunc(others.Waiters, func(a, b Waiter) int { return cmp.Or(cmp.Compare(a.Ticket, b.Ticket), byProcess(a.Job, b.Job)) })
	return others
}

// parseJob reads JOB.UID.PID, and reports whether that is another job.
func (n names) parseJob(holder string) (Job, bool) {
	id, rest, _ := strings.Cut(holder, ".")
	ids, ok := parseNumbers(rest, 2)
	if !ok || id == n.job {
		return Job{}, false
	}
	return Job{ID: text.Printable(id), UID: int(ids[0]), PID: int(ids[1])}, true
}

func parseClaim(job Job, prefix string, items []string) Claim {
	c := Claim{Job: job}
	for _, item := range items {
		switch kind, value, _ := strings.Cut(item, "/"); kind {
		case "gpu":
			c.GPUs = append(c.GPUs, value)
		case "cpu":
			cpus, _ := topology.ParseCPUSet(value)
			c.CPUs = c.CPUs.Union(cpus)
		case "bell":
			c.listenerName = prefix + item
		case "name":
			c.Name = text.Printable(value)
		case "since":
			if fields, ok := parseNumbers(value, 2); ok {
				c.Ticket, c.Since = fields[0], time.UnixMilli(fields[1])
			}
		}
	}
	return c
}

func parsePlace(job Job, prefix string, items []string) Waiter {
	w := Waiter{Job: job}
	for _, item := range items {
		switch kind, value, _ := strings.Cut(item, "/"); kind {
		case "gpus":
			for key := range strings.SplitSeq(value, ",") {
				w.GPUs = append(w.GPUs, GPUKey(key))
			}
		case "name":
			w.Name = text.Printable(value)
		case "until":
			if fields, ok := parseNumbers(value, 1); ok {
				w.until = time.UnixMilli(fields[0])
			}
		case "at":
			if fields, ok := parseNumbers(value, 4); ok {
				w.Ticket, w.Since, w.Count, w.Total = fields[0], time.UnixMilli(fields[1]), int(fields[2]), int(fields[3])
				w.listenerName = prefix + item
			}
		}
	}
	return w
}

// parseNumbers reads count numbers from 0 to MaxTicket, with dots between them.
func parseNumbers(list string, count int) (numbers []int64, ok bool) {
	for field := range strings.SplitSeq(list, ".") {
		number, err := strconv.ParseInt(field, 10, 64)
		if err != nil || number < 0 || number > MaxTicket {
			return nil, false
		}
		numbers = append(numbers, number)
	}
	return numbers, len(numbers) == count
}
