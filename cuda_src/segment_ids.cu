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

extern "C" __global__ void __launch_bounds__(THREADS) segment_ids(const Arguments a) {
  const i64 position = thread_in_grid();
  if (position >= a.rows) return;
  const u32 state = load(a.offsets + a.segments + 1);
  if (state == INVALID && position == 0) a.bad_grouping.report(0);
  // Neighbours take the same way, so the cache serves nearly all of the search.
  u32 low = 0, high = a.segments + 1;
  while (low < high) {
    const u32 middle = (low + high) / 2;
    if (load(a.offsets + middle) <= position) low = middle + 1;
    else high = middle;
  }
  a.ids[state == PERMUTED ? load(a.order + position) : position] = state == INVALID || low > a.segments ? -1 : low - 1;
}
