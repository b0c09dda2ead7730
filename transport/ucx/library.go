package ucx

import (
	"fmt"
	"sync"
	"unsafe"

	"github.com/ebitengine/purego"

	"github.com/gorun-hpc/gorun/internal/dl"
)

const (
	library     = "libucp.so.0"
	oldestMinor = 13
)

// A function is an entry point of UCX.
type function struct{ *dl.Function }

var functions dl.Table

func declare(name, parameters string) function { return function{functions.Declare(name, parameters)} }

var (
	ucpGetVersion    = declare("ucp_get_version", "ppp")
	ucpConfigRead    = declare("ucp_config_read", "ppp")
	ucpConfigModify  = declare("ucp_config_modify", "ppp")
	ucpConfigRelease = declare("ucp_config_release", "p")
	ucpInitVersion   = declare("ucp_init_version", "44ppp")
	ucpCleanup       = declare("ucp_cleanup", "p")
	ucpMemMap        = declare("ucp_mem_map", "ppp")
	ucpMemUnmap      = declare("ucp_mem_unmap", "pp")

	ucpWorkerCreate         = declare("ucp_worker_create", "ppp")
	ucpWorkerDestroy        = declare("ucp_worker_destroy", "p")
	ucpWorkerQuery          = declare("ucp_worker_query", "pp")
	ucpWorkerReleaseAddress = declare("ucp_worker_release_address", "pp")
	ucpWorkerGetEfd         = declare("ucp_worker_get_efd", "pp")
	ucpWorkerArm            = declare("ucp_worker_arm", "p")
	ucpWorkerProgress       = declare("ucp_worker_progress", "p")

	ucpEpCreate = declare("ucp_ep_create", "ppp")
	ucpEpFlush  = declare("ucp_ep_flush_nbx", "pp")
	ucpEpClose  = declare("ucp_ep_close_nbx", "pp")

	ucpTagSend    = declare("ucp_tag_send_nbx", "pp88p")
	ucpTagRecv    = declare("ucp_tag_recv_nbx", "pp888p")
	ucpTagProbe   = declare("ucp_tag_probe_nb", "p884p")
	ucpTagMsgRecv = declare("ucp_tag_msg_recv_nbx", "pp8pp")

	ucpRequestCheckStatus = declare("ucp_request_check_status", "p")
	ucpRequestCancel      = declare("ucp_request_cancel", "pp")
	ucpRequestFree        = declare("ucp_request_free", "p")

	ucsStatusString = declare("ucs_status_string", "1")
)

var (
	statusString func(ucsStatus) string
	// ignoreFailure is every endpoint's error handler, without which UCX logs an error. Failures are read from the requests.
	ignoreFailure uintptr
)

var loaded = sync.OnceValue(func() error {
	if err := exportSettings(); err != nil {
		return err
	}
	return load(library)
})

func load(path string) error {
	lib, err := dl.Open(path)
	if err != nil {
		return fmt.Errorf("UCX cannot be loaded (%w); install it, or add its folder to LD_LIBRARY_PATH", err)
	}
	// The version is checked first, because it explains why a function is missing.
	err = lib.Resolve(functions...)
	if ucpGetVersion.Found() {
		var major, minor, release uint32
		ucpGetVersion.Call(uintptr(unsafe.Pointer(&major)), uintptr(unsafe.Pointer(&minor)), uintptr(unsafe.Pointer(&release)))
		if major == 1 && minor < oldestMinor {
			return fmt.Errorf("UCX 1.%d is too old; install 1.%d or later", minor, oldestMinor)
		}
	}
	if err != nil {
		return fmt.Errorf("%w; install UCX 1.%d or later", err, oldestMinor)
	}
	ucsStatusString.Bind(&statusString)
	ignoreFailure = purego.NewCallback(func() {})
	return nil
}

// run calls a function that returns a ucsStatus.
//
//go:uintptrescapes
func (f function) run(args ...uintptr) error {
	if result := ucsStatus(f.Call(args...)); result != success {
		return fmt.Errorf("%s: %w", f.Name, result)
	}
	return nil
}

// A ucsStatus is a ucs_status_t. Negative values are errors.
type ucsStatus int8

const (
	success    ucsStatus = 0
	inProgress ucsStatus = 1
	busy       ucsStatus = -15
	lastError  ucsStatus = -100
)

func (s ucsStatus) Error() string { return statusString(s) }
