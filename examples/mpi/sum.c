// An ordinary MPI program, which knows nothing of gorun. Build it with either MPI's compiler:
//
//   mpicc -o sum sum.c
//   gorun -n 4 ./sum
//   gorun --hostfile nodes.txt ./sum
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

int main(int argc, char **argv) {
  MPI_Init(&argc, &argv);
  int rank, size, sum;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  MPI_Allreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);

  // The ranks that can share memory: those on this host.
  MPI_Comm host;
  int local_rank, local_size, length;
  MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, rank, MPI_INFO_NULL, &host);
  MPI_Comm_rank(host, &local_rank);
  MPI_Comm_size(host, &local_size);
  MPI_Comm_free(&host);

  char name[MPI_MAX_PROCESSOR_NAME];
  MPI_Get_processor_name(name, &length);
  const char *gpu = getenv("CUDA_VISIBLE_DEVICES");
  printf("rank %d of %d, %d of %d on %s: sum %d, GPU %s\n", rank, size, local_rank, local_size, name, sum,
         gpu && *gpu ? gpu : "none");

  MPI_Finalize();
  return sum == size * (size - 1) / 2 ? EXIT_SUCCESS : EXIT_FAILURE;
}
