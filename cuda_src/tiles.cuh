// Equal shares of a reduction by offsets, whatever the segments' lengths (merge path).
//
// Walking the data in order takes one step for each row and one for each segment's end. A tile is a
// fixed number of steps. It writes the segments that lie wholly inside it. Of a segment that crosses its
// edges it leaves a head or a tail, and reduce_repair joins those in a fixed order.
#pragma once
#include "collectives.cuh"
#include "fault.cuh"
#include "grouping.cuh"
#include "reductions.cuh"

using State = REDUCTION<ACCUMULATOR>;
using Result = RESULT;

// The segment that ends in a tile but began in `first_tile`. If none does, that is the tile itself.
struct alignas(16) Split { u32 segment, first_tile, count; };

struct Arguments {
  const void* data;
  i64 outer_stride, row_stride, column_stride;
  const u32* offsets;
  const u32* order;
  // Set when the sort moved the data itself, and so left no order.
  const void* sorted_data;
  Result* result;
  // Both are [outer][tiles][width].
  State* heads;
  State* tails;
  Split* splits;
  i64 outer, rows, width, segments, tiles, tile_steps, partial;
  Fill fill;
  Fault bad_cover, bad_grouping;
};

struct Cover {
  u32 begin, end, state;

  explicit Cover(const Arguments& a)
      : begin(load(a.offsets)), end(load(a.offsets + a.segments)), state(load(a.offsets + a.segments + 1)) {}

  bool fits(const Arguments& a) const { return state != INVALID && (a.partial ? end <= a.rows : end == a.rows); }
};

struct Place { u32 segment, row; };

struct Tile {
  Place first, last;
  u32 first_begin;
  // Whether the first segment began in an earlier tile and ends in this one.
  bool has_head;
  const u32* offsets;

  Tile(const Arguments& a, const Cover& cover, u32 index, bool records_split) : offsets(a.offsets) {
    const u32 rows = a.rows, segments = a.segments;
    const u32 steps[2] = {u32(index * a.tile_steps), u32(lesser((index + 1) * a.tile_steps, a.rows + a.segments))};
    u32 low[2], high[2];
#pragma unroll
    for (int i = 0; i < 2; ++i) low[i] = steps[i] - lesser(steps[i], rows), high[i] = lesser(steps[i], segments);
    // Both ends at once and four ways at a time, since the wait for each round of loads is the cost.
    while (low[0] < high[0] || low[1] < high[1]) {
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        const u32 quarter = (high[i] - low[i]) / 4 + 1;
        u32 passed = 0;
#pragma unroll
        for (u32 k = 1; k < 4; ++k) {
          const u32 segment = low[i] + k * quarter - 1;
          passed += (load(offsets + lesser(segment, high[i]) + 1) + segment < steps[i]) & (segment < high[i]);
        }
        low[i] += passed * quarter;
        high[i] = lesser(high[i], low[i] + quarter - 1);
      }
    }
    const auto place = [&](int i) { return Place{low[i], lesser(greater(steps[i] - low[i], cover.begin), cover.end)}; };
    first = place(0), last = place(1);
    first_begin = load(offsets + first.segment);
    const u32 first_step = first_begin + first.segment;
    has_head = first.segment < last.segment && first_step < steps[0];
    if (records_split) {
      const u32 first_tile = has_head ? first_step / u32(a.tile_steps) : index;
      a.splits[index] = {first.segment, first_tile, end_of(first.segment) - first_begin};
    }
  }

  // Where a segment ends, or past every row if it does not end in this tile.
  u32 end_of(u32 segment) const { return segment < last.segment ? load(offsets + segment + 1) : ~0u; }
};

template <class Value> State state_of(Value value) { return {convert<ACCUMULATOR>(value)}; }

template <class S> Result result_of(const Arguments& a, S state, u32 count, i64 column) {
  return count ? convert<Result>(state.finish(count)) : a.fill.at<Result>(column);
}
