// CUDA's builtins and cuda_src/intrinsics.cuh, for a host compiler.
#pragma once
#define SEGARRAY_INTRINSICS

#include "scheduler.h"

#define __global__
#define __device__
#define __host__
#define __grid_constant__
#define __launch_bounds__(...)
#define __cluster_dims__(...)
#define __forceinline__ inline
#define __noinline__
#define __align__(bytes) __attribute__((aligned(bytes)))
// These are all of the kernel's .bss section, which the scheduler swaps along with the running block.
#define __shared__ static
extern "C" __attribute__((visibility("hidden"))) char __bss_start[], _end[];

static const emulator::Index &threadIdx = emulator::thread_index, &blockIdx = emulator::block_index,
                             &blockDim = emulator::block_size, &gridDim = emulator::grid_size;

struct __align__(8) int2 { int x, y; };
struct __align__(8) uint2 { unsigned x, y; };
struct __align__(8) float2 { float x, y; };
struct __align__(16) int4 { int x, y, z, w; };
struct __align__(16) uint4 { unsigned x, y, z, w; };
struct __align__(16) float4 { float x, y, z, w; };
struct __align__(16) longlong2 { long long x, y; };
struct __align__(16) ulonglong2 { unsigned long long x, y; };
struct __align__(16) double2 { double x, y; };

extern "C" {
void* memcpy(void*, const void*, __SIZE_TYPE__);
void* memset(void*, int, __SIZE_TYPE__);
float exp2f(float), logf(float), sqrtf(float), fmaf(float, float, float);
long long llrint(double);
double rint(double);
double frexp(double, int*), ldexp(double, int), exp(double), log(double), sqrt(double), fma(double, double, double);
}

namespace emulator {

template <class Arguments>
Arguments arguments_of(void (*kernel)(Arguments));

template <class To, class From>
To with_bits_of(From value) {
  To result{};
  __builtin_memcpy(&result, &value, sizeof(To) < sizeof(From) ? sizeof(To) : sizeof(From));
  return result;
}

inline unsigned lane() { return thread_index.x % WARP_SIZE; }

inline Word wait_for_warp(unsigned mask, int line, Word value) {
  if (mask != ~0u) fail("only the full mask is emulated, not %#x", mask);
  return wait(Scope::warp, line, value);
}

// `source` counts from the first of this lane's `width` lanes. Outside them, a lane keeps its value.
template <class T>
T shuffle(unsigned mask, T value, int source, int width, int line) {
  static_assert(sizeof(T) <= sizeof(Word));
  if (width < 1 || width > 32 || width & (width - 1)) fail("a shuffle of width %d", width);
  wait_for_warp(mask, line, with_bits_of<Word>(value));
  if (source < 0 || source >= width) return value;
  return with_bits_of<T>(lane_values[lane() / width * width + source]);
}

// Threads change only at waits, so any update is atomic.
template <class T>
T exchange(T* address, T value) {
  const T old = *address;
  *address = value;
  return old;
}

inline float flushed(float x) { return __builtin_fabsf(x) < __FLT_MIN__ ? x * 0 : x; }

}  // namespace emulator

#define CALLER_LINE int line = __builtin_LINE()

inline void __syncthreads(CALLER_LINE) { emulator::wait(emulator::Scope::block, line); }
inline int __syncthreads_or(int vote, CALLER_LINE) { return emulator::wait(emulator::Scope::block, line, !!vote); }
inline int __syncthreads_and(int vote, CALLER_LINE) { return !__syncthreads_or(!vote, line); }
inline void __syncwarp(unsigned mask = ~0u, CALLER_LINE) { emulator::wait_for_warp(mask, line, 0); }
inline void __threadfence() {}

inline unsigned __ballot_sync(unsigned mask, int vote, CALLER_LINE) {
  return emulator::wait_for_warp(mask, line, emulator::Word(!!vote) << emulator::lane());
}
inline int __any_sync(unsigned mask, int vote, CALLER_LINE) { return __ballot_sync(mask, vote, line) != 0; }
inline int __all_sync(unsigned mask, int vote, CALLER_LINE) { return __ballot_sync(mask, !vote, line) == 0; }

template <class T>
T __shfl_sync(unsigned mask, T value, int source, int width = 32, CALLER_LINE) {
  return emulator::shuffle(mask, value, source & (width - 1), width, line);
}
template <class T>
T __shfl_up_sync(unsigned mask, T value, unsigned delta, int width = 32, CALLER_LINE) {
  return emulator::shuffle(mask, value, emulator::lane() % width - delta % 32, width, line);
}
template <class T>
T __shfl_down_sync(unsigned mask, T value, unsigned delta, int width = 32, CALLER_LINE) {
  return emulator::shuffle(mask, value, emulator::lane() % width + delta % 32, width, line);
}
// Alone among the shuffles, it can read from earlier groups of `width` lanes.
template <class T>
T __shfl_xor_sync(unsigned mask, T value, int flip, int width = 32, CALLER_LINE) {
  const unsigned lane = emulator::lane(), source = (lane ^ flip) % 32;
  return emulator::shuffle(mask, value, source / width > lane / width ? lane : source, 32, line);
}

