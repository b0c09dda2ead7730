// Communicators and errors.
#include "library.h"

#include <dlfcn.h>
#include <signal.h>
#include <stdarg.h>
#include <unistd.h>

struct driver driver;
static const char *_Atomic last_error = "";

void misuse(const char *format, ...) {
  char message[512];
  va_list args;
  va_start(args, format);
  vsnprintf(message, sizeof message, format, args);
  va_end(args);
  fprintf(stderr, "fakenccl: misuse: %s\n", message);
  _exit(70);
}

ncclResult_t fail(ncclResult_t result, const char *text) {
  last_error = text;
  return result;
}

void trace(ncclComm_t comm, const char *function) {
  if (getenv("FAKENCCL_VERBOSE")) fprintf(stderr, "fakenccl: rank %d: %s\n", comm->rank, function);
}

static void check_live(ncclComm_t comm, const char *function) {
  if (!comm || comm->ended) misuse("%s is given a communicator that has ended", function);
}

static int release(void) { return atoi(getenv("FAKENCCL_VERSION") ?: "23203"); }

// NCCL keeps a call that is in progress in variables of the thread that made it. From 2.19 until 2.26.2, the thread stays
// taken after the call has finished, until the next call on the same communicator.
static __thread ncclComm_t latest;

static void claim_thread(ncclComm_t comm, const char *function) {
  if (latest && latest != comm && latest->caller == &latest && !latest->ended) {
    if (latest->phase != IDLE && latest->phase != FINALIZED && !latest->error)
      misuse("%s is called on a thread whose call on another communicator is in progress", function);
    if (release() >= 21900 && release() < 22602) misuse("%s is called on a thread that another communicator has used last", function);
  }
  latest = comm;
  comm->caller = &latest;
}

void check_idle(ncclComm_t comm, const char *function) {
  check_live(comm, function);
  if (comm->phase != IDLE) misuse("%s is called while the communicator is not ready", function);
  claim_thread(comm, function);
  if (driver.current_device((char[16]){0}) != comm->context) misuse("%s is called with another device current", function);
}

API ncclResult_t ncclGetVersion(int *version) {
  *version = release();
  return ncclSuccess;
}

API const char *ncclGetErrorString(ncclResult_t result) {
  return result == ncclSystemError ? "unhandled system error" : result == ncclRemoteError ? "network error" : "invalid usage";
}

API const char *ncclGetLastError(ncclComm_t comm) {
  (void)comm;
  return last_error;
}

// The last byte of an id shows that all of it arrived.
enum { seal = 0x5e };

API ncclResult_t ncclGetUniqueId(ncclUniqueId *id) {
  if (getenv("FAKENCCL_NO_NETWORK")) return fail(ncclSystemError, "no socket interface found");
  snprintf(id->internal, sizeof id->internal - 1, "%s/nccl-XXXXXX", getenv("FAKE_NVML_DIR"));
  if (!mkdtemp(id->internal)) misuse("cannot make %s: %m", id->internal);
  id->internal[sizeof id->internal - 1] = seal;
  return ncclSuccess;
}

API ncclResult_t ncclCommInitRankConfig(ncclComm_t *comm, int size, ncclUniqueId id, int rank, ncclConfig_t *config) {
  void *cuda = dlopen("libcuda.so.1", RTLD_NOW);
  driver = (struct driver){dlsym(cuda, "fakeEnqueue"), dlsym(cuda, "fakeBacking"), dlsym(cuda, "fakeCurrentDevice"),
                           dlsym(cuda, "fakeAwaitDevice")};
  if (id.internal[sizeof id.internal - 1] != seal) misuse("the id is not one that ncclGetUniqueId made");
  if (rank < 0 || rank >= size || config->magic != NCCL_API_MAGIC) return fail(ncclInvalidArgument, "bad rank or config");
  if (config->version < 21400 || config->size < 20 || config->blocking) misuse("blocking communicators are not modelled");

  struct member me = {.pid = getpid()};
  if (getenv("NCCL_HOSTID"))
    snprintf(me.host, sizeof me.host, "%s", getenv("NCCL_HOSTID"));
  else
    gethostname(me.host, sizeof me.host - 1);
  ncclComm_t c = *comm = calloc(1, sizeof *c);
  claim_thread(c, __func__);
  c->id = id, c->rank = rank, c->size = size;
  c->sent = calloc(size, sizeof *c->sent), c->received = calloc(size, sizeof *c->received);
  if (!(c->context = driver.current_device(me.uuid))) misuse("no device is current");
  if (atoi(getenv("FAKENCCL_REFUSE") ?: "-1") == rank) {
    c->error = fail(ncclSystemError, "cannot register memory with the network card");
  } else {
    char path[256];
    snprintf(path, sizeof path, "%s/member-%d", id.internal, rank);
    publish(path, &me, sizeof me, "", 0);
  }
  return ncclInProgress;
}

