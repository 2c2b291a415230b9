// Floats of 32 bits or fewer as pairs of integers, whose sums are exact and so do not depend on their order.
//
// The two words cover a window of 38 or more binary orders of magnitude. Most values need only the high one.
// A float64 takes two such pairs: its head fills the high word of one, and its tail the other.
#pragma once
#include "types.cuh"

inline int exponent_of(f64 value) { return int(from_bits<u64>(value) >> 52 & 0x7ff) - 1023; }
inline f64 power_of_two(int exponent) { return from_bits<f64>(u64(exponent + 1023) << 52); }

struct Fixed {
  i64 value, low;

  static constexpr bool selects = false;
  static Fixed identity() { return {0, 0}; }
  Fixed operator+(Fixed other) const { return {value + other.value, low + other.low}; }
};

// Holds the values below 2^top, down to those whose last bit is the low word's. A word takes `bits` bits of each.
struct Window {
  static constexpr int FLOAT_BITS = 24, DOUBLE_BITS = 53;
  int top, bits;

  // A little above the largest of a value from each thread. A barrier.
  static Window around(f64 sample, int bits) {
    __shared__ int largest;
    if (threadIdx.x == 0) largest = -100;
    __syncthreads();
    if (exponent_of(sample) < 128) atomicMax(&largest, exponent_of(sample));
    __syncthreads();
    return {largest + 4, bits};
  }

  int size(int parts = 1) const { return parts == 1 ? 2 * bits - FLOAT_BITS : 3 * bits - DOUBLE_BITS; }
  // The window holds the values whose depth is from 0 up to its size.
  int depth(f64 value) const { return top - 1 - exponent_of(value); }

  Fixed split(f64 value) const {
    const f64 scaled = value * power_of_two(bits - top);
    const i64 whole = __double2ll_rn(scaled);
    return {whole, bits - 1 - depth(value) < FLOAT_BITS ? __double2ll_rn((scaled - whole) * power_of_two(bits)) : 0};
  }

  Fixed part_of(f64 value, bool is_tail) const {
    const f64 scaled = value * power_of_two(bits - top), head = rint(scaled);
    const f64 own = is_tail ? (scaled - head) * power_of_two(bits) : head, whole = rint(own);
    return {__double2ll_rn(whole), __double2ll_rn((own - whole) * power_of_two(bits))};
  }

  f64 join(Fixed sum) const { return (sum.value + sum.low * power_of_two(-bits)) * power_of_two(top - bits); }
  f64 join(Fixed head, Fixed tail) const { return join(head) + join(tail) * power_of_two(-bits); }
};
