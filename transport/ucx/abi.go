package ucx

// These mirror UCX's structures, up to the last field that gorun uses. UCX reads only the fields that the mask names.

type contextParams struct {
	mask, features uint64
}

const (
	contextFeatures = 1 << 0
	featureTag      = 1 << 0
	featureWakeup   = 1 << 4
)

type workerParams struct {
	mask       uint64
	threadMode uint32
	_          [16 + 3]uint64
	flags      uint64
}

const (
	workerThreadMode = 1 << 0
	workerFlags      = 1 << 5
	threadSerialized = 1
	ignoreLeaks      = 1 << 0
)

type workerAttributes struct {
	mask         uint64
	_            uint32
	addressFlags uint32
	address      *byte
	length       uint64
}

const (
	attributeAddress      = 1 << 1
	attributeAddressFlags = 1 << 2
	addressNetOnly        = 1 << 0
)

type endpointParams struct {
	mask      uint64
	address   *byte
	errorMode uint32
	handler   uintptr
	_         uintptr // the handler's argument
}

const (
	endpointAddress   = 1 << 0
	endpointErrorMode = 1 << 1
	endpointHandler   = 1 << 2
	handlePeerFailure = 1
)

type mapParams struct {
	mask            uint64
	address, length uintptr
}

const (
	mapAddress = 1 << 0
	mapLength  = 1 << 1
)

type requestParams struct {
	mask, flags  uint32
	_            [5]uintptr
	memoryType   uint32
	_            uintptr
	registration uintptr
}

const (
	requestFlags        = 1 << 4
	requestMemoryType   = 1 << 6
	requestRegistration = 1 << 8
	fastCompletion      = 1 << 17
	hostMemory          = 0
	closeByForce        = 1 << 0
)

type tagInfo struct {
	tag, length uint64
}
