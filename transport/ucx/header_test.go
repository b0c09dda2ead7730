package ucx

import (
	"bytes"
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"unsafe"

	"github.com/gorun-hpc/gorun/internal/rig/testenv"
	"github.com/gorun-hpc/gorun/internal/rig/testrdma"
)

var constants = map[string]int{
	"UCS_OK": int(success), "UCS_INPROGRESS": int(inProgress), "UCS_ERR_BUSY": int(busy), "UCS_ERR_LAST": int(lastError),

	"UCP_PARAM_FIELD_FEATURES": contextFeatures, "UCP_FEATURE_TAG": featureTag, "UCP_FEATURE_WAKEUP": featureWakeup,
	"UCP_WORKER_PARAM_FIELD_THREAD_MODE": workerThreadMode, "UCP_WORKER_PARAM_FIELD_FLAGS": workerFlags,
	"UCS_THREAD_MODE_SERIALIZED": threadSerialized, "UCP_WORKER_FLAG_IGNORE_REQUEST_LEAK": ignoreLeaks,
	"UCP_WORKER_ATTR_FIELD_ADDRESS": attributeAddress, "UCP_WORKER_ATTR_FIELD_ADDRESS_FLAGS": attributeAddressFlags,
	"UCP_WORKER_ADDRESS_FLAG_NET_ONLY":  addressNetOnly,
	"UCP_EP_PARAM_FIELD_REMOTE_ADDRESS": endpointAddress, "UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE": endpointErrorMode,
	"UCP_EP_PARAM_FIELD_ERR_HANDLER": endpointHandler, "UCP_ERR_HANDLING_MODE_PEER": handlePeerFailure,
	"UCP_MEM_MAP_PARAM_FIELD_ADDRESS": mapAddress, "UCP_MEM_MAP_PARAM_FIELD_LENGTH": mapLength,
	"UCP_OP_ATTR_FIELD_FLAGS": requestFlags, "UCP_OP_ATTR_FIELD_MEMORY_TYPE": requestMemoryType, "UCP_OP_ATTR_FIELD_MEMH": requestRegistration,
	"UCP_OP_ATTR_FLAG_FAST_CMPL": fastCompletion, "UCS_MEMORY_TYPE_HOST": hostMemory, "UCP_EP_CLOSE_FLAG_FORCE": closeByForce,
}

// field describes one of a structure's.
func field[S, F any](structure *S, f *F) [2]uintptr {
	return [2]uintptr{uintptr(unsafe.Pointer(f)) - uintptr(unsafe.Pointer(structure)), unsafe.Sizeof(*f)}
}

func fields() map[string][2]uintptr {
	c, w, a, e, m, r, i := new(contextParams), new(workerParams), new(workerAttributes), new(endpointParams), new(mapParams), new(requestParams), new(tagInfo)
	return map[string][2]uintptr{
		"ucp_params_t field_mask": field(c, &c.mask), "ucp_params_t features": field(c, &c.features),

		"ucp_worker_params_t field_mask": field(w, &w.mask), "ucp_worker_params_t thread_mode": field(w, &w.threadMode),
		"ucp_worker_params_t flags": field(w, &w.flags),

		"ucp_worker_attr_t field_mask": field(a, &a.mask), "ucp_worker_attr_t address_flags": field(a, &a.addressFlags),
		"ucp_worker_attr_t address": field(a, &a.address), "ucp_worker_attr_t address_length": field(a, &a.length),

		"ucp_ep_params_t field_mask": field(e, &e.mask), "ucp_ep_params_t address": field(e, &e.address),
		"ucp_ep_params_t err_mode": field(e, &e.errorMode), "ucp_ep_params_t err_handler.cb": field(e, &e.handler),

		"ucp_mem_map_params_t field_mask": field(m, &m.mask), "ucp_mem_map_params_t address": field(m, &m.address),
		"ucp_mem_map_params_t length": field(m, &m.length),

		"ucp_request_param_t op_attr_mask": field(r, &r.mask), "ucp_request_param_t flags": field(r, &r.flags),
		"ucp_request_param_t memory_type": field(r, &r.memoryType), "ucp_request_param_t memh": field(r, &r.registration),

		"ucp_tag_recv_info_t sender_tag": field(i, &i.tag), "ucp_tag_recv_info_t length": field(i, &i.length),
	}
}

func TestBindingMatchesHeaders(t *testing.T) {
	source := bytes.NewBufferString("#include <ucp/api/ucp.h>\n" + testenv.ParameterLetters("ucp_params_t"))
	for _, f := range functions {
		fmt.Fprintf(source, "static_assert(takes(%s, %q));\n", f.Name, f.Parameters)
	}
	for name, value := range constants {
		fmt.Fprintf(source, "static_assert(%s == %d);\n", name, value)
	}
	for name, place := range fields() {
		structure, member, _ := strings.Cut(name, " ")
		fmt.Fprintf(source, "static_assert(offsetof(%s, %s) == %d && sizeof(%[1]s{}.%[2]s) == %[4]d);\n", structure, member, place[0], place[1])
	}
	fmt.Fprintf(source, "static_assert(sizeof(ucp_tag_recv_info_t) == %d);\n", unsafe.Sizeof(tagInfo{}))
	testrdma.Each(t, func(t *testing.T, ucx testrdma.Installation) {
		clang := exec.Command(testenv.Program(t, "clang-14"), "-I", ucx.Include, "-fsyntax-only", "-std=c++17", "-x", "c++", "-")
		clang.Stdin = bytes.NewReader(source.Bytes())
		if out, err := clang.CombinedOutput(); err != nil {
			t.Fatalf("%v\n%s", err, out)
		}
	})
}

func TestAMissingLibraryIsAClearError(t *testing.T) {
	if err := load(filepath.Join(t.TempDir(), library)); err == nil || !strings.Contains(err.Error(), "LD_LIBRARY_PATH") {
		t.Errorf("got %v", err)
	}
}
