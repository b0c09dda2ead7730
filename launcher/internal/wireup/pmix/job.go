package pmix

import (
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/gorun-hpc/gorun/launcher/internal/wireup/mpi"
)

// A Job is one world, which is a namespace to libpmix.
type Job struct {
	mpi.Layout
	Agent mpi.Agent // nil if it has no rank here

	name          string
	firstNodeRank int
}

// nodeName makes a host's name fit for libpmix, which drops domains and gives meaning to most punctuation.
func nodeName(host string) string {
	if address, err := netip.ParseAddr(host); err != nil || !address.Is4() {
		host, _, _ = strings.Cut(host, ".")
	}
	return strings.Map(func(r rune) rune {
		if strings.ContainsRune(",;:[]% ", r) {
			return '-'
		}
		return r
	}, host)
}

// nodeNames returns a different name for each host. This host's is own, which MPI_Get_processor_name reports.
func (j Job) nodeNames(own string) []string {
	names := make([]string, len(j.Hosts))
	taken := map[string]bool{own: true, "localhost": true, "127.0.0.1": true, "": true}
	for i, host := range j.Hosts {
		if i == j.Self {
			names[i] = own
			continue
		}
		name := nodeName(host)
		for taken[name] {
			name = nodeName(strings.ReplaceAll(name, ".", "-") + "-" + strconv.Itoa(i))
		}
		names[i], taken[name] = name, true
	}
	return names
}

// A program's ranks are consecutive.
type program struct{ leader, size int }

func (j Job) programs() []program {
	programs := make([]program, slices.Max(j.ProgramOf)+1)
	for rank, i := range slices.Backward(j.ProgramOf) {
		programs[i] = program{leader: rank, size: programs[i].size + 1}
	}
	return programs
}

// programLists returns the programs' sizes and first ranks, as MPI_INFO_ENV has them.
func (j Job) programLists() (sizes, leaders string) {
	for _, p := range j.programs() {
		sizes, leaders = sizes+" "+strconv.Itoa(p.size), leaders+" "+strconv.Itoa(p.leader)
	}
	return sizes[1:], leaders[1:]
}

// describe returns everything that ranks may ask about their job. They keep their files in jobDir, within dir.
func (j Job) describe(a *arena, own, dir, jobDir string) []info {
	names := j.nodeNames(own)
	size := len(j.HostOf)
	ranksOn := make([][]string, len(j.Hosts))
	programs := j.programs()
	ranks := make([]info, size)
	for rank, host := range j.HostOf {
		nodeRank := len(ranksOn[host])
		if host == j.Self {
			nodeRank += j.firstNodeRank
		}
		facts := []info{
			number("pmix.rank", typeRank, rank), // must come first
			number("pmix.grank", typeRank, rank),
			number("pmix.appnum", typeUint32, j.ProgramOf[rank]),
			number("pmix.apprank", typeRank, rank-programs[j.ProgramOf[rank]].leader),
			number("pmix.nodeid", typeUint32, host),
			number("pmix.lrank", typeUint16, len(ranksOn[host])),
			number("pmix.nrank", typeUint16, nodeRank),
			a.text("pmix.hname", names[host]),
		}
		if binding, bound := j.Bindings[rank]; bound {
			// Without pmix.cpuset, Open MPI 5 takes a rank for unbound, and does not look for the NIC nearest to it.
			facts = append(facts, a.text("pmix.locstr", binding.Locality), a.text("pmix.cpuset", "hwloc:"+binding.CPUs))
		}
		ranks[rank] = array(a, "pmix.pdata", typeInfo, facts...)
		ranksOn[host] = append(ranksOn[host], strconv.Itoa(rank))
	}
	peers := make([]string, len(j.Hosts))
	for host, list := range ranksOn {
		peers[host] = strings.Join(list, ",")
	}
	infos := []info{
		a.text("pmix.jobid", j.name),
		number("pmix.job.size", typeUint32, size),
		number("pmix.univ.size", typeUint32, j.Universe),
		number("pmix.max.size", typeUint32, j.Universe),
		number("pmix.num.nodes", typeUint32, len(j.Hosts)),
		number("pmix.job.napps", typeUint32, len(programs)),
		a.text("pmix.nmap", strings.Join(names, ",")),
		a.text("pmix.pmap", strings.Join(peers, ";")),
	}
	if j.Self >= 0 {
		infos = append(infos,
			number("pmix.local.size", typeUint32, len(ranksOn[j.Self])),
			number("pmix.lldr", typeRank, slices.Index(j.HostOf, j.Self)),
			a.text("pmix.lpeers", peers[j.Self]),
			a.text("pmix.tmpdir", dir),
			a.text("pmix.nsdir", jobDir),
			number("pmix.tdir.rmclean", typeBool, 1),
		)
	}
	sizes, leaders := j.programLists()
	infos = append(infos, a.text("OMPI_APP_SIZES", sizes), a.text("OMPI_FIRST_RANKS", leaders))
	for i, program := range programs {
		facts := []info{
			number("pmix.appnum", typeUint32, i),
			number("pmix.app.size", typeUint32, program.size),
			number("pmix.aldr", typeRank, program.leader),
		}
		if i < len(j.Programs) {
			facts = append(facts, a.text("pmix.app.argv", strings.Join(j.Programs[i].Args, " ")))
		}
		infos = append(infos, array(a, "pmix.app.arr", typeInfo, facts...))
	}
	return append(infos, ranks...)
}

// register tells the library of the job and of the ranks that will connect to it.
func (j Job) register(own, dir string) error {
	jobDir := filepath.Join(dir, j.name)
	if j.Self >= 0 {
		if err := os.Mkdir(jobDir, 0o700); err != nil {
			return fmt.Errorf("creating the MPI job's directory: %w", err)
		}
	}
	var memory arena
	defer memory.free()
	var clients []uintptr
	for _, rank := range j.LocalRanks() {
		clients = append(clients, place(&memory, newProc(j.name, rank)))
	}
	infos := j.describe(&memory, own, dir, jobDir)
	result := <-await(func(done, token uintptr) status {
		return library.registerNamespace(j.name, int32(len(clients)), place(&memory, infos...), len(infos), done, token)
	})
	for i := 0; i < len(clients) && result == success; i++ {
		result = <-await(func(done, token uintptr) status {
			return library.registerClient(clients[i], uint32(os.Geteuid()), uint32(os.Getegid()), 0, done, token)
		})
	}
	if result != success {
		return fmt.Errorf("the PMIx server in %s refused the job, with status %d", library.path, result)
	}
	return nil
}
