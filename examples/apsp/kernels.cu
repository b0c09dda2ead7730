// The GPU twins of the loops in loops.go. They do the same arithmetic in the same order, so they give the same bits.
// `make generate` compiles this file to kernels.ptx.

#ifdef __cplusplus
extern "C" {
#endif

enum { tile = 4 };

// Each thread fills one tile of a strip of `rows` rows and `width` columns, which starts at point `first`.
// points is interleaved by tiles. Tiles that are left to their mirror image, and padding, are set to infinity.
__global__ void distances(double *strip, const double *points, long long first, long long rows, long long width,
                          long long count, long long features, long long euclidean) {
  long long thread = (long long)blockIdx.x * blockDim.x + threadIdx.x;
  long long row = thread / (width / tile) * tile, column = thread % (width / tile) * tile;
  if (row >= rows) return;

  long long i = first + row;
  int mine = i < count && column < count && (i <= column) == ((i + column) / tile % 2 == 0);
  double sum[tile][tile] = {{0}};
  const double *a = points + i * features, *b = points + column * features;
  for (long long f = 0; mine && f < features; f++) {
#pragma unroll
    for (int r = 0; r < tile; r++) {
#pragma unroll
      for (int c = 0; c < tile; c++) {
        double d = a[f * tile + r] - b[f * tile + c];
        sum[r][c] += euclidean ? d * d : __builtin_fabs(d);
      }
    }
  }
#pragma unroll
  for (int r = 0; r < tile; r++) {
#pragma unroll
    for (int c = 0; c < tile; c++) {
      double d = euclidean ? __builtin_sqrt(sum[r][c]) : sum[r][c];
      strip[(row + r) * width + column + c] = mine && i + r < count && column + c < count ? d : __builtin_inf();
    }
  }
}

// Each thread sets one cell of dst to the shortest of src's path and those through the pivots, whose rows are in
// panel. With one pivot dst may be src, because the pivot's row and column don't change.
__global__ void relax(double *dst, const double *src, const double *panel, long long rows, long long width,
                      long long first_pivot, long long pivots) {
  long long cell = (long long)blockIdx.x * blockDim.x + threadIdx.x;
  long long row = cell / width, column = cell % width;
  if (row >= rows) return;

  double best = src[cell];
  for (long long k = 0; k < pivots; k++) {
    double through = src[row * width + first_pivot + k] + panel[k * width + column];
    best = through < best ? through : best;
  }
  dst[cell] = best;
}

#ifdef __cplusplus
}
#endif
