// Arrays of any strides. segarray/_cuda/strided.py writes these fields.
#pragma once
#include "types.cuh"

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

// How an input varies along the elements of a pack.
enum Kind { ABSENT, NUMBER, UNIFORM, VARYING };

// N neighbouring elements of an input. `word` is its address, or the bits of a NUMBER.
template <class T, Kind KIND, int N> struct Elements {
  static constexpr int HELD = KIND == VARYING ? N : 1;
  Pack<T, HELD> pack;

  static Elements load(u64 word, Offset offset) {
    if constexpr (KIND == ABSENT) return {};
    else if constexpr (KIND == NUMBER) return from_bits<Elements>(word);
    else return {Pack<T, HELD>::load(reinterpret_cast<const T*>(word) + offset)};
  }

  T operator[](int i) const { return pack[i % HELD]; }
};
