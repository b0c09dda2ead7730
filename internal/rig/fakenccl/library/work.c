// What runs on a stream.
#include "library.h"

#include <signal.h>
#include <unistd.h>

#include "host_kernel.h"

size_t size_of(ncclDataType_t type) {
  switch (type) {
  case ncclUint8: return 1;
  case ncclFloat16: case ncclBfloat16: return 2;
  case ncclInt32: case ncclFloat32: return 4;
  case ncclInt64: case ncclFloat64: return 8;
  default: misuse("type %d is not modelled", type);
  }
}

static float widen_bfloat16(uint16_t b) { return (union { uint32_t bits; float x; }){(uint32_t)b << 16}.x; }

static uint16_t narrow_bfloat16(float x) {
  uint32_t bits = (union { float x; uint32_t bits; }){x}.bits;
  return isnan(x) ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

void combine(struct signature s, char *total, const char *next, size_t bytes) {
#define FLOATS(a, b) (s.op == ncclSum ? a + b : s.op == ncclProd ? a * b : s.op == ncclMin ? fmin(a, b) : fmax(a, b))
#define INTEGERS(a, b) (s.op == ncclSum ? (uint64_t)a + b : s.op == ncclProd ? (uint64_t)a * b : (s.op == ncclMin) == (a < b) ? a : b)
#define EACH(T, widen, operate, narrow)                    \
  for (size_t i = 0; i < bytes / sizeof(T); i++) {         \
    __auto_type a = widen(((T *)total)[i]);                \
    __auto_type b = widen(((const T *)next)[i]);           \
    ((T *)total)[i] = narrow(operate(a, b));               \
  }                                                        \
  return
  if (s.op < ncclSum || s.op > ncclMin) misuse("operator %d is not modelled", s.op);
  switch (s.type) {
  case ncclInt32: EACH(int32_t, , INTEGERS, );
  case ncclInt64: EACH(int64_t, , INTEGERS, );
  case ncclFloat32: EACH(float, , FLOATS, );
  case ncclFloat64: EACH(double, , FLOATS, );
  case ncclFloat16: EACH(uint16_t, widen_float16, FLOATS, narrow_float16);
  case ncclBfloat16: EACH(uint16_t, widen_bfloat16, FLOATS, narrow_bfloat16);
  default: misuse("reductions of type %d are not modelled", s.type);
  }
}

void publish(const char *path, const void *head, size_t head_bytes, const void *body, size_t body_bytes) {
  char draft[300];
  snprintf(draft, sizeof draft, "%s.draft", path);
  FILE *file = fopen(draft, "we");
  if (!file || fwrite(head, 1, head_bytes, file) != head_bytes || fwrite(body, 1, body_bytes, file) != body_bytes || fclose(file) ||
      rename(draft, path))
    misuse("cannot write %s: %m", path);
}

static void *memory_of(struct work *w, struct transfer *t) {
  if (t->address >= in_inputs) return w->inputs + (t->address - in_inputs);
  void *memory = t->bytes ? driver.backing(t->address, t->bytes) : w;
  if (!memory) misuse("%s is given what is not, or is no longer, this device's memory", t->signature.function);
  return memory;
}

// attempt moves a transfer on. The receiver removes the file, and only then is the sender done.
static bool attempt(struct work *w, struct transfer *t) {
  char path[256];
  int me = w->comm->rank;
  snprintf(path, sizeof path, "%s/%d-%d-%lu", w->comm->id.internal, t->sends ? me : t->peer, t->sends ? t->peer : me, t->number);
  if (t->sends) {
    if (!t->written) publish(path, &t->signature, sizeof t->signature, memory_of(w, t), t->bytes);
    t->written = true;
    return access(path, F_OK) != 0;
  }
  FILE *file = fopen(path, "re");
  if (!file) return false;
  struct signature theirs;
  if (fread(&theirs, sizeof theirs, 1, file) != 1 || memcmp(&theirs, &t->signature, sizeof theirs))
    misuse("rank %d is in %s of %zu, and rank %d in %s of %zu, or their types, operators or roots differ", me, t->signature.function,
           t->signature.count, t->peer, theirs.function, theirs.count);
  if (fread(memory_of(w, t), 1, t->bytes, file) != t->bytes || fclose(file) || unlink(path)) misuse("cannot read %s", path);
  return true;
}

static bool attempt_stage(struct work *w, int stage) {
  bool all = true;
  for (struct transfer *t = w->transfers; t < w->transfers + w->count; t++)
    if (t->stage == stage && !t->done) all &= t->done = attempt(w, t);
  return all;
}

// selected_by reports whether a variable names this work, as RANK:NUMBER.
static bool selected_by(const struct work *w, const char *variable) {
  int rank;
  uint64_t number;
  return sscanf(getenv(variable) ?: "", "%d:%lu", &rank, &number) == 2 && rank == w->comm->rank && number == w->number;
}

static bool attempt_all(struct work *w) {
  if (selected_by(w, "FAKENCCL_DIE")) raise(SIGKILL);
  if (selected_by(w, "FAKENCCL_BREAK")) w->comm->error = fail(ncclRemoteError, "the link went down");
  if (w->comm->error || !attempt_stage(w, 0)) return false;
  struct signature signature = w->transfers->signature;
  if (w->inputs && signature.op >= 0 && !w->combined)
    for (int rank = w->comm->size - 1; rank > 0; rank--) combine(signature, w->inputs, w->inputs + rank * w->input_bytes, w->input_bytes);
  w->combined = true;
  return attempt_stage(w, 1);
}

// An aborted kernel ends without an error, and with its output unwritten.
int step(void *work) {
  struct work *w = work;
  if (!w->comm->ended && !attempt_all(w)) return fake_not_ready;
  w->comm->unfinished--;
  free(w->inputs);
  free(w->transfers);
  free(w);
  return 0;
}
