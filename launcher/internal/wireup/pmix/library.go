package pmix

import (
	"errors"
	"fmt"
	"os"
	"os/signal"
	"slices"
	"strings"
	"sync"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/gorun-hpc/gorun/internal/dl"
	"github.com/gorun-hpc/gorun/internal/hostnet"
	"github.com/gorun-hpc/gorun/launcher/internal/wireup/mpi"
)

const systemLibrary = "libpmix.so.2"

// library is the one libpmix of this process. It is never finalized: not every version can start
// twice, so a restarted job is a new namespace in the same server, and its files go with the job's directory.
var library struct {
	sync.Mutex
	path string // empty until the server runs

	init                func(module, infos uintptr, count int) status
	registerNamespace   func(name string, localSize int32, infos uintptr, count int, done, token uintptr) status
	deregisterNamespace func(name uintptr, done, token uintptr)
	registerClient      func(client uintptr, uid, gid uint32, object, done, token uintptr) status
	setupFork           func(client *proc, environment ***byte) status
	requestModex        func(client uintptr, done, token uintptr) status
}

// startLibrary starts the server, unless an earlier attempt has. Its files go in dir.
func (s *Server) startLibrary(dir string) error {
	library.Lock()
	defer library.Unlock()
	if library.path != "" {
		return nil
	}
	processes := s.agent.Processes()
	path, err := load(processes)
	if err != nil {
		return err
	}
	for _, variable := range os.Environ() {
		if name, _, _ := strings.Cut(variable, "="); strings.HasPrefix(name, "PMIX_SERVER_") || strings.HasPrefix(name, "PMIX_MCA_ptl") {
			dl.C().Unsetenv(name)
		}
	}
	dl.C().Setenv("PMIX_MCA_gds", "hash", 1)     // the shared-memory stores differ between versions
	dl.C().Setenv("PMIX_MCA_plog", "default", 1) // hand ranks' messages to us
	dl.C().Setenv("PMIX_MCA_psec", "native", 1)
	// The library writes to dying ranks from a thread of its own, where an unclaimed SIGPIPE is fatal.
	signal.Notify(make(chan os.Signal, 1), unix.SIGPIPE)

	var kept arena
	settings := []info{
		kept.text("pmix.srvr.tmpdir", dir),
		kept.text("pmix.sys.tmpdir", dir),
		kept.text("pmix.hname", s.node),
		kept.text("pmix.srv.nspace", serverNamespace),
		number("pmix.srv.rank", typeRank, s.first.HubNumber(s.first.Self)),
	}
	// The library can explore the machine once for all ranks, but Open MPI 5 crashes if it cannot open the resulting file.
	if !slices.ContainsFunc(processes, func(pid int) bool { return isHiddenFrom(pid, dir) }) {
		settings = append(settings, number("pmix.srvr.share", typeBool, 1))
	}
	if s.first.Ports != (hostnet.PortRange{}) {
		free, err := listen(s.first)
		if err != nil {
			return fmt.Errorf("finding a port for %s: %w", path, err)
		}
		settings = append(settings, number("pmix.tcp.ipv4", typeInt, int(hostnet.PortOf(free))))
		_ = free.Close()
	}
	if result := library.init(place(&kept, module()...), place(&kept, settings...), len(settings)); result != success {
		return fmt.Errorf("the PMIx server in %s failed to start, with status %d", path, result)
	}
	library.path = path
	return nil
}

// isHiddenFrom reports whether a living process lacks one of the host's paths, as in a container that has its own /tmp.
func isHiddenFrom(pid int, path string) bool {
	root := fmt.Sprintf("/proc/%d/root/", pid)
	return unix.Access(root+path, unix.F_OK) == unix.ENOENT && unix.Access(root, unix.F_OK) == nil
}

// load opens the libpmix that a rank has mapped, since versions differ at the edges, or else the system's.
func load(processes []int) (string, error) {
	paths := []string{systemLibrary}
	if own := mpi.MappedLibrary(processes, "libpmix.so"); own != "" {
		paths = []string{own, systemLibrary}
	}
	var failures []string
	for _, path := range paths {
		handle, err := bind(path)
		if err == nil {
			return path, screenClients(handle)
		}
		failures = append(failures, err.Error())
	}
	return "", fmt.Errorf("the program needs a PMIx server, but libpmix cannot be loaded (%s); "+
		"install it on this host (libpmix2 on Debian, pmix on Red Hat), "+
		"or put its directory in the LD_LIBRARY_PATH of a login there", strings.Join(failures, "; "))
}

func bind(path string) (dl.Library, error) {
	handle, err := mpi.OpenLibrary(path)
	if err != nil {
		return handle, err
	}
	return handle, errors.Join(
		handle.Bind("PMIx_server_init", &library.init),
		handle.Bind("PMIx_server_register_nspace", &library.registerNamespace),
		handle.Bind("PMIx_server_deregister_nspace", &library.deregisterNamespace),
		handle.Bind("PMIx_server_register_client", &library.registerClient),
		handle.Bind("PMIx_server_setup_fork", &library.setupFork),
		handle.Bind("PMIx_server_dmodex_request", &library.requestModex),
	)
}

// libraryAddress returns where the library itself listens, which it tells only through a client's environment.
func libraryAddress(client proc) (string, error) {
	var list **byte
	if result := library.setupFork(&client, &list); result != success || list == nil {
		return "", fmt.Errorf("%s cannot describe its server, with status %d", library.path, result)
	}
	defer dl.C().Free(unsafe.Pointer(list))
	address := ""
	for entry := list; *entry != nil; entry = (**byte)(unsafe.Add(unsafe.Pointer(entry), unsafe.Sizeof(*entry))) {
		if variable := unix.BytePtrToString(*entry); strings.HasPrefix(variable, "PMIX_SERVER_URI") {
			if _, after, ok := strings.Cut(variable, ";tcp4://"); ok {
				address = after
			}
		}
		dl.C().Free(unsafe.Pointer(*entry))
	}
	if address == "" {
		return "", fmt.Errorf("%s does not listen on IPv4; check its ptl settings", library.path)
	}
	return address, nil
}
