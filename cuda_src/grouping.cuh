// The last entry of a grouping's offsets. segarray/_primitives.py describes the format.
#pragma once
#include "types.cuh"

// Only a grouping in scratch can be NOT_NEEDED: atomics find the result without it.
enum GroupingState : u32 { IN_PLACE, PERMUTED, INVALID, NOT_NEEDED };

constexpr u32 SIZE_LIMIT = 0x7fffffff;

// Negative ids, of any width, become larger than every count.
template <class Id> bool in_range(Id id, u32 count) {
  if constexpr (sizeof(Id) == 8) return u64(id) < count;
  else return u32(id) < count;
}

// `wrap` is added to a negative id.
template <class Id> auto unwrapped(Id id, i64 wrap) {
  using Wide = Either<sizeof(Id) == 8, u64, u32>;
  return Wide(id) + (id < Id(0) ? Wide(wrap) : 0);
}
