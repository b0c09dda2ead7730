// A stand-in libnvidia-ml.so.1 for tests. It reports the GPUs in $FAKE_NVML_DIR/HOSTNAME.host, or else
// in $FAKE_NVML_DIR/.host, which fakenvml.go writes. -DMINIMAL leaves only what every NVML has.
#define NVML_NO_UNVERSIONED_FUNC_DEFS
#include "nvml.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

// go-nvml wraps each handle in a struct.
#define HANDLE(device) ((device).handle)

enum { MAX_CARDS = 32, MIG_SLOTS = 7, MAX_LINKS = 36, MAX_PROCESSES = 8, TO_SWITCH = -1, TO_UNKNOWN = -2 };
enum { FIRST_INSTANCE = 7, RESERVED = 600 << 20 };

struct process {
	unsigned pid;
	unsigned long long memory;
	int graphics;
};

struct nvmlDevice_st {
	char uuid[NVML_DEVICE_UUID_V2_BUFFER_SIZE], name[NVML_DEVICE_NAME_V2_BUFFER_SIZE];
	unsigned bus, percent, waking, instance;
	unsigned long cpus;
	unsigned long long used, total;
	int lost, denied, asleep, mig, is_slice;
	int compute_mode, no_peer_access, screen, numa_memory;
	int links, peers[MAX_LINKS];
	int slices;
	int processes;
	struct process process[MAX_PROCESSES];
};

static struct nvmlDevice_st cards[MAX_CARDS], slices[MAX_CARDS][MIG_SLOTS];
static int count, started, old_driver, awake[MAX_CARDS];
static char version[NVML_SYSTEM_DRIVER_VERSION_BUFFER_SIZE];

static FILE *open_description(void) {
	char host[256] = "", path[4096];
	const char *dir = getenv("FAKE_NVML_DIR");
	if (!dir)
		return NULL;
	gethostname(host, sizeof host - 1);
	snprintf(path, sizeof path, "%s/%s.host", dir, host);
	FILE *file = fopen(path, "r");
	if (file)
		return file;
	snprintf(path, sizeof path, "%s/.host", dir);
	return fopen(path, "r");
}

static nvmlReturn_t read_description(void) {
	FILE *file = open_description();
	if (!file)
		return NVML_ERROR_DRIVER_NOT_LOADED;
	memset(cards, 0, sizeof cards);
	count = 0;
	int status = NVML_SUCCESS, stuck = 0, peer, slice;
	struct process p;
	for (char line[512], device[512]; fgets(line, sizeof line, file);) {
		struct nvmlDevice_st read = {0}, *last = &cards[count > 0 ? count - 1 : 0];
		if (sscanf(line, "driver %d %d %d %79s", &status, &stuck, &old_driver, version) == 4)
			continue;
		if (sscanf(line, "card %95s %u %lx %d %d %d %d %u %llu %llu %u %95[^\n]", read.uuid, &read.bus, &read.cpus, &read.lost,
			   &read.denied, &read.asleep, &read.mig, &read.percent, &read.used, &read.total, &read.waking, read.name) == 12 && count < MAX_CARDS) {
			cards[count++] = read;
		} else if (sscanf(line, "slice %95s %llu %95[^\n]", read.uuid, &read.total, read.name) == 3 && last->slices < MIG_SLOTS) {
			read.is_slice = 1;
			read.instance = FIRST_INSTANCE + last->slices;
			slices[last - cards][last->slices++] = read;
		} else if (sscanf(line, "process %u %llu %d %d", &p.pid, &p.memory, &p.graphics, &slice) == 4) {
			struct nvmlDevice_st *on = last->slices ? &slices[last - cards][slice] : last;
			if (on->processes == MAX_PROCESSES)
				abort();
			on->process[on->processes++] = p;
			on->used += p.memory;
		} else if (sscanf(line, "traits %d %d %d %d", &last->compute_mode, &last->no_peer_access, &last->screen, &last->numa_memory) == 4) {
			continue;
		} else if (sscanf(line, "link %d", &peer) == 1 && last->links < MAX_LINKS) {
			last->peers[last->links++] = peer;
		} else if (sscanf(line, "device %511[^\n]", device) == 1) { // the last line of its card
			if (access(device, R_OK) != 0 && errno == EPERM)
				count--;
		} else {
			fprintf(stderr, "stand-in NVML: bad line: %s", line);
			abort();
		}
	}
	fclose(file);
	while (stuck)
		pause();
	return status;
}

