// The MPI twin of ../calls, which describes what it reads and writes. Each operation does the same work as there.
#include <mpi.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>

enum { GUARD = 16, ROOM = (8 << 20) + GUARD, WINDOW = 32 };
#define WORLD MPI_COMM_WORLD
#define F MPI_FLOAT
#define IGNORE MPI_STATUS_IGNORE

static int self, peer, size, n;
static float *in, *out, *fresh;
static int counts[2], offsets[2], owns[2], own_offsets[2];
static MPI_Op user_sum;
static MPI_Comm ring, made;
static MPI_Request requests[WINDOW];
static MPI_Status statuses[WINDOW];

static void add(void *a, void *b, int *length, MPI_Datatype *type) {
  for (int i = 0; i < *length; i++) ((float *)b)[i] += ((float *)a)[i];
}

static int sent(int root) { return (root & 1) == self && MPI_Send(in, n, F, peer, 0, WORLD) == MPI_SUCCESS; }
static void receive(float *buf, int count) { MPI_Recv(buf, count, F, peer, 0, WORLD, IGNORE); }
static void finish(void) { MPI_Wait(requests, IGNORE); }

static int probed(void) {
  int count;
  MPI_Probe(peer, 0, WORLD, statuses);
  MPI_Get_count(statuses, F, &count);
  return count;
}

static void post(void) {
  MPI_Irecv(out, n, F, peer, 0, WORLD, &requests[0]);
  MPI_Isend(in, n, F, peer, 0, WORLD, &requests[1]);
}

static void use(void) {
  int members;
  MPI_Comm_size(made, &members);
  out[0] = members;
  MPI_Barrier(made);
  MPI_Comm_free(&made);
}

// OP defines an operation, and adds it to the table before main starts.
static struct { const char *name; void (*call)(int root); } table[64];
static int defined;
#define OP(id) \
  static void op_##id(int root); \
  __attribute__((constructor)) static void add_##id(void) { table[defined].name = #id, table[defined++].call = op_##id; } \
  static void op_##id(int root)

OP(pingpong) { if (self < 2 && !sent(root)) receive(out, n); }
OP(wildcards) { if (!sent(root)) MPI_Recv(out, n, F, MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, statuses); }
OP(probe) { if (!sent(root)) receive(out, probed()); }
OP(iprobe) {
  if (sent(root)) return;
  for (int found = 0; !found;) MPI_Iprobe(peer, 0, WORLD, &found, statuses);
  receive(out, n);
}
OP(recvslice) {
  if (sent(root)) return;
  int count = probed();
  float *got = malloc(count * sizeof(float));
  receive(got, count);
  out[0] = got[n - 1];
  free(got);
}
OP(sendrecv) { MPI_Sendrecv(in, n, F, peer, 0, out, n, F, peer, 0, WORLD, IGNORE); }
OP(replace) { MPI_Sendrecv_replace(in, n, F, peer, 0, peer, 0, WORLD, IGNORE); }
OP(waitall) { post(), MPI_Waitall(2, requests, statuses); }
OP(waitany) {
  post();
  for (int i = 0, index; i < 2; i++) MPI_Waitany(2, requests, &index, IGNORE);
}
OP(test) {
  post();
  for (int i = 0; i < 2; i++)
    for (int done = 0; !done;) MPI_Test(&requests[i], &done, IGNORE);
}
OP(cancel) {
  int cancelled;
  MPI_Irecv(out, 1, F, peer, 0, WORLD, requests);
  MPI_Cancel(requests);
  MPI_Wait(requests, statuses);
  MPI_Test_cancelled(statuses, &cancelled);
  out[0] = cancelled;
}
OP(window) {
  for (int i = 0; i < WINDOW; i++)
    if (root == self) MPI_Isend(in + i * n, n, F, peer, i, WORLD, &requests[i]);
    else MPI_Irecv(out + i * n, n, F, peer, i, WORLD, &requests[i]);
  MPI_Waitall(WINDOW, requests, statuses);
}
OP(halo) {
  MPI_Irecv(in, n, F, peer, 0, ring, &requests[0]);
  MPI_Irecv(in + 3 * n, n, F, peer, 1, ring, &requests[1]);
  MPI_Isend(in + 2 * n, n, F, peer, 0, ring, &requests[2]);
  MPI_Isend(in + n, n, F, peer, 1, ring, &requests[3]);
  MPI_Waitall(4, requests, statuses);
}

