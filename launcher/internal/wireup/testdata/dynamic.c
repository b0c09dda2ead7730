// dynamic uses MPI's dynamic processes in the way that its first argument names.
#include <mpi.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static int rank, size;

static MPI_Comm spawn(char *program, char **args, int count, char *host) {
  MPI_Info info;
  MPI_Comm children;
  MPI_Info_create(&info);
  if (host) MPI_Info_set(info, "host", host);
  MPI_Comm_spawn(program, args, count, info, 0, MPI_COMM_WORLD, &children, MPI_ERRCODES_IGNORE);
  MPI_Info_free(&info);
  return children;
}

// Joins both sides, sums their ranks, and parts from the other side.
static void merge_and_reduce(MPI_Comm other, int second, const char *ending) {
  MPI_Comm both;
  int me, all, sum;
  char host[64], *gpu = getenv("CUDA_VISIBLE_DEVICES");
  MPI_Intercomm_merge(other, second, &both);
  MPI_Comm_rank(both, &me);
  MPI_Comm_size(both, &all);
  MPI_Allreduce(&me, &sum, 1, MPI_INT, MPI_SUM, both);
  gethostname(host, sizeof host);
  printf("%d of %d on %s: sum %d%s%s\n", me, all, host, sum, gpu ? " " : "", gpu ? gpu : "");
  fflush(stdout);
  if (!strcmp(ending, "crash") && me == all - 1) raise(SIGKILL);
  if (strcmp(ending, "part")) pause();
  MPI_Comm_free(&both);
  MPI_Comm_disconnect(&other);
}

// The even ranks publish a port, and the odd ones look it up and connect to it.
static void meet_by_name(void) {
  char port[MPI_MAX_PORT_NAME] = "";
  MPI_Comm half, other;
  MPI_Comm_split(MPI_COMM_WORLD, rank % 2, 0, &half);
  if (rank == 0) {
    MPI_Open_port(MPI_INFO_NULL, port);
    MPI_Publish_name("ocean", MPI_INFO_NULL, port);
  }
  MPI_Barrier(MPI_COMM_WORLD);
  if (rank == 1) MPI_Lookup_name("ocean", MPI_INFO_NULL, port);
  if (rank % 2) {
    MPI_Comm_connect(port, MPI_INFO_NULL, 0, half, &other);
  } else {
    MPI_Comm_accept(port, MPI_INFO_NULL, 0, half, &other);
  }
  merge_and_reduce(other, rank % 2, "part");
  if (rank == 0) {
    MPI_Unpublish_name("ocean", MPI_INFO_NULL, port);
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_RETURN);
    puts(MPI_Lookup_name("ocean", MPI_INFO_NULL, port) == MPI_SUCCESS ? "still there" : "unpublished");
  }
}

int main(int argc, char **argv) {
  MPI_Comm parent;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  MPI_Comm_get_parent(&parent);
  char *act = argv[1];

  if (parent != MPI_COMM_NULL) {
    merge_and_reduce(parent, 1, act);
  } else if (!strcmp(act, "names")) {
    meet_by_name();
  } else if (!strcmp(act, "unaccepted")) { // it connects to a port at which no rank accepts
    char port[MPI_MAX_PORT_NAME];
    MPI_Open_port(MPI_INFO_NULL, port);
    MPI_Comm_connect(port, MPI_INFO_NULL, 0, MPI_COMM_SELF, &parent);
  } else if (!strcmp(act, "run")) {
    spawn(argv[2], MPI_ARGV_NULL, 1, argv[3]);
  } else { // part, crash or wait, and then the size of each spawn
    for (int i = 2; i < argc; i++) merge_and_reduce(spawn(argv[0], (char *[]){act, NULL}, atoi(argv[i]), NULL), 0, act);
  }
  MPI_Finalize();
  return 0;
}
