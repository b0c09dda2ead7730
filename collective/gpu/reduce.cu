// The reduction kernels. `make generate` compiles this file to reduce.ptx.
//
// It is also plain C, so that tests can run the same source on the host. That rules out templates, shared memory
// and barriers.

#ifdef __cplusplus
extern "C" {
#endif

#define INLINE static inline __device__ __attribute__((always_inline))

typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;

#define BIT_CAST(name, To, From)        \
  INLINE To name(From x) {              \
    To y;                               \
    __builtin_memcpy(&y, &x, sizeof y); \
    return y;                           \
  }
BIT_CAST(bits_of_float32, u32, float)
BIT_CAST(float32_of_bits, float, u32)
BIT_CAST(bits_of_float64, u64, double)
BIT_CAST(float64_of_bits, double, u64)

// Min and Max match Go's: NaN wins, and -0 is below +0. Equal values differ at most in the sign of zero.
#define FLOAT_OPERATORS(type, T)                                                        \
  INLINE T sum_##type(T a, T b) { return a + b; }                                       \
  INLINE T prod_##type(T a, T b) { return a * b; }                                      \
  INLINE T min_##type(T a, T b) {                                                       \
    T tie = type##_of_bits(bits_of_##type(a) | bits_of_##type(b));                      \
    return a < b ? a : b < a ? b : a == b ? tie : a + b;                                \
  }                                                                                     \
  INLINE T max_##type(T a, T b) {                                                       \
    T tie = type##_of_bits(bits_of_##type(a) & bits_of_##type(b));                      \
    return a > b ? a : b > a ? b : a == b ? tie : a + b;                                \
  }
FLOAT_OPERATORS(float32, float)
FLOAT_OPERATORS(float64, double)

// Integers wrap around, which C promises only for unsigned ones.
#define INTEGER_OPERATORS(type, T, Unsigned)                                  \
  INLINE T sum_##type(T a, T b) { return (T)((Unsigned)a + (Unsigned)b); }    \
  INLINE T prod_##type(T a, T b) { return (T)((Unsigned)a * (Unsigned)b); }   \
  INLINE T min_##type(T a, T b) { return a < b ? a : b; }                     \
  INLINE T max_##type(T a, T b) { return a > b ? a : b; }
INTEGER_OPERATORS(int32, int, u32)
INTEGER_OPERATORS(int64, long long, u64)

#ifdef __CUDA_ARCH__
INLINE float widen_float16(u16 h) {
  float x;
  asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"(h));
  return x;
}
INLINE u16 narrow_float16(float x) {
  u16 h;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(h) : "f"(x));
  return h;
}
#endif

// The instructions that convert bfloat16 would need sm_80.
INLINE float widen_bfloat16(u16 b) { return float32_of_bits((u32)b << 16); }
INLINE u16 narrow_bfloat16(float x) {
  u32 bits = bits_of_float32(x);
  return x != x ? 0x7fff : (u16)((bits + 0x7fff + (bits >> 16 & 1)) >> 16);
}

// 16-bit floats are combined in float32 and rounded after each step, as on the host. Vectors hold them in pairs,
// because PTX loads at most four values at once.
#define NARROW_OPERATOR(op, type)                                                                                \
  INLINE u16 op##_##type(u16 a, u16 b) { return narrow_##type(op##_float32(widen_##type(a), widen_##type(b))); } \
  INLINE u32 op##_##type##_pair(u32 a, u32 b) { return op##_##type(a, b) | (u32)op##_##type(a >> 16, b >> 16) << 16; }
#define NARROW_OPERATORS(type) \
  NARROW_OPERATOR(sum, type) NARROW_OPERATOR(prod, type) NARROW_OPERATOR(min, type) NARROW_OPERATOR(max, type)
NARROW_OPERATORS(float16)
NARROW_OPERATORS(bfloat16)