nvmlReturn_t nvmlInit_v2(void) {
	nvmlReturn_t status = read_description();
	started += status == NVML_SUCCESS;
	return status;
}

#define NEED_START() do { if (!started) return NVML_ERROR_UNINITIALIZED; } while (0)
#define NEED_DEVICE(d) do { NEED_START(); if ((d)->lost) return NVML_ERROR_GPU_IS_LOST; } while (0)
#define NEED_CARD(d) do { NEED_DEVICE(d); if ((d)->is_slice) return NVML_ERROR_INVALID_ARGUMENT; } while (0)
#define NEED_LINK(d, link) do { NEED_CARD(d); if ((link) >= (unsigned)(d)->links) return NVML_ERROR_NOT_SUPPORTED; } while (0)

static nvmlReturn_t copy_text(char *to, unsigned size, const char *text) {
	return (unsigned)snprintf(to, size, "%s", text) < size ? NVML_SUCCESS : NVML_ERROR_INSUFFICIENT_SIZE;
}

nvmlReturn_t nvmlShutdown(void) {
	NEED_START();
	if (--started == 0)
		memset(awake, 0, sizeof awake);
	return NVML_SUCCESS;
}

// Every query begins here, so this is where a changed description shows.
nvmlReturn_t nvmlDeviceGetCount_v2(unsigned *n) {
	NEED_START();
	nvmlReturn_t status = read_description();
	*n = count;
	return status;
}

