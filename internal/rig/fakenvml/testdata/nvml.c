// A stand-in libnvidia-ml.so.1 for tests. It reports the GPUs in $FAKE_NVML_DIR/HOSTNAME.host, or else
// in $FAKE_NVML_DIR/.host, which fakenvml.go writes. The lines of $FAKE_NVML_DIR/changes then change
// their health. -DMINIMAL leaves only what every NVML has.
#define NVML_NO_UNVERSIONED_FUNC_DEFS
#include "nvml.h"

#include <errno.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

// go-nvml wraps each handle in a struct.
#define HANDLE(device) ((device).handle)

enum { MAX_CARDS = 32, MIG_SLOTS = 7, MAX_LINKS = 36, MAX_PROCESSES = 8, TO_SWITCH = -1, TO_UNKNOWN = -2 };
enum { FIRST_INSTANCE = 7, RESERVED = 600 << 20, MAX_XIDS = 4096 };

// The states of a card that may change while it is open.
enum { LOST, HANGS, RECOVERY, UNCORRECTED, LIFETIME_UNCORRECTED, REMAP_PENDING, REMAP_FAILED, CLOCK, CLOCK_REASONS, LINKS_DOWN, LINK_ERRORS,
       PCIE_WIDTH, SLOT_WIDTH, NO_ECC, STATES };
static const char *const state_names[STATES] = {"lost", "hangs", "recovery", "uncorrected", "lifetime-uncorrected", "remap-pending",
	"remap-failed", "clock", "clock-reasons", "links-down", "link-errors", "pcie-width", "slot-width", "no-ecc"};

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
	long long state[STATES];
	int lost, denied, asleep, mig, is_slice;
	int compute_mode, no_peer_access, screen, numa_memory;
	int links, peers[MAX_LINKS];
	int slices;
	int processes;
	struct process process[MAX_PROCESSES];
};

static struct nvmlDevice_st cards[MAX_CARDS], slices[MAX_CARDS][MIG_SLOTS];
static int count, started, old_driver, no_recovery_action, real_costs, awake[MAX_CARDS];
static char version[NVML_SYSTEM_DRIVER_VERSION_BUFFER_SIZE], host[256];

// NVML may be called from several threads. The lock guards the reading of the files, and the Xids.
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct { int card, number; } xids[MAX_XIDS];
static int xid_count;
static off_t changes_size;

typedef char path_t[4096];

// in_dir makes the path of a file in $FAKE_NVML_DIR, whose name is in three parts.
static char *in_dir(path_t path, const char *a, const char *b, const char *c) {
	const char *dir = getenv("FAKE_NVML_DIR");
	snprintf(path, sizeof(path_t), "%s/%s%s%s", dir ? dir : "/nonexistent", a, b, c);
	return path;
}

static FILE *open_description(void) {
	path_t path;
	gethostname(host, sizeof host - 1);
	FILE *file = fopen(in_dir(path, host, ".host", ""), "r");
	return file ? file : fopen(in_dir(path, ".host", "", ""), "r");
}

static off_t size_of_changes(void) {
	path_t path;
	struct stat info;
	return stat(in_dir(path, "changes", "", ""), &info) == 0 ? info.st_size : 0;
}

static void set_state(struct nvmlDevice_st *card, const char *name, long long value) {
	for (int i = 0; i < STATES; i++)
		if (strcmp(name, state_names[i]) == 0) {
			card->state[i] = value;
			return;
		}
	fprintf(stderr, "stand-in NVML: no such state: %s\n", name);
	abort();
}

// A line of the changes is a host or *, a card's index or UUID, the name of a state or "xid", and a number.
static void apply_changes(struct nvmlDevice_st *to, int n) {
	path_t path;
	changes_size = size_of_changes();
	xid_count = 0;
	FILE *file = fopen(in_dir(path, "changes", "", ""), "r");
	if (!file)
		return;
	char where[256], card[96], name[32], index[16];
	for (long long value; fscanf(file, "%255s %95s %31s %lli", where, card, name, &value) == 4;)
		for (int i = 0; i < n; i++) {
			snprintf(index, sizeof index, "%d", i);
			if ((strcmp(where, host) && strcmp(where, "*")) || (strcmp(card, index) && strcmp(card, to[i].uuid)))
				continue;
			if (strcmp(name, "xid"))
				set_state(&to[i], name, value);
			else if (xid_count < MAX_XIDS)
				xids[xid_count].card = i, xids[xid_count++].number = value;
		}
	fclose(file);
}

