// The segment of each row of a grouping, or -1.
#include "collectives.cuh"
#include "fault.cuh"
#include "grouping.cuh"

struct Arguments {
  const u32* offsets;
  const u32* order;
  i32* ids;
  i64 rows, segments;
  Fault bad_grouping;
};

// A thread has RUNS runs of neighbouring positions.
constexpr int RUN = 4;

// How many offsets are at most `position`, which is known to be from `low` to `high`.
inline u32 search(const u32* offsets, u32 position, u32 low, u32 high) {
  while (low < high) {
    const u32 middle = (low + high) / 2;
    if (load(offsets + middle) <= position) low = middle + 1;
    else high = middle;
  }
  return low;
}

extern "C" __global__ void __launch_bounds__(THREADS) segment_ids(const Arguments a) {
  constexpr u32 BLOCK_ROWS = THREADS * RUNS * RUN;
  const u32 start = blockIdx.x * BLOCK_ROWS, state = load(a.offsets + a.segments + 1);
  if (state == INVALID && thread_in_grid() == 0) a.bad_grouping.report(0);
  __shared__ u32 bounds[2];
  if (threadIdx.x < 2) bounds[threadIdx.x] = search(a.offsets, start + threadIdx.x * BLOCK_ROWS, 0, a.segments + 1);
  __syncthreads();

  u32 passed = bounds[0];
#pragma unroll 1
  for (u32 first = start + threadIdx.x * RUN; first < lesser<i64>(start + BLOCK_ROWS, a.rows); first += THREADS * RUN) {
    i32 ids[RUN];
#pragma unroll
    for (int i = 0; i < RUN; ++i) {
      // Mostly the segment is the same or the next.
      if (passed < bounds[1] && load(a.offsets + passed) <= first + i && ++passed < bounds[1] &&
          load(a.offsets + passed) <= first + i)
        passed = search(a.offsets, first + i, passed + 1, bounds[1]);
      ids[i] = state == INVALID || passed > a.segments ? -1 : i32(passed) - 1;
    }
    if (state != PERMUTED && first + RUN <= a.rows) {
      store(a.ids + first, ids);
    } else {
#pragma unroll
      for (int i = 0; i < RUN; ++i)
        if (first + i < a.rows) a.ids[state == PERMUTED ? load(a.order + first + i) : first + i] = ids[i];
    }
  }
}
