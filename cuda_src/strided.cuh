// Arrays of any strides. segarray/_cuda/strided.py writes these fields.
#pragma once
#include "elements.cuh"

// Counts and offsets in elements: i32 where all of them fit, since that halves the index arithmetic.
using Offset = OFFSET;

inline i32 high_product(i32 a, u64 b) { return __umulhi(a, u32(b)); }
inline i64 high_product(i64 a, u64 b) { return __umul64hi(a, b); }

// Axes that N arrays walk together, the fastest first.
template <int AXES, int N> struct Axes {
  struct {
    i64 size;
    // Division by `size` is a multiplication and a shift.
    u64 reciprocal, shift;
    i64 strides[N];
  } axes[AXES];

  void add_offsets(Offset flat, Offset (&offsets)[N]) const {
#pragma unroll
    for (int at = 0; at < AXES; ++at) {
      const Offset rest = at + 1 < AXES ? high_product(flat, axes[at].reciprocal) >> u32(axes[at].shift) : 0;
      const Offset position = flat - rest * Offset(axes[at].size);
#pragma unroll
      for (int i = 0; i < N; ++i) offsets[i] += position * Offset(axes[at].strides[i]);
      flat = rest;
    }
  }
};