inline int __popc(unsigned x) { return __builtin_popcount(x); }
inline int __popcll(unsigned long long x) { return __builtin_popcountll(x); }
inline int __ffs(int x) { return __builtin_ffs(x); }
inline int __clz(int x) { return x ? __builtin_clz(x) : 32; }
inline int __clzll(long long x) { return x ? __builtin_clzll(x) : 64; }
inline unsigned __umulhi(unsigned a, unsigned b) { return (unsigned long long)a * b >> 32; }
inline unsigned long long __umul64hi(unsigned long long a, unsigned long long b) { return (unsigned __int128)a * b >> 64; }
inline long long __double2ll_rn(double x) { return llrint(x); }
inline float __fmul_rn(float a, float b) { return a * b; }
inline double __dmul_rn(double a, double b) { return a * b; }

template <class T> T __ldg(const T* address) { return *address; }
template <class T> T __ldcs(const T* address) { return *address; }
template <class T> T __ldcg(const T* address) { return *address; }
template <class T> void __stcs(T* address, T value) { *address = value; }

inline unsigned __float_as_uint(float x) { return __builtin_bit_cast(unsigned, x); }
inline int __float_as_int(float x) { return __builtin_bit_cast(int, x); }
inline float __uint_as_float(unsigned x) { return __builtin_bit_cast(float, x); }
inline float __int_as_float(int x) { return __builtin_bit_cast(float, x); }
inline long long __double_as_longlong(double x) { return __builtin_bit_cast(long long, x); }
inline double __longlong_as_double(long long x) { return __builtin_bit_cast(double, x); }

#define INTEGER_ATOMICS(T)                                                                  \
  inline T atomicAdd(T* at, T x) { return emulator::exchange(at, *at + x); }                \
  inline T atomicMin(T* at, T x) { return emulator::exchange(at, x < *at ? x : *at); }      \
  inline T atomicMax(T* at, T x) { return emulator::exchange(at, x > *at ? x : *at); }      \
  inline T atomicAnd(T* at, T x) { return emulator::exchange(at, *at & x); }                \
  inline T atomicOr(T* at, T x) { return emulator::exchange(at, *at | x); }                 \
  inline T atomicExch(T* at, T x) { return emulator::exchange(at, x); }                     \
  inline T atomicCAS(T* at, T old, T x) { return emulator::exchange(at, *at == old ? x : *at); }
INTEGER_ATOMICS(int)
INTEGER_ATOMICS(unsigned)
INTEGER_ATOMICS(long long)
INTEGER_ATOMICS(unsigned long long)
#undef INTEGER_ATOMICS

// Kernels use this only to pick between two right ways, so odd words take one and even words the other.
inline bool __isShared(const void* at) { return (unsigned long long)at / 8 % 2; }

inline double atomicAdd(double* at, double x) { return emulator::exchange(at, *at + x); }
// The hardware's flushes subnormals, in global memory at least.
inline float atomicAdd(float* at, float x) {
  using emulator::flushed;
  return emulator::exchange(at, flushed(flushed(*at) + flushed(x)));
}

// cuda_src/intrinsics.cuh

using emulator::float_to_half;
using emulator::half_to_float;

inline unsigned short float_to_bfloat(float value) {
  const unsigned bits = __float_as_uint(value);
  return value != value ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

// As in PTX, -0 is less than +0.
inline float max_or_nan(float a, float b) { return a > b || a != a || (a == b && __builtin_signbit(b)) ? a : b; }
inline float min_or_nan(float a, float b) { return a < b || a != a || (a == b && __builtin_signbit(a)) ? a : b; }

inline float fast_exp2(float x) { return emulator::flushed(exp2f(x)); }
inline float fast_reciprocal(float x) { return 1 / x; }
inline float fast_log(float x) { return logf(x); }
inline void prefetch(const void* address) { *static_cast<const volatile char*>(address); }
inline void forget(unsigned&) {}
inline void sync_cluster(CALLER_LINE) { emulator::wait(emulator::Scope::cluster, line); }

inline unsigned char* dynamic_shared() { return emulator::dynamic_shared; }
inline void sync_grid(CALLER_LINE) { emulator::wait(emulator::Scope::grid, line); }

#undef CALLER_LINE
