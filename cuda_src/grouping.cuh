// The last entry of a grouping's offsets. segarray/_primitives.py describes the format.
#pragma once
#include "types.cuh"

enum GroupingState : u32 { IN_PLACE, PERMUTED, INVALID };

constexpr u32 SIZE_LIMIT = 0x7fffffff;

// Negative ids, of any width, become larger than every count.
template <class Id> bool in_range(Id id, u32 count) {
  if constexpr (sizeof(Id) == 8) return u64(id) < count;
  else return u32(id) < count;
}
