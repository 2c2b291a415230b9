// A grouping from the caller's offsets or lengths, checked. A cooperative launch.
#include "collectives.cuh"
#include "fault.cuh"
#include "grouping.cuh"

using Run = RUN;

struct Arguments {
  // If null, every segment has `length` rows.
  const Run* runs;
  u32* offsets;
  u64* block_sums;
  u32* votes;
  i64 segments, partial, length;
  Fault bad_entry;
};

// Negative and huge entries all become SIZE_LIMIT + 1.
inline u64 entry_at(const Arguments& a, u32 i) {
  if (!FROM_LENGTHS && !a.runs) return i * a.length;
  const Run run = load(a.runs + i);
  return in_range(run, SIZE_LIMIT + 1) ? u64(run) : SIZE_LIMIT + 1;
}

// Both return the position of a bad entry, or -1.
inline i64 copy_offsets(const Arguments& a) {
  i64 bad = -1;
#pragma unroll 4
  for (i64 i = thread_in_grid(); i <= a.segments; i += threads_in_grid()) {
    const u64 offset = entry_at(a, i), before = i ? entry_at(a, i - 1) : 0;
    const bool falls = before <= SIZE_LIMIT && offset < before;
    if (offset > SIZE_LIMIT || falls || (i == 0 && offset && !a.partial)) bad = i;
    a.offsets[i] = offset;
  }
  return bad;
}

inline i64 sum_lengths(const Arguments& a) {
  const Share share(a.segments);
  u64 sum = 0;
#pragma unroll 4
  for (u32 i = share.begin + threadIdx.x; i < share.end; i += THREADS) sum += entry_at(a, i);
  sum = block_prefix(sum).total;
  if (threadIdx.x == 0) a.block_sums[blockIdx.x] = sum;
  if (thread_in_grid() == 0) a.offsets[0] = 0;
  sync_grid();

  i64 bad = -1;
  u64 start = block_prefix(threadIdx.x < blockIdx.x ? a.block_sums[threadIdx.x] : 0).total;
  for (u32 tile = share.begin; tile < share.end; tile += THREADS) {
    const u32 i = tile + threadIdx.x;
    const u64 length = i < share.end ? entry_at(a, i) : 0;
    const Prefix<u64> prefix = block_prefix(length);
    const u64 begin = start + prefix.before, end = begin + length;
    if (begin <= SIZE_LIMIT && end > SIZE_LIMIT) bad = i;
    if (i < share.end) a.offsets[i + 1] = end;
    start += prefix.total;
  }
  return bad;
}

extern "C" __global__ void __launch_bounds__(THREADS) group_runs(const Arguments a) {
  const i64 bad = FROM_LENGTHS ? sum_lengths(a) : copy_offsets(a);
  if (bad >= 0) a.bad_entry.report(bad);
  const bool invalid = grid_or(bad >= 0, a.votes);
  if (thread_in_grid() == 0) a.offsets[a.segments + 1] = invalid ? INVALID : IN_PLACE;
}