OP(barrier) { MPI_Barrier(WORLD); }
OP(bcast) { MPI_Bcast(in, n, F, root, WORLD); }
OP(reduce) { MPI_Reduce(in, out, n, F, MPI_SUM, root, WORLD); }
OP(allreduce) { MPI_Allreduce(in, out, n, F, MPI_SUM, WORLD); }
OP(allgather) { MPI_Allgather(in, n, F, out, n, F, WORLD); }
OP(alltoall) { MPI_Alltoall(in, n, F, out, n, F, WORLD); }
OP(gather) { MPI_Gather(in, n, F, out, n, F, root, WORLD); }
OP(scatter) { MPI_Scatter(in, n, F, out, n, F, root, WORLD); }
OP(reducescatter) { MPI_Reduce_scatter_block(in, out, n, F, MPI_SUM, WORLD); }
OP(scan) { MPI_Scan(in, out, n, F, MPI_SUM, WORLD); }
OP(exscan) { MPI_Exscan(in, out, n, F, MPI_SUM, WORLD); }
OP(gatherv) { MPI_Gatherv(in, counts[self], F, out, counts, offsets, F, root, WORLD); }
OP(scatterv) { MPI_Scatterv(in, counts, offsets, F, out, counts[self], F, root, WORLD); }
OP(allgatherv) { MPI_Allgatherv(in, counts[self], F, out, counts, offsets, F, WORLD); }
OP(alltoallv) { MPI_Alltoallv(in, counts, offsets, F, out, owns, own_offsets, F, WORLD); }
OP(allreduceone) { MPI_Allreduce(in + 1, out, 1, F, MPI_SUM, WORLD); }
OP(allreducefunc) { MPI_Allreduce(in, out, n, F, user_sum, WORLD); }
OP(reducefunc) { MPI_Reduce(in, out, n, F, user_sum, root, WORLD); }
OP(scanfunc) { MPI_Scan(in, out, n, F, user_sum, WORLD); }
OP(maxloc) { MPI_Allreduce(in, out, n / 4, MPI_DOUBLE_INT, MPI_MAXLOC, WORLD); }
OP(ibarrier) { MPI_Ibarrier(WORLD, requests), finish(); }
OP(ibcast) { MPI_Ibcast(in, n, F, root, WORLD, requests), finish(); }
OP(iallreduce) { MPI_Iallreduce(in, out, n, F, MPI_SUM, WORLD, requests), finish(); }
OP(iallgather) { MPI_Iallgather(in, n, F, out, n, F, WORLD, requests), finish(); }
OP(ialltoall) { MPI_Ialltoall(in, n, F, out, n, F, WORLD, requests), finish(); }
OP(ireducescatter) { MPI_Ireduce_scatter_block(in, out, n, F, MPI_SUM, WORLD, requests), finish(); }

OP(split) { MPI_Comm_split(WORLD, 0, peer, &made), use(); }
OP(splithost) { MPI_Comm_split_type(WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &made), use(); }
OP(dup) { MPI_Comm_dup(WORLD, &made), use(); }
OP(cart) { MPI_Cart_create(WORLD, 2, (int[]){2, 1}, (int[]){1, 0}, 1, &made), use(); }

static void repeat(void (*call)(int), int rewrite, int times) {
  for (int i = 0, root = 0; i < times; i++) {
    if (rewrite) memcpy(in, fresh, n * sizeof(float));
    call(root);
    if (++root == size) root = 0;
  }
}

static double timed(void (*call)(int), int rewrite, int calls) {
  repeat(call, rewrite, calls / 8 * 2 + 2);
  MPI_Barrier(WORLD);
  double start = MPI_Wtime();
  repeat(call, rewrite, calls);
  return MPI_Wtime() - start;
}

static uint32_t bits(const float *x) {
  uint32_t word;
  memcpy(&word, x, sizeof word);
  return word >> 8;
}

static uint32_t digest(void (*call)(int), int rewrite) {
  int used = (call == op_window ? WINDOW : call == op_halo ? 4 : size) * n + GUARD;
  if (used > ROOM) used = ROOM;
  memcpy(in, fresh, used * sizeof(float));
  memset(out, 0, used * sizeof(float));
  repeat(call, rewrite, 2);
  if (call == op_exscan && self == 0) memset(out, 0, n * sizeof(float)); // MPI leaves it undefined
  if (call == op_maxloc) // rank 1 wins every pair, but MPI may skip the last 4 bytes of each as padding
    for (int i = 3; i < n; i += 4) out[i] = i % 251 + 3;
  uint32_t sum = 0;
  for (int i = 0; i < used; i++) sum = (sum * 31 + bits(in + i)) * 31 + bits(out + i);
  return sum;
}

int main(int argc, char **argv) {
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(WORLD, &self);
  MPI_Comm_size(WORLD, &size);
  peer = self ^ 1;
  MPI_Op_create(add, 0, &user_sum);
  MPI_Comm_dup(WORLD, &ring);
  in = aligned_alloc(4096, ROOM * sizeof(float)), out = aligned_alloc(4096, ROOM * sizeof(float));
  fresh = aligned_alloc(4096, ROOM * sizeof(float));
  for (int i = 0; i < ROOM; i++) fresh[i] = i % 251 + 3 * self;

  struct sockaddr_un address = {.sun_family = AF_UNIX};
  strncpy(address.sun_path, argv[1], sizeof address.sun_path - 1);
  int fd = socket(AF_UNIX, SOCK_STREAM, 0);
  if (connect(fd, (struct sockaddr *)&address, sizeof address)) perror(argv[1]), MPI_Abort(WORLD, 1);
  dprintf(fd, "%d\n", self);
  FILE *lines = fdopen(fd, "r");
  char name[32];
  for (int bytes, rewrite, calls; fscanf(lines, "%31s %d %d %d", name, &bytes, &rewrite, &calls) == 4;) {
    void (*call)(int) = NULL;
    for (int i = 0; i < defined; i++)
      if (!strcmp(table[i].name, name)) call = table[i].call;
    if (!call) fprintf(stderr, "there is no operation %s\n", name), MPI_Abort(WORLD, 2);
    n = bytes / sizeof(float);
    counts[0] = offsets[1] = n, counts[1] = n / 2;
    owns[0] = owns[1] = own_offsets[1] = counts[self & 1];
    double seconds = calls ? timed(call, rewrite, calls) : 0;
    uint32_t sum = calls ? 0 : digest(call, rewrite);
    MPI_Barrier(WORLD);
    dprintf(fd, "%.9f %u\n", seconds, sum);
  }
  MPI_Finalize();
  return 0;
}
