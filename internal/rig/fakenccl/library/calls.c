// The collectives, sends and receives, each as a list of transfers.
#include "library.h"

static __thread int depth;
static __thread struct work *group;

static struct work *begin(ncclComm_t comm, cudaStream_t stream, const char *function) {
  check_idle(comm, function);
  if (group && (group->comm != comm || group->stream != stream)) misuse("a group of several streams is not modelled");
  if (group) return group;
  trace(comm, depth ? "group" : function);
  group = calloc(1, sizeof *group);
  *group = (struct work){.comm = comm, .stream = stream, .number = ++comm->works};
  return group;
}

static ncclResult_t finish(void) {
  if (depth || !group) return ncclSuccess;
  struct work *w = group;
  group = NULL;
  for (struct transfer *a = w->transfers; a < w->transfers + w->count; a++)
    for (struct transfer *b = w->transfers; b < w->transfers + w->count; b++)
      if (a != b && !a->sends && !strcmp(a->signature.function, "ncclSend") && a->address < b->address + b->bytes && b->address < a->address + a->bytes)
        misuse("a group receives into memory that another of its transfers uses");
  w->comm->pending = w;
  w->comm->phase = QUEUING;
  return ncclInProgress;
}

API ncclResult_t ncclGroupStart(void) {
  depth++;
  return ncclSuccess;
}

API ncclResult_t ncclGroupEnd(void) {
  if (!depth--) misuse("ncclGroupEnd is called on a thread that is in no group");
  return finish();
}

static void add(struct work *w, struct signature signature, int stage, bool sends, int peer, uint64_t address, size_t bytes) {
  if (peer < 0 || peer >= w->comm->size) misuse("%s names rank %d", signature.function, peer);
  w->transfers = realloc(w->transfers, (w->count + 1) * sizeof *w->transfers);
  uint64_t number = (sends ? w->comm->sent : w->comm->received)[peer]++;
  w->transfers[w->count++] = (struct transfer){
    .sends = sends, .peer = peer, .stage = stage, .number = number, .address = address, .bytes = bytes, .signature = signature};
}

static struct signature sign(const char *function, size_t count, ncclDataType_t type, int op, int root) {
  struct signature signature;
  memset(&signature, 0, sizeof signature); // the padding is compared too
  strcpy(signature.function, function);
  signature.count = count, signature.type = type, signature.op = op, signature.root = root;
  return signature;
}

// check_apart allows two buffers to overlap only where the smaller starts at the given offset of the larger.
static void check_apart(const char *function, const void *large, size_t large_bytes, const void *small, size_t small_bytes, size_t offset) {
  uintptr_t a = (uintptr_t)large, b = (uintptr_t)small;
  if (a < b + small_bytes && b < a + large_bytes && b != a + offset) misuse("the buffers of %s overlap, but not in place", function);
}

API ncclResult_t ncclSend(const void *src, size_t count, ncclDataType_t type, int peer, ncclComm_t comm, cudaStream_t stream) {
  add(begin(comm, stream, __func__), sign("ncclSend", count, type, 0, 0), 0, true, peer, (uintptr_t)src, count * size_of(type));
  return finish();
}

API ncclResult_t ncclRecv(void *dst, size_t count, ncclDataType_t type, int peer, ncclComm_t comm, cudaStream_t stream) {
  add(begin(comm, stream, __func__), sign("ncclSend", count, type, 0, 0), 0, false, peer, (uintptr_t)dst, count * size_of(type));
  return finish();
}

// A shape says what a collective takes from each rank and gives to each. All of it passes through one rank.
struct shape {
  struct signature signature;
  int hub;
  size_t input;          // bytes
  bool only_hub_gives;   // its input
  bool only_hub_gets;    // the output
  size_t output, stride; // bytes, and how far apart the ranks' outputs lie in the result
};

static ncclResult_t collective(struct shape s, const void *src, void *dst, ncclComm_t comm, cudaStream_t stream) {
  if (depth) misuse("collectives in a group are not modelled");
  struct work *w = begin(comm, stream, s.signature.function);
  bool hub = comm->rank == s.hub;
  if (hub || !s.only_hub_gives) add(w, s.signature, 0, true, s.hub, (uintptr_t)src, s.input);
  if (hub) {
    w->input_bytes = s.input;
    w->inputs = malloc(s.input * comm->size + 1);
    for (int rank = 0; rank < comm->size; rank++)
      if (rank == s.hub || !s.only_hub_gives) add(w, s.signature, 0, false, rank, in_inputs + (s.only_hub_gives ? 0 : rank * s.input), s.input);
    for (int rank = 0; rank < comm->size; rank++)
      if (rank == s.hub || !s.only_hub_gets) add(w, s.signature, 1, true, rank, in_inputs + rank * s.stride, s.output);
  }
  if (hub || !s.only_hub_gets) add(w, s.signature, 1, false, s.hub, (uintptr_t)dst, s.output);
  return finish();
}

enum { no_op = -1 };

API ncclResult_t ncclBroadcast(const void *src, void *dst, size_t count, ncclDataType_t type, int root, ncclComm_t comm, cudaStream_t stream) {
  size_t bytes = count * size_of(type);
  check_apart(__func__, dst, bytes, src, bytes, 0);
  struct shape s = {sign(__func__, count, type, no_op, root), root, .input = bytes, .only_hub_gives = true, .output = bytes};
  return collective(s, src, dst, comm, stream);
}

API ncclResult_t ncclAllGather(const void *src, void *dst, size_t count, ncclDataType_t type, ncclComm_t comm, cudaStream_t stream) {
  size_t block = count * size_of(type);
  check_apart(__func__, dst, block * comm->size, src, block, comm->rank * block);
  return collective((struct shape){sign(__func__, count, type, no_op, 0), .input = block, .output = block * comm->size}, src, dst, comm, stream);
}

API ncclResult_t ncclReduce(const void *src, void *dst, size_t count, ncclDataType_t type, ncclRedOp_t op, int root, ncclComm_t comm,
                            cudaStream_t stream) {
  size_t bytes = count * size_of(type);
  if (comm->rank == root) check_apart(__func__, dst, bytes, src, bytes, 0);
  struct shape s = {sign(__func__, count, type, op, root), root, .input = bytes, .only_hub_gets = true, .output = bytes};
  return collective(s, src, dst, comm, stream);
}

API ncclResult_t ncclAllReduce(const void *src, void *dst, size_t count, ncclDataType_t type, ncclRedOp_t op, ncclComm_t comm,
                               cudaStream_t stream) {
  size_t bytes = count * size_of(type);
  check_apart(__func__, dst, bytes, src, bytes, 0);
  return collective((struct shape){sign(__func__, count, type, op, 0), .input = bytes, .output = bytes}, src, dst, comm, stream);
}

API ncclResult_t ncclReduceScatter(const void *src, void *dst, size_t count, ncclDataType_t type, ncclRedOp_t op, ncclComm_t comm,
                                   cudaStream_t stream) {
  size_t block = count * size_of(type);
  check_apart(__func__, src, block * comm->size, dst, block, comm->rank * block);
  struct shape s = {sign(__func__, count, type, op, 0), .input = block * comm->size, .output = block, .stride = block};
  return collective(s, src, dst, comm, stream);
}