static ncclResult_t meet(ncclComm_t comm) {
  struct member members[comm->size];
  bool may_share = release() >= 23000 && atoi(getenv("NCCL_MULTI_RANK_GPU_ENABLE") ?: "0");
  for (int rank = 0; rank < comm->size; rank++) {
    char path[256];
    snprintf(path, sizeof path, "%s/member-%d", comm->id.internal, rank);
    FILE *file = fopen(path, "re");
    if (!file) return ncclInProgress;
    if (fread(&members[rank], sizeof *members, 1, file) != 1) misuse("cannot read %s", path);
    fclose(file);
    for (int other = 0; other < rank && !may_share; other++)
      if (!memcmp(&members[rank], &members[other], offsetof(struct member, pid)))
        return comm->error = fail(ncclInvalidUsage, "Duplicate GPU detected");
  }
  comm->members = memcpy(malloc(sizeof members), members, sizeof members);
  return ncclSuccess;
}

// The ranks of a host are connected to each other's proxy threads until they finalize, abort or die.
static void disconnect(ncclComm_t comm) {
  char path[256];
  snprintf(path, sizeof path, "%s/disconnected-%d", comm->id.internal, comm->rank);
  publish(path, "", 0, "", 0);
}

// join_proxy waits, with no time limit, until no rank of this host is connected to this one.
static void join_proxy(ncclComm_t comm) {
  for (int rank = 0; comm->members && rank < comm->size; rank++) {
    char path[256];
    snprintf(path, sizeof path, "%s/disconnected-%d", comm->id.internal, rank);
    if (strcmp(comm->members[rank].host, comm->members[comm->rank].host)) continue;
    while (access(path, F_OK) && !kill(comm->members[rank].pid, 0)) usleep(1000);
  }
}

// proceed does what NCCL does in threads of its own. The first poll never finds it done.
static ncclResult_t proceed(ncclComm_t comm) {
  if (comm->error || comm->phase == IDLE || comm->phase == FINALIZED) return comm->error;
  if (!comm->polls++ || (comm->phase == FINALIZING && comm->unfinished)) return ncclInProgress;
  ncclResult_t result = comm->phase == JOINING ? meet(comm) : ncclSuccess;
  if (result) return result;
  if (comm->phase == QUEUING) {
    comm->unfinished++;
    // Whether two kernels fit on a GPU together is not known in advance, so here they never do.
    static ncclComm_t _Atomic latest_queued;
    ncclComm_t other = atomic_exchange(&latest_queued, comm);
    if (other && other != comm && other->unfinished && !other->ended)
      misuse("kernels of two communicators are queued at once, which can deadlock");
    if (driver.enqueue(comm->pending->stream, step, comm->pending))
      return comm->error = fail(ncclUnhandledCudaError, "the driver refused the kernel");
  }
  if (comm->phase == FINALIZING) disconnect(comm);
  comm->phase = comm->phase == FINALIZING ? FINALIZED : IDLE;
  comm->polls = 0;
  return ncclSuccess;
}

API ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t *state) {
  check_live(comm, __func__);
  *state = proceed(comm);
  return ncclSuccess;
}

API ncclResult_t ncclCommFinalize(ncclComm_t comm) {
  check_idle(comm, __func__);
  comm->phase = FINALIZING;
  return ncclInProgress;
}

static ncclResult_t end(ncclComm_t comm, const char *function) {
  check_live(comm, function);
  trace(comm, function);
  // NCCL selects the thread's device again when it is done. A thread with no context counts as having device 0.
  if (driver.current_device((char[16]){0}) != comm->context) misuse("%s is called with no context current, and makes one on device 0", function);
  comm->ended = true;
  disconnect(comm);
  join_proxy(comm);
  return ncclSuccess;
}

API ncclResult_t ncclCommDestroy(ncclComm_t comm) {
  if (comm->phase != FINALIZED) misuse("ncclCommDestroy may block for ever unless the communicator is finalized");
  end(comm, __func__);
  driver.await_device(); // for freeing its memory
  return ncclSuccess;
}

API ncclResult_t ncclCommAbort(ncclComm_t comm) { return end(comm, __func__); }