static nvmlReturn_t read_description(void) {
	FILE *file = open_description();
	if (!file)
		return NVML_ERROR_DRIVER_NOT_LOADED;
	pthread_mutex_lock(&lock);
	static struct nvmlDevice_st next[MAX_CARDS], next_slices[MAX_CARDS][MIG_SLOTS]; // other threads go on using the cards meanwhile
	int n = 0, status = NVML_SUCCESS, stuck = 0, peer, slice;
	long long value;
	struct process p;
	for (char line[512], device[512], name[32]; fgets(line, sizeof line, file);) {
		struct nvmlDevice_st read = {0}, *last = &next[n > 0 ? n - 1 : 0];
		if (sscanf(line, "driver %d %d %d %d %d %79s", &status, &stuck, &old_driver, &no_recovery_action, &real_costs, version) == 6)
			continue;
		if (sscanf(line, "card %95s %u %lx %d %d %d %d %u %llu %llu %u %95[^\n]", read.uuid, &read.bus, &read.cpus, &read.lost,
			   &read.denied, &read.asleep, &read.mig, &read.percent, &read.used, &read.total, &read.waking, read.name) == 12 && n < MAX_CARDS) {
			next[n++] = read;
		} else if (sscanf(line, "slice %95s %llu %95[^\n]", read.uuid, &read.total, read.name) == 3 && last->slices < MIG_SLOTS) {
			read.is_slice = 1;
			read.instance = FIRST_INSTANCE + last->slices;
			next_slices[last - next][last->slices++] = read;
		} else if (sscanf(line, "process %u %llu %d %d", &p.pid, &p.memory, &p.graphics, &slice) == 4) {
			struct nvmlDevice_st *on = last->slices ? &next_slices[last - next][slice] : last;
			if (on->processes == MAX_PROCESSES)
				abort();
			on->process[on->processes++] = p;
			on->used += p.memory;
		} else if (sscanf(line, "traits %d %d %d %d", &last->compute_mode, &last->no_peer_access, &last->screen, &last->numa_memory) == 4) {
			continue;
		} else if (sscanf(line, "state %31s %lli", name, &value) == 2) {
			set_state(last, name, value);
		} else if (sscanf(line, "link %d", &peer) == 1 && last->links < MAX_LINKS) {
			last->peers[last->links++] = peer;
		} else if (sscanf(line, "device %511[^\n]", device) == 1) { // the last line of its card
			if (access(device, R_OK) != 0 && errno == EPERM)
				n--;
		} else {
			fprintf(stderr, "stand-in NVML: bad line: %s", line);
			abort();
		}
	}
	apply_changes(next, n);
	for (int i = 0; i < n; i++) {
		cards[i] = next[i];
		memcpy(slices[i], next_slices[i], next[i].slices * sizeof *slices[i]);
	}
	count = n;
	pthread_mutex_unlock(&lock);
	fclose(file);
	while (stuck)
		pause();
	return status;
}

static void notice_changes(void) {
	if (size_of_changes() != changes_size)
		read_description();
}

// is_lost does not return for as long as the card hangs.
static int is_lost(struct nvmlDevice_st *d) {
	for (notice_changes(); d->state[HANGS]; notice_changes())
		usleep(100000);
	return d->lost || d->state[LOST];
}

nvmlReturn_t nvmlInit_v2(void) {
	nvmlReturn_t status = read_description();
	started += status == NVML_SUCCESS;
	return status;
}

#define NEED_START() do { if (!started) return NVML_ERROR_UNINITIALIZED; } while (0)
#define NEED_DEVICE(d) do { NEED_START(); if (is_lost(d)) return NVML_ERROR_GPU_IS_LOST; } while (0)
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
	if (cards[index].lost == 1 || cards[index].state[LOST])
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

nvmlReturn_t nvmlDeviceGetHandleByPciBusId_v2(const char *address, nvmlDevice_t *device) {
	NEED_START();
	unsigned domain, bus, slot, function;
	if (sscanf(address, "%x:%x:%x.%x", &domain, &bus, &slot, &function) != 4)
		return NVML_ERROR_INVALID_ARGUMENT;
	for (int i = 0; i < count; i++)
		if (cards[i].bus == bus && (domain | slot | function) == 0)
			return nvmlDeviceGetHandleByIndex_v2(i, device);
	return NVML_ERROR_NOT_FOUND;
}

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
	*state = link < HANDLE(device)->state[LINKS_DOWN] ? NVML_FEATURE_DISABLED : NVML_FEATURE_ENABLED;
	return old_driver ? NVML_SUCCESS : NVML_ERROR_NOT_SUPPORTED;
}