#define LOAD(V, k)                       \
  V v##k = {0};                          \
  if (s##k) v##k = ((const V *)s##k)[i];

// An array of the loaded values would live in local memory; this choice stays in registers.
#define PICK(V, name, k)                                                                                            \
  V name##01 = k & 1 ? v1 : v0, name##23 = k & 1 ? v3 : v2, name##45 = k & 1 ? v5 : v4, name##67 = k & 1 ? v7 : v6; \
  V name##03 = k & 2 ? name##23 : name##01, name##47 = k & 2 ? name##67 : name##45;                                 \
  V name = k & 4 ? name##47 : name##03;

// A load from another GPU takes long, so FOLD starts them all before it combines any.
#define FOLD(V, combine)                                                       \
  V v0 = ((const V *)s0)[i];                                                   \
  LOAD(V, 1) LOAD(V, 2) LOAD(V, 3) LOAD(V, 4) LOAD(V, 5) LOAD(V, 6) LOAD(V, 7) \
  u32 at = start;                                                              \
  PICK(V, total, at)                                                           \
  _Pragma("nounroll") for (u32 k = 1; k < sources; k++) {                      \
    at = at + 1 < sources ? at + 1 : 0;                                        \
    PICK(V, next, at)                                                          \
    combine;                                                                   \
  }                                                                            \
  ((V *)dst)[i] = total;                                                       \
  if (dst2) ((V *)dst2)[i] = total;

// reduce_OP_TYPE sets dst[i], and dst2[i] unless dst2 is null, to the sources' elements i combined from left to right.
// The sources are s0, s1... up to the first null, and are loaded in that order. They are combined as a circle that
// begins `first` places round, so ranks can each load another GPU first and still get the same bits.
// An output may be one of the sources. Where every pointer allows it, a thread moves 16 bytes at a time.
#define KERNEL(op, type, T, Lane, lane_suffix)                                                                     \
  __global__ void reduce_##op##_##type(T *dst, T *dst2, const T *s0, const T *s1, const T *s2, const T *s3,        \
                                       const T *s4, const T *s5, const T *s6, const T *s7, u64 first, u64 count) { \
    typedef Lane vector __attribute__((vector_size(16), may_alias));                                               \
    u64 thread = (u64)blockIdx.x * blockDim.x + threadIdx.x, threads = (u64)gridDim.x * blockDim.x;                \
    u64 addresses = (u64)dst | (u64)dst2 | (u64)s0 | (u64)s1 | (u64)s2 | (u64)s3 | (u64)s4 | (u64)s5 |             \
                    (u64)s6 | (u64)s7;                                                                             \
    u64 vectors = addresses % 16 ? 0 : count / (16 / sizeof(T));                                                   \
    u32 sources = 1 + !!s1 + !!s2 + !!s3 + !!s4 + !!s5 + !!s6 + !!s7, start = (u32)first % sources;                \
    for (u64 i = thread; i < vectors; i += threads) {                                                              \
      FOLD(vector, _Pragma("unroll") for (u32 l = 0; l < 16 / sizeof(Lane); l++)                                   \
                     total[l] = op##_##type##lane_suffix(total[l], next[l]))                                       \
    }                                                                                                              \
    for (u64 i = vectors * (16 / sizeof(T)) + thread; i < count; i += threads) {                                   \
      FOLD(T, total = op##_##type(total, next))                                                                    \
    }                                                                                                              \
  }

#define KERNELS(...) KERNEL(sum, __VA_ARGS__) KERNEL(prod, __VA_ARGS__) KERNEL(min, __VA_ARGS__) KERNEL(max, __VA_ARGS__)
KERNELS(float32, float, float, )
KERNELS(float64, double, double, )
KERNELS(float16, u16, u32, _pair)
KERNELS(bfloat16, u16, u32, _pair)
KERNELS(int32, int, int, )
KERNELS(int64, long long, long long, )

#ifdef __cplusplus
}
#endif
