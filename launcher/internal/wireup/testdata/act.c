// act does what its argument names, between MPI_Init and MPI_Finalize. The last rank is the one that misbehaves.
#include <mpi.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#ifdef OPEN_MPI
#include <mpi-ext.h>
#endif

static int rank, size;

static int sum_of_ranks(MPI_Comm comm) {
  int sum;
  MPI_Allreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, comm);
  return sum;
}

static int attribute(int key) {
  int *value, found;
  MPI_Comm_get_attr(MPI_COMM_WORLD, key, &value, &found);
  return found ? *value : -1;
}

// Sums over a communicator made from the ranks that are equal to this one modulo stride.
static int sum_in_group(int stride) {
#if MPI_VERSION >= 4 || OMPI_MAJOR_VERSION >= 5
  MPI_Group world, group;
  MPI_Comm comm;
  int range[1][3] = {{rank % stride, size - 1, stride}};
  char tag[32];
  snprintf(tag, sizeof tag, "group-%d-%d", stride, rank % stride);
  MPI_Comm_group(MPI_COMM_WORLD, &world);
  MPI_Group_range_incl(world, 1, range, &group);
  MPI_Comm_create_from_group(group, tag, MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &comm);
  int sum = sum_of_ranks(comm);
  MPI_Comm_free(&comm);
  return sum;
#else
  return -stride;
#endif
}

// Prints what MPI_INFO_ENV holds, and with how many ranks this one shares a socket and a hardware thread.
static void describe_setting(void) {
#ifdef OPEN_MPI
  int kinds[2] = {OMPI_COMM_TYPE_SOCKET, OMPI_COMM_TYPE_HWTHREAD}, sharers[2], found;
  for (int i = 0; i < 2; i++) {
    MPI_Comm near;
    MPI_Comm_split_type(MPI_COMM_WORLD, kinds[i], 0, MPI_INFO_NULL, &near);
    MPI_Comm_size(near, &sharers[i]);
  }
  char command[256] = "", args[256] = "", sizes[256] = "";
  MPI_Info_get(MPI_INFO_ENV, "command", 255, command, &found);
  MPI_Info_get(MPI_INFO_ENV, "argv", 255, args, &found);
  MPI_Info_get(MPI_INFO_ENV, "ompi_np", 255, sizes, &found);
  printf("%d: %s [%s] of %s, universe %d, socket %d, thread %d\n", rank, strrchr(command, '/') ? strrchr(command, '/') + 1 : command,
         args, sizes, attribute(MPI_UNIVERSE_SIZE), sharers[0], sharers[1]);
#endif
}

// Prints whether Open MPI believes that its launcher has bound this rank.
static void describe_binding(void) {
#ifdef OMPI_HAVE_MPI_EXT_AFFINITY
  char believed[OMPI_AFFINITY_STRING_MAX], actual[OMPI_AFFINITY_STRING_MAX], existing[OMPI_AFFINITY_STRING_MAX];
  OMPI_Affinity_str(OMPI_AFFINITY_RSRC_STRING_FMT, believed, actual, existing);
  printf("%d: %s\n", rank, strstr(believed, "did not bind") ? "unbound" : "bound");
#endif
}

int main(int argc, char **argv) {
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  const char *act = argv[1];
  int last = rank == size - 1;
  int sum = sum_of_ranks(MPI_COMM_WORLD);

  if (!strcmp(act, "report")) {
    printf("%d: sum %d, program %d, universe %d\n", rank, sum, attribute(MPI_APPNUM), attribute(MPI_UNIVERSE_SIZE));
  } else if (!strcmp(act, "groups")) {
    int all = sum_in_group(1), half = sum_in_group(2);
    printf("%d: sums %d %d\n", rank, all, half);
  } else if (!strcmp(act, "setting")) {
    describe_setting();
  } else if (!strcmp(act, "binding")) {
    describe_binding();
  } else if (!strcmp(act, "abort") && last) {
    MPI_Abort(MPI_COMM_WORLD, atoi(argv[2]));
  } else if (!strcmp(act, "misuse") && last) {
    MPI_Send(&rank, 1, MPI_INT, size, 0, MPI_COMM_WORLD);
  } else if (!strcmp(act, "vanish") && last) {
    return 0;
  } else if (!strcmp(act, "die") && last) {
    raise(SIGKILL);
  } else if (!strcmp(act, "wait")) {
    puts("waiting");
    fflush(stdout);
    pause();
  }

  MPI_Barrier(MPI_COMM_WORLD);
  MPI_Finalize();
  return 0;
}