// cost uses as many microseconds of CPU time as a call took on an H100 with driver 580, if the description asks for that.
static void cost(long microseconds) {
	struct timespec start, now;
	if (!real_costs)
		return;
	clock_gettime(CLOCK_THREAD_CPUTIME_ID, &start);
	do
		clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
	while ((now.tv_sec - start.tv_sec) * 1000000 + (now.tv_nsec - start.tv_nsec) / 1000 < microseconds);
}

// A field's value has bytes that its type does not use, and one that fails has no value. Both are filled with rubbish.
static void set_field(nvmlFieldValue_t *f, int supported, nvmlValueType_t type, unsigned long long value) {
	f->nvmlReturn = supported ? NVML_SUCCESS : NVML_ERROR_NOT_SUPPORTED;
	f->valueType = type;
	f->value.ullVal = 0x0101010101010101;
	if (supported && type == NVML_VALUE_TYPE_UNSIGNED_INT)
		f->value.uiVal = value;
	else if (supported)
		f->value.ullVal = value;
}

nvmlReturn_t nvmlDeviceGetFieldValues(nvmlDevice_t device, int n, nvmlFieldValue_t *fields) {
	const nvmlValueType_t narrow = NVML_VALUE_TYPE_UNSIGNED_INT, wide = NVML_VALUE_TYPE_UNSIGNED_LONG_LONG;
	struct nvmlDevice_st *d = HANDLE(device);
	NEED_CARD(d);
	for (nvmlFieldValue_t *f = fields; f < fields + n; f++) {
		int is_link = f->scopeId < (unsigned)d->links;
		switch (f->fieldId) {
		case NVML_FI_DEV_NVLINK_GET_STATE:
			set_field(f, is_link && !old_driver, narrow, f->scopeId < d->state[LINKS_DOWN] ? NVML_NVLINK_STATE_INACTIVE :
				  d->asleep ? NVML_NVLINK_STATE_SLEEP : NVML_NVLINK_STATE_ACTIVE);
			break;
		case NVML_FI_DEV_NVLINK_ERROR_DL_RECOVERY:
			set_field(f, is_link, wide, f->scopeId == 0 ? d->state[LINK_ERRORS] : 0);
			break;
		case NVML_FI_DEV_GET_GPU_RECOVERY_ACTION:
			cost(173);
			set_field(f, !no_recovery_action && !old_driver, narrow, d->state[RECOVERY]);
			break;
		case NVML_FI_DEV_ECC_DBE_VOL_TOTAL:
			cost(10);
			set_field(f, !d->state[NO_ECC], wide, d->state[UNCORRECTED]);
			break;
		case NVML_FI_DEV_ECC_DBE_AGG_TOTAL:
			set_field(f, !d->state[NO_ECC], wide, d->state[UNCORRECTED] + d->state[LIFETIME_UNCORRECTED]);
			break;
		case NVML_FI_DEV_REMAPPED_PENDING: // these two succeed even on a card with no ECC, as on an RTX 4090
			set_field(f, !d->mig, wide, d->state[REMAP_PENDING]);
			break;
		case NVML_FI_DEV_REMAPPED_FAILURE:
			cost(2700);
			set_field(f, !d->mig, wide, d->state[REMAP_FAILED]);
			break;
		default:
			set_field(f, 0, wide, 0);
		}
	}
	return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetClockInfo(nvmlDevice_t device, nvmlClockType_t type, unsigned *megahertz) {
	NEED_CARD(HANDLE(device));
	*megahertz = HANDLE(device)->state[CLOCK];
	return type == NVML_CLOCK_SM ? NVML_SUCCESS : NVML_ERROR_NOT_SUPPORTED;
}

// Every driver has this older name of nvmlDeviceGetCurrentClocksEventReasons.
nvmlReturn_t nvmlDeviceGetCurrentClocksThrottleReasons(nvmlDevice_t device, unsigned long long *reasons) {
	NEED_CARD(HANDLE(device));
	cost(1600);
	*reasons = HANDLE(device)->state[CLOCK_REASONS];
	return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetCurrPcieLinkWidth(nvmlDevice_t device, unsigned *width) {
	NEED_CARD(HANDLE(device));
	cost(111);
	*width = HANDLE(device)->state[PCIE_WIDTH];
	return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetMaxPcieLinkWidth(nvmlDevice_t device, unsigned *width) {
	NEED_CARD(HANDLE(device));
	cost(111);
	*width = HANDLE(device)->state[SLOT_WIDTH];
	return NVML_SUCCESS;
}

// An idle card slows its link.
nvmlReturn_t nvmlDeviceGetCurrPcieLinkGeneration(nvmlDevice_t device, unsigned *generation) {
	NEED_CARD(HANDLE(device));
	*generation = HANDLE(device)->percent ? 5 : 1;
	return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetMaxPcieLinkGeneration(nvmlDevice_t device, unsigned *generation) {
	NEED_CARD(HANDLE(device));
	*generation = 5;
	return NVML_SUCCESS;
}

// A set has no history: for each card, it holds the first of the xids that it has yet to deliver.
struct nvmlEventSet_st {
	int registered[MAX_CARDS], next[MAX_CARDS];
};

// While a card is registered, watched/HOST.INDEX and watched/HOST.UUID hold the pid of the process that did so.
static void mark_watched(int card, int watched) {
	char names[2][128];
	snprintf(names[0], sizeof *names, ".%d", card);
	snprintf(names[1], sizeof *names, ".%.96s", cards[card].uuid);
	for (int i = 0; i < 2; i++) {
		path_t path;
		unlink(in_dir(path, "watched/", host, names[i]));
		FILE *file = watched ? fopen(path, "w") : NULL;
		if (file) {
			fprintf(file, "%d\n", getpid());
			fclose(file);
		}
	}
}

static unsigned long long supported_events(void) {
	return nvmlEventTypeXidCriticalError | nvmlEventTypeClock | (no_recovery_action || old_driver ? 0 : nvmlEventTypeGpuRecoveryAction);
}

nvmlReturn_t nvmlDeviceGetSupportedEventTypes(nvmlDevice_t device, unsigned long long *types) {
	NEED_CARD(HANDLE(device));
	*types = supported_events();
	return NVML_SUCCESS;
}

nvmlReturn_t nvmlEventSetCreate(nvmlEventSet_t *set) {
	NEED_START();
	HANDLE(*set) = calloc(1, sizeof *HANDLE(*set));
	return NVML_SUCCESS;
}

nvmlReturn_t nvmlEventSetFree(nvmlEventSet_t set) {
	NEED_START();
	for (int card = 0; card < MAX_CARDS; card++)
		if (HANDLE(set)->registered[card])
			mark_watched(card, 0);
	free(HANDLE(set));
	return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceRegisterEvents(nvmlDevice_t device, unsigned long long types, nvmlEventSet_t set) {
	NEED_CARD(HANDLE(device));
	if (!HANDLE(set) || types & ~nvmlEventTypeAll)
		return NVML_ERROR_INVALID_ARGUMENT;
	if (types & ~supported_events())
		return NVML_ERROR_NOT_SUPPORTED;
	cost(4300);
	if (types & nvmlEventTypeXidCriticalError) {
		int card = HANDLE(device) - cards;
		pthread_mutex_lock(&lock);
		HANDLE(set)->registered[card] = 1, HANDLE(set)->next[card] = xid_count;
		pthread_mutex_unlock(&lock);
		mark_watched(card, 1);
	}
	return NVML_SUCCESS;
}

static nvmlReturn_t take_event(struct nvmlEventSet_st *set, nvmlEventData_t *event) {
	nvmlReturn_t status = NVML_ERROR_TIMEOUT;
	notice_changes();
	pthread_mutex_lock(&lock);
	for (int card = 0; card < count; card++) {
		if (set->next[card] > xid_count) // the changes were emptied
			set->next[card] = xid_count;
		if (set->registered[card] && (cards[card].lost || cards[card].state[LOST]))
			status = NVML_ERROR_GPU_IS_LOST;
	}
	for (int i = 0; i < xid_count && status != NVML_SUCCESS; i++) {
		int card = xids[i].card;
		if (set->registered[card] && i >= set->next[card]) {
			set->next[card] = i + 1;
			*event = (nvmlEventData_t){{&cards[card]}, nvmlEventTypeXidCriticalError, xids[i].number, ~0u, ~0u};
			status = NVML_SUCCESS;
		}
	}
	pthread_mutex_unlock(&lock);
	return status;
}

nvmlReturn_t nvmlEventSetWait_v2(nvmlEventSet_t set, nvmlEventData_t *event, unsigned milliseconds) {
	NEED_START();
	if (!event)
		return NVML_ERROR_INVALID_ARGUMENT;
	cost(104);
	nvmlReturn_t status;
	while ((status = take_event(HANDLE(set), event)) == NVML_ERROR_TIMEOUT && milliseconds-- > 0)
		usleep(1000);
	return status;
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
