// Everything that needs PTX. The tests replace this one file to run the kernels on a host.
#ifndef SEGARRAY_INTRINSICS
#define SEGARRAY_INTRINSICS

inline float half_to_float(unsigned short bits) {
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
  return value;
}

inline unsigned short float_to_half(float value) {
  unsigned short bits;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
  return bits;
}

inline unsigned short float_to_bfloat(float value) {
#if __CUDA_ARCH__ >= 800
  unsigned short bits;
  asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(bits) : "f"(value));
  return bits;
#else
  const unsigned bits = __float_as_uint(value);
  return value != value ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
#endif
}

// Unlike fmaxf and fminf, these give NaN if either side is NaN.
inline float max_or_nan(float a, float b) {
#if __CUDA_ARCH__ >= 800
  asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
#else
  return a > b || a != a ? a : b;
#endif
}

inline float min_or_nan(float a, float b) {
#if __CUDA_ARCH__ >= 800
  asm("min.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
#else
  return a < b || a != a ? a : b;
#endif
}

// 2^x within two units in the last place. Subnormal results become 0.
inline float fast_exp2(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

// 1 / x within one unit in the last place, for an x whose reciprocal is normal too.
inline float fast_reciprocal(float x) {
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

// The natural logarithm of an x that is not subnormal, within 2^-21 or three units in the last place.
inline float fast_log(float x) {
  asm("lg2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x * 0.693147181f;
}

inline void prefetch(const void* address) { asm volatile("prefetch.global.L2 [%0];" ::"l"(address)); }

// Makes the compiler unpack `word` again, where it would keep the unpacked values and run out of registers.
inline void forget(unsigned& word) { asm volatile("" : "+r"(word)); }

// A barrier over a cluster of blocks, which also orders their accesses to global memory. For sm_90 and later.
inline void sync_cluster() {
  asm volatile("barrier.cluster.arrive.aligned;\nbarrier.cluster.wait.aligned;" ::: "memory");
}

inline unsigned char* dynamic_shared() {
  extern __shared__ __align__(16) unsigned char bytes[];
  return bytes;
}

// A barrier over a cooperative launch. The driver gives such a launch a counter, through two environment
// registers. cooperative_groups.h uses the same counter, but would add a second to each compile.
inline void sync_grid() {
  __syncthreads();
  if (threadIdx.x == 0 && gridDim.x > 1) {
    unsigned high, low, before, now;
    asm("mov.u32 %0, %%envreg1;" : "=r"(high));
    asm("mov.u32 %0, %%envreg2;" : "=r"(low));
    const unsigned long long counter = ((unsigned long long)high << 32 | low) + 4;
    // The arrivals add up to 2^31, so the top bit flips with the last one and the rest is as it was.
    const unsigned arrival = blockIdx.x ? 1 : 0x80000000u - (gridDim.x - 1);
    asm volatile("atom.add.release.gpu.u32 %0, [%1], %2;" : "=r"(before) : "l"(counter), "r"(arrival) : "memory");
    do {
      asm volatile("ld.acquire.gpu.u32 %0, [%1];" : "=r"(now) : "l"(counter) : "memory");
    } while ((int)(before ^ now) >= 0);
  }
  __syncthreads();
}

#endif
