package pmix

import (
	"errors"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"strings"
	"sync"
	"unsafe"

	"github.com/ebitengine/purego"
	"golang.org/x/sys/unix"
)

const systemLibrary = "libpmix.so.2"

var libc struct {
	calloc   func(count, size uintptr) unsafe.Pointer
	free     func(block unsafe.Pointer)
	setenv   func(name, value string, overwrite int32) int32
	unsetenv func(name string) int32
}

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

// serverSettings go in the C environment, which ranks do not inherit.
var serverSettings = map[string]string{
	"PMIX_MCA_gds":  "hash", // the shared-memory stores differ between versions
	"PMIX_MCA_psec": "native",
	// Most of the start is otherwise spent on a topology that this server has no use for.
	"HWLOC_COMPONENTS":   "no_os,stop",
	"HWLOC_PLUGINS_PATH": "/dev/null",
}

// startLibrary starts the server, unless an earlier attempt has. Its files go in dir.
func startLibrary(processes func() []int, dir, host string, index int) error {
	library.Lock()
	defer library.Unlock()
	if library.path != "" {
		return nil
	}
	path, err := load(processes())
	if err != nil {
		return err
	}
	for _, variable := range os.Environ() {
		if name, _, _ := strings.Cut(variable, "="); strings.HasPrefix(name, "PMIX_SERVER_") || strings.HasPrefix(name, "PMIX_MCA_ptl") {
			libc.unsetenv(name)
		}
	}
	for name, value := range serverSettings {
		libc.setenv(name, value, 1)
	}
	// The library writes to dying ranks from a thread of its own, where an unclaimed SIGPIPE is fatal.
	signal.Notify(make(chan os.Signal, 1), unix.SIGPIPE)

	var kept arena
	settings := []info{
		kept.text("pmix.srvr.tmpdir", dir),
		kept.text("pmix.sys.tmpdir", dir),
		kept.text("pmix.hname", host),
		kept.text("pmix.srv.nspace", serverNamespace),
		number("pmix.srv.rank", typeRank, index),
	}
	if result := library.init(place(&kept, module()...), place(&kept, settings...), len(settings)); result != success {
		return fmt.Errorf("the PMIx server in %s failed to start, with status %d", path, result)
	}
	library.path = path
	return nil
}

// load opens the libpmix that a rank has mapped, since versions differ at the edges, or else the system's.
func load(processes []int) (string, error) {
	paths := []string{systemLibrary}
	if own := mappedLibrary(processes); own != "" {
		paths = []string{own, systemLibrary}
	}
	var failures []string
	for _, path := range paths {
		err := bind(path)
		if err == nil {
			return path, nil
		}
		failures = append(failures, err.Error())
	}
	return "", fmt.Errorf("the program needs a PMIx server, but libpmix cannot be loaded (%s); install it on this host (libpmix2 on Debian, pmix on Red Hat), "+
		"or put its directory in the LD_LIBRARY_PATH of a login there", strings.Join(failures, "; "))
}

func mappedLibrary(processes []int) string {
	for _, pid := range processes {
		maps, _ := os.ReadFile(fmt.Sprintf("/proc/%d/maps", pid)) // it may have exited
		for line := range strings.Lines(string(maps)) {
			if _, path, ok := strings.Cut(strings.TrimSuffix(line, "\n"), " /"); ok && strings.HasPrefix(filepath.Base(path), "libpmix.so") {
				return "/" + path
			}
		}
	}
	return ""
}

func bind(path string) error {
	// Global, because the library's plugins look for its symbols there.
	handle, err := purego.Dlopen(path, purego.RTLD_LAZY|purego.RTLD_GLOBAL)
	if err != nil {
		return err
	}
	return errors.Join(
		symbol(purego.RTLD_DEFAULT, "calloc", &libc.calloc),
		symbol(purego.RTLD_DEFAULT, "free", &libc.free),
		symbol(purego.RTLD_DEFAULT, "setenv", &libc.setenv),
		symbol(purego.RTLD_DEFAULT, "unsetenv", &libc.unsetenv),
		symbol(handle, "PMIx_server_init", &library.init),
		symbol(handle, "PMIx_server_register_nspace", &library.registerNamespace),
		symbol(handle, "PMIx_server_deregister_nspace", &library.deregisterNamespace),
		symbol(handle, "PMIx_server_register_client", &library.registerClient),
		symbol(handle, "PMIx_server_setup_fork", &library.setupFork),
		symbol(handle, "PMIx_server_dmodex_request", &library.requestModex),
	)
}

func symbol[F any](handle uintptr, name string, function *F) error {
	address, err := purego.Dlsym(handle, name)
	if err == nil {
		purego.RegisterFunc(function, address)
	}
	return err
}

// libraryAddress returns where the library itself listens, which it tells only through a client's environment.
func libraryAddress(client proc) (string, error) {
	var list **byte
	if result := library.setupFork(&client, &list); result != success || list == nil {
		return "", fmt.Errorf("%s cannot describe its server, with status %d", library.path, result)
	}
	defer libc.free(unsafe.Pointer(list))
	address := ""
	for entry := list; *entry != nil; entry = (**byte)(unsafe.Add(unsafe.Pointer(entry), unsafe.Sizeof(*entry))) {
		if variable := unix.BytePtrToString(*entry); strings.HasPrefix(variable, "PMIX_SERVER_URI") {
			if _, after, ok := strings.Cut(variable, ";tcp4://"); ok {
				address = after
			}
		}
		libc.free(unsafe.Pointer(*entry))
	}
	if address == "" {
		return "", fmt.Errorf("%s does not listen on IPv4; check its ptl settings", library.path)
	}
	return address, nil
}
