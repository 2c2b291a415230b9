// The number of rows in each segment of a grouping.
#include "collectives.cuh"
#include "fault.cuh"
#include "grouping.cuh"

struct Arguments {
  const u32* offsets;
  RESULT* lengths;
  i64 segments;
  Fault bad_grouping;
};

extern "C" __global__ void __launch_bounds__(THREADS) segment_lengths(const Arguments a) {
  const i64 segment = thread_in_grid();
  if (segment >= a.segments) return;
  const bool invalid = load(a.offsets + a.segments + 1) == INVALID;
  if (invalid && segment == 0) a.bad_grouping.report(0);
  a.lengths[segment] = invalid ? 0 : load(a.offsets + segment + 1) - load(a.offsets + segment);
}