// A card that is lost fails here if lost is 1, and only in later calls if it is 2.
nvmlReturn_t nvmlDeviceGetHandleByIndex_v2(unsigned index, nvmlDevice_t *device) {
	NEED_START();
	if (index >= (unsigned)count)
		return NVML_ERROR_INVALID_ARGUMENT;
	if (cards[index].lost == 1)
		return NVML_ERROR_GPU_IS_LOST;
	if (cards[index].denied)
		return NVML_ERROR_NO_PERMISSION;
	if (!awake[index] && cards[index].waking)
		usleep(cards[index].waking);
	awake[index] = 1;
	HANDLE(*device) = &cards[index];
	return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetUUID(nvmlDevice_t device, char *uuid, unsigned size) {
	NEED_DEVICE(HANDLE(device));
	return copy_text(uuid, size, HANDLE(device)->uuid);
}

#ifndef MINIMAL

const char *nvmlErrorString(nvmlReturn_t status) { return status == NVML_SUCCESS ? "Success" : "Stand-in error"; }

nvmlReturn_t nvmlSystemGetDriverVersion(char *text, unsigned size) {
	NEED_START();
	return copy_text(text, size, version);
}

nvmlReturn_t nvmlDeviceGetName(nvmlDevice_t device, char *name, unsigned size) {
	NEED_DEVICE(HANDLE(device));
	return copy_text(name, size, HANDLE(device)->name);
}

nvmlReturn_t nvmlDeviceGetMemoryInfo(nvmlDevice_t device, nvmlMemory_t *memory) {
	struct nvmlDevice_st *d = HANDLE(device);
	NEED_DEVICE(d);
	*memory = (nvmlMemory_t){.total = d->total, .used = d->used + RESERVED, .free = d->total - d->used - RESERVED};
	return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetMemoryInfo_v2(nvmlDevice_t device, nvmlMemory_v2_t *memory) {
	struct nvmlDevice_st *d = HANDLE(device);
	NEED_DEVICE(d);
	if (memory->version != nvmlMemory_v2)
		return NVML_ERROR_ARGUMENT_VERSION_MISMATCH;
	*memory = (nvmlMemory_v2_t){nvmlMemory_v2, .total = d->total, .reserved = RESERVED, .used = d->used, .free = d->total - d->used - RESERVED};
	return NVML_SUCCESS;
}

static nvmlReturn_t list_processes(struct nvmlDevice_st *d, int graphics, unsigned *n, nvmlProcessInfo_t *list) {
	NEED_DEVICE(d);
	if (d->mig) // only root may ask of a whole divided card
		return NVML_ERROR_NO_PERMISSION;
	unsigned room = *n;
	*n = 0;
	for (struct process *p = d->process; p < d->process + d->processes; p++)
		if (p->graphics == graphics && (*n)++ < room)
			list[*n - 1] = (nvmlProcessInfo_t){.pid = p->pid, .usedGpuMemory = p->memory};
	return *n > room ? NVML_ERROR_INSUFFICIENT_SIZE : NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetComputeRunningProcesses_v3(nvmlDevice_t device, unsigned *n, nvmlProcessInfo_t *list) {
	return list_processes(HANDLE(device), 0, n, list);
}

nvmlReturn_t nvmlDeviceGetGraphicsRunningProcesses_v3(nvmlDevice_t device, unsigned *n, nvmlProcessInfo_t *list) {
	return list_processes(HANDLE(device), 1, n, list);
}

nvmlReturn_t nvmlDeviceGetGpuInstanceId(nvmlDevice_t device, unsigned *id) {
	NEED_DEVICE(HANDLE(device));
	*id = HANDLE(device)->instance;
	return HANDLE(device)->is_slice ? NVML_SUCCESS : NVML_ERROR_NOT_SUPPORTED;
}

nvmlReturn_t nvmlDeviceGetComputeInstanceId(nvmlDevice_t device, unsigned *id) {
	NEED_DEVICE(HANDLE(device));
	*id = 0;
	return HANDLE(device)->is_slice ? NVML_SUCCESS : NVML_ERROR_NOT_SUPPORTED;
}

nvmlReturn_t nvmlDeviceGetUtilizationRates(nvmlDevice_t device, nvmlUtilization_t *rates) {
	struct nvmlDevice_st *d = HANDLE(device);
	NEED_CARD(d);
	*rates = (nvmlUtilization_t){.gpu = d->percent};
	return d->mig ? NVML_ERROR_NOT_SUPPORTED : NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetCudaComputeCapability(nvmlDevice_t device, int *major, int *minor) {
	NEED_CARD(HANDLE(device));
	*major = 9, *minor = 0;
	return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetComputeMode(nvmlDevice_t device, nvmlComputeMode_t *mode) {
	NEED_CARD(HANDLE(device));
	*mode = HANDLE(device)->mig ? NVML_COMPUTEMODE_DEFAULT : HANDLE(device)->compute_mode;
	return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetDisplayActive(nvmlDevice_t device, nvmlEnableState_t *active) {
	NEED_CARD(HANDLE(device));
	*active = HANDLE(device)->screen ? NVML_FEATURE_ENABLED : NVML_FEATURE_DISABLED;
	return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetNumaNodeId(nvmlDevice_t device, unsigned *node) {
	NEED_CARD(HANDLE(device));
	*node = 1 + (HANDLE(device) - cards);
	return HANDLE(device)->numa_memory ? NVML_SUCCESS : NVML_ERROR_NOT_SUPPORTED;
}

// The call succeeds whatever the answer is.
nvmlReturn_t nvmlDeviceGetP2PStatus(nvmlDevice_t from, nvmlDevice_t to, nvmlGpuP2PCapsIndex_t action, nvmlGpuP2PStatus_t *status) {
	struct nvmlDevice_st *a = HANDLE(from), *b = HANDLE(to);
	NEED_CARD(a);
	NEED_CARD(b);
	if (action != NVML_P2P_CAPS_INDEX_READ && action != NVML_P2P_CAPS_INDEX_WRITE)
		return NVML_ERROR_INVALID_ARGUMENT;
	int access = !a->no_peer_access && !b->no_peer_access;
	for (int link = 0; link < a->links; link++)
		access |= a->peers[link] == b - cards || (a->peers[link] < 0 && b->links && b->peers[0] < 0);
	*status = access && !a->mig && !b->mig ? NVML_P2P_STATUS_OK : NVML_P2P_STATUS_CHIPSET_NOT_SUPPORTED;
	return NVML_SUCCESS;
}

static nvmlReturn_t fill_address(nvmlPciInfo_t *pci, unsigned bus) {
	*pci = (nvmlPciInfo_t){.bus = bus};
	snprintf(pci->busId, sizeof pci->busId, NVML_DEVICE_PCI_BUS_ID_FMT, 0, bus, 0);
	return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetPciInfo_v3(nvmlDevice_t device, nvmlPciInfo_t *pci) {
	NEED_CARD(HANDLE(device));
	return fill_address(pci, HANDLE(device)->bus);
}

nvmlReturn_t nvmlDeviceGetCpuAffinity(nvmlDevice_t device, unsigned words, unsigned long *cpus) {
	NEED_CARD(HANDLE(device));
	memset(cpus, 0, words * sizeof *cpus);
	cpus[0] = HANDLE(device)->cpus;
	return cpus[0] ? NVML_SUCCESS : NVML_ERROR_NOT_SUPPORTED;
}

nvmlReturn_t nvmlDeviceGetMigMode(nvmlDevice_t device, unsigned *current, unsigned *pending) {
	NEED_CARD(HANDLE(device));
	*current = *pending = HANDLE(device)->mig;
	return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetMaxMigDeviceCount(nvmlDevice_t device, unsigned *n) {
	NEED_CARD(HANDLE(device));
	*n = MIG_SLOTS;
	return NVML_SUCCESS;
}

// Slices fill the last slots, so that a caller who stops at an empty one finds none.
nvmlReturn_t nvmlDeviceGetMigDeviceHandleByIndex(nvmlDevice_t device, unsigned slot, nvmlDevice_t *slice) {
	struct nvmlDevice_st *d = HANDLE(device);
	NEED_CARD(d);
	int i = (int)slot - (MIG_SLOTS - d->slices);
	if (i < 0 || i >= d->slices)
		return NVML_ERROR_NOT_FOUND;
	HANDLE(*slice) = &slices[d - cards][i];
	return NVML_SUCCESS;
}

// An old driver tells a link's state only here, and a new one only as a field.
nvmlReturn_t nvmlDeviceGetNvLinkState(nvmlDevice_t device, unsigned link, nvmlEnableState_t *state) {
	NEED_LINK(HANDLE(device), link);
	*state = NVML_FEATURE_ENABLED;
	return old_driver ? NVML_SUCCESS : NVML_ERROR_NOT_SUPPORTED;
}

nvmlReturn_t nvmlDeviceGetFieldValues(nvmlDevice_t device, int n, nvmlFieldValue_t *fields) {
	NEED_CARD(HANDLE(device));
	for (nvmlFieldValue_t *f = fields; f < fields + n; f++) {
		int known = !old_driver && f->fieldId == NVML_FI_DEV_NVLINK_GET_STATE && f->scopeId < (unsigned)HANDLE(device)->links;
		f->nvmlReturn = known ? NVML_SUCCESS : NVML_ERROR_NOT_SUPPORTED;
		f->value.uiVal = HANDLE(device)->asleep ? NVML_NVLINK_STATE_SLEEP : NVML_NVLINK_STATE_ACTIVE;
	}
	return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetNvLinkRemoteDeviceType(nvmlDevice_t device, unsigned link, nvmlIntNvLinkDeviceType_t *type) {
	NEED_LINK(HANDLE(device), link);
	int peer = HANDLE(device)->peers[link];
	*type = peer == TO_SWITCH ? NVML_NVLINK_DEVICE_TYPE_SWITCH : peer == TO_UNKNOWN ? NVML_NVLINK_DEVICE_TYPE_UNKNOWN : NVML_NVLINK_DEVICE_TYPE_GPU;
	return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetNvLinkRemotePciInfo_v2(nvmlDevice_t device, unsigned link, nvmlPciInfo_t *pci) {
	NEED_LINK(HANDLE(device), link);
	int peer = HANDLE(device)->peers[link];
	if (peer == TO_UNKNOWN) {
		*pci = (nvmlPciInfo_t){.domain = ~0u, .bus = 0xff, .device = 0xff, .busId = "FFFFFFFF:FF:FF.0"};
		return NVML_SUCCESS;
	}
	return peer == TO_SWITCH ? NVML_ERROR_NOT_SUPPORTED : fill_address(pci, cards[peer].bus);
}

#endif
