package ucx

import (
	"fmt"
	"sync"
	"unsafe"

	"github.com/ebitengine/purego"
)

const (
	library     = "libucp.so.0"
	oldestMinor = 13
)

// A function is an entry point of UCX.
type function struct {
	name string
	// parameters has a letter for each: p is a pointer, and a digit is an integer of that many bytes.
	parameters string
	address    uintptr
}

var (
	ucpGetVersion    = &function{name: "ucp_get_version", parameters: "ppp"}
	ucpConfigRead    = &function{name: "ucp_config_read", parameters: "ppp"}
	ucpConfigModify  = &function{name: "ucp_config_modify", parameters: "ppp"}
	ucpConfigRelease = &function{name: "ucp_config_release", parameters: "p"}
	ucpInitVersion   = &function{name: "ucp_init_version", parameters: "44ppp"}
	ucpCleanup       = &function{name: "ucp_cleanup", parameters: "p"}
	ucpMemMap        = &function{name: "ucp_mem_map", parameters: "ppp"}
	ucpMemUnmap      = &function{name: "ucp_mem_unmap", parameters: "pp"}

	ucpWorkerCreate         = &function{name: "ucp_worker_create", parameters: "ppp"}
	ucpWorkerDestroy        = &function{name: "ucp_worker_destroy", parameters: "p"}
	ucpWorkerQuery          = &function{name: "ucp_worker_query", parameters: "pp"}
	ucpWorkerReleaseAddress = &function{name: "ucp_worker_release_address", parameters: "pp"}
	ucpWorkerGetEfd         = &function{name: "ucp_worker_get_efd", parameters: "pp"}
	ucpWorkerArm            = &function{name: "ucp_worker_arm", parameters: "p"}
	ucpWorkerProgress       = &function{name: "ucp_worker_progress", parameters: "p"}

	ucpEpCreate = &function{name: "ucp_ep_create", parameters: "ppp"}
	ucpEpFlush  = &function{name: "ucp_ep_flush_nbx", parameters: "pp"}
	ucpEpClose  = &function{name: "ucp_ep_close_nbx", parameters: "pp"}

	ucpTagSend    = &function{name: "ucp_tag_send_nbx", parameters: "pp88p"}
	ucpTagRecv    = &function{name: "ucp_tag_recv_nbx", parameters: "pp888p"}
	ucpTagProbe   = &function{name: "ucp_tag_probe_nb", parameters: "p884p"}
	ucpTagMsgRecv = &function{name: "ucp_tag_msg_recv_nbx", parameters: "pp8pp"}

	ucpRequestCheckStatus = &function{name: "ucp_request_check_status", parameters: "p"}
	ucpRequestCancel      = &function{name: "ucp_request_cancel", parameters: "pp"}
	ucpRequestFree        = &function{name: "ucp_request_free", parameters: "p"}

	ucsStatusString = &function{name: "ucs_status_string", parameters: "1"}

	// The version comes first, since it says why any other is missing.
	functions = []*function{
		ucpGetVersion, ucpConfigRead, ucpConfigModify, ucpConfigRelease, ucpInitVersion, ucpCleanup, ucpMemMap, ucpMemUnmap,
		ucpWorkerCreate, ucpWorkerDestroy, ucpWorkerQuery, ucpWorkerReleaseAddress, ucpWorkerGetEfd, ucpWorkerArm, ucpWorkerProgress,
		ucpEpCreate, ucpEpFlush, ucpEpClose, ucpTagSend, ucpTagRecv, ucpTagProbe, ucpTagMsgRecv,
		ucpRequestCheckStatus, ucpRequestCancel, ucpRequestFree, ucsStatusString,
	}
)

var (
	statusString func(outcome) string
	// ignoreFailure is every endpoint's error handler, without which UCX logs an error. A failure shows in the requests.
	ignoreFailure uintptr
)

var loaded = sync.OnceValue(func() error {
	if err := exportSettings(); err != nil {
		return err
	}
	return load(library)
})

func load(path string) error {
	lib, err := purego.Dlopen(path, purego.RTLD_NOW|purego.RTLD_LOCAL)
	if err != nil {
		return fmt.Errorf("UCX cannot be loaded (%w); install it, or add its folder to LD_LIBRARY_PATH", err)
	}
	for _, f := range functions {
		if f.address, err = purego.Dlsym(lib, f.name); err != nil {
			return fmt.Errorf("%s lacks %s; install UCX 1.%d or later", path, f.name, oldestMinor)
		}
		if f == ucpGetVersion {
			var major, minor, release uint32
			f.call(uintptr(unsafe.Pointer(&major)), uintptr(unsafe.Pointer(&minor)), uintptr(unsafe.Pointer(&release)))
			if major == 1 && minor < oldestMinor {
				return fmt.Errorf("UCX 1.%d is too old; install 1.%d or later", minor, oldestMinor)
			}
		}
	}
	purego.RegisterFunc(&statusString, ucsStatusString.address)
	ignoreFailure = purego.NewCallback(func() {})
	return nil
}

//go:uintptrescapes
func (f *function) call(args ...uintptr) uintptr {
	if len(args) != len(f.parameters) {
		panic("ucx: wrong number of arguments to " + f.name)
	}
	result, _, _ := purego.SyscallN(f.address, args...)
	return result
}

// run calls a function that returns an outcome.
//
//go:uintptrescapes
func (f *function) run(args ...uintptr) error {
	if result := outcome(f.call(args...)); result != success {
		return fmt.Errorf("%s: %w", f.name, result)
	}
	return nil
}

// An outcome is a ucs_status_t. The negative ones are errors.
type outcome int8

const (
	success    outcome = 0
	inProgress outcome = 1
	busy       outcome = -15
	lastError  outcome = -100
)

func (o outcome) Error() string { return statusString(o) }
