// Offsets from sorted ids, and whether they are sorted, in one pass over a cooperative grid.
#pragma once
#include "collectives.cuh"

// A run of empty segments is cut at multiples of this, and the whole spans are shared among all warps.
constexpr u32 SPAN = 1024;

enum : u32 { OUT_OF_ORDER = 1, SPANS_LEFT = 2 };

// Each lane wants `offsets[low..high) = row`, and the warp does it together, but for whole spans.
inline __noinline__ void fill_gaps(u32* offsets, u32 own_low, u32 own_high, u32 own_row) {
  for (u32 waiting = ballot(own_low < own_high); waiting; waiting &= waiting - 1) {
    const int owner = __ffs(waiting) - 1;
    const u32 low = from_lane(own_low, owner), high = from_lane(own_high, owner), row = from_lane(own_row, owner);
    const u32 first_span = lesser((low + SPAN - 1) / SPAN * SPAN, high),
              last_span = greater((high - 1) / SPAN * SPAN, first_span);
#pragma unroll 1
    for (u32 s = low + lane_index(); s < first_span; s += 32) offsets[s] = row;
#pragma unroll 1
    for (u32 s = first_span + lane_index() * SPAN; s < last_span; s += 32 * SPAN) offsets[s] = row;
#pragma unroll 1
    for (u32 s = last_span + lane_index(); s < high; s += 32) offsets[s] = row;
  }
}

// `rank_of(ids[i])` is 0 before the first segment, a segment's number + 1, or `segments + 1` after
// the last. If the ranks ever fall, this returns false and leaves junk.
template <class Id, class RankOf>
bool find_offsets(const Id* ids, RankOf rank_of, u32 rows, u32 segments, u32* offsets, u32* votes) {
  constexpr int BATCH = sizeof(Id) == 8 ? 8 : 12;
  const int lane = lane_index();
  u32 found = 0;
  // One row past the end closes the last segments.
  for (i64 start = warp_in_grid() * 32 * BATCH; start <= rows; start += warps_in_grid() * 32 * BATCH) {
    const u32 row = start + lane;
    const Id* own = ids + row;
    Id loaded[BATCH];
#pragma unroll
    for (int i = 0; i < BATCH; ++i) loaded[i] = row + 32 * i < rows ? own[32 * i] : Id(0);
    const u32 rank_before = start ? rank_of(ids[start - 1]) : 0;

    u32 ranks[BATCH], previous[BATCH];
    bool falls = false, jumps = false;
#pragma unroll
    for (int i = 0; i < BATCH; ++i) {
      ranks[i] = row + 32 * i < rows ? rank_of(loaded[i]) : segments + 1;
      previous[i] = from_lane(lane < 31 ? ranks[i] : i ? ranks[i - 1] : rank_before, (lane + 31) % 32);
      falls |= ranks[i] < previous[i];
      jumps |= ranks[i] - previous[i] > 1;
    }
    // Ids in rising runs, as a graph's sources are, would have long gaps filled in vain. Rows further off give them
    // away.
    if (!ballot(falls) && ballot(ranks[BATCH - 1] - rank_before > 32 * BATCH)) {
      const u32 distance = (lane + 1) * 32 * BATCH, later = lesser<i64>(start + distance, i64(rows) - 1);
      falls = (start >= distance && rank_of(ids[start - distance]) > rank_before) ||
              (row + 32 * BATCH < rows && rank_of(ids[later]) < ranks[BATCH - 1]);
    }
    if (ballot(falls)) {
      found = OUT_OF_ORDER;
      break;
    }
#pragma unroll
    for (int i = 0; i < BATCH; ++i)
      if (previous[i] < ranks[i]) offsets[previous[i]++] = row + 32 * i;
    if (!ballot(jumps)) continue;
#pragma unroll
    for (int i = 0; i < BATCH; ++i) {
      const u32 gap = ranks[i] - previous[i];
      if (gap > SPAN) found = SPANS_LEFT;
      // Short gaps cost less alone than taken in turns.
#pragma unroll 1
      while (gap <= 16 && previous[i] < ranks[i]) offsets[previous[i]++] = row + 32 * i;
      if (ballot(gap > 16)) fill_gaps(offsets, previous[i], ranks[i], row + 32 * i);
    }
  }

  found = grid_or(found, votes);
  if (found == SPANS_LEFT) {
    for (i64 span = warp_in_grid() * SPAN; span + SPAN <= segments; span += warps_in_grid() * SPAN) {
      const u32 row = offsets[span];
      if (row != offsets[span + SPAN]) continue;
#pragma unroll 1
      for (u32 s = 1 + lane; s < SPAN; s += 32) offsets[span + s] = row;
    }
  }
  return !(found & OUT_OF_ORDER);
}
