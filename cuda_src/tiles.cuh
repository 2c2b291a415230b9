// Equal shares of a reduction by offsets, whatever the segments' lengths (merge path).
//
// Walking the data in order takes one step for each row and one for each segment's end. A tile is a
// fixed number of steps. It writes the segments that lie wholly inside it. Of a segment that crosses its
// edges it leaves a head or a tail, and repair.cuh joins those in a fixed order.
#pragma once
#include "collectives.cuh"
#include "fault.cuh"
#include "grouping.cuh"
#include "match.cuh"
#include "slopes.cuh"

template <class A> using StateIn = Either<COUNTED, Counted<REDUCTION<A>>, REDUCTION<A>>;
using State = StateIn<ACCUMULATOR>;
using Value = VALUE;
using Result = RESULT;

// The segment that ends in a tile but began `span` tiles earlier. If there is none, `span` is 0.
struct alignas(16) Split {
  u32 segment, span, count;
};

// Of a tile whose rows are needed again: those of its head and of its tail, and the tile where the tail ends.
struct Edges {
  u32 head_begin, head_end, tail_begin, tail_end, tail_tile;
};

// A mask or weights. `repeat` neighbouring columns share an entry.
struct Modifier {
  u64 address;
  i64 outer_stride, row_stride, repeat;
};

struct Arguments {
  const Value* data;
  i64 outer_stride, row_stride, column_stride;
  Modifier mask, weights;
  // With GATHERS, each row is the data's row at this index, which should be below `bound`.
  const INDEX* indices;
  i64 bound;
  // With MATCHES, the ids too name a row: a source if `reverse` is set, and else a target.
  Match match;
  const MATCH_ID* ids;
  i64 reverse;
  // Laid out as a reduction's result. Null stands for ones.
  const COTANGENT* cotangents;
  const u32* offsets;
  const u32* order;
  // Set when the sort moved the data itself, and so left no order.
  const Value* sorted_data;
  Result* result;
  // [outer][tiles][width], and [outer][nodes][width] with the tiles' own tails first.
  State* heads;
  State* tails;
  Split* splits;
  Edges* edges;
  u32* votes;
  i64 outer, rows, width, segments, tiles, nodes, tile_steps, partial;
  // A row is cut in slices. In the wide kernel each has a team of lanes, and they may take turns over the whole grid.
  i64 slices, team_lanes, slice_by_slice;
  Fill fill;
  f64 correction;
  Fault bad_cover, bad_grouping, bad_index;
};

struct Cover {
  u32 begin, end, state;

  explicit Cover(const Arguments& a)
      : begin(load(a.offsets)), end(load(a.offsets + a.segments)), state(load(a.offsets + a.segments + 1)) {}

  const u32* order(const Arguments& a) const { return state == PERMUTED ? a.order : nullptr; }
  bool fits(const Arguments& a) const { return state < INVALID && (a.partial ? end <= a.rows : end == a.rows); }
};

struct Place {
  u32 segment, row;
};

struct Tile {
  Place first, last;
  u32 first_begin;
  // How many tiles back the first segment began, if it ends in this one. Then the tile has a head.
  u32 span;
  const u32* offsets;

  Tile() = default;

  Tile(const Arguments& a, const Cover& cover, u32 index, bool records_split) : offsets(a.offsets) {
    const u32 rows = a.rows, segments = a.segments;
    const u32 steps[2] = {u32(index * a.tile_steps), u32(lesser((index + 1) * a.tile_steps, a.rows + a.segments))};
    constexpr u32 WAYS = 4;
    u32 low[2], high[2];
#pragma unroll
    for (int i = 0; i < 2; ++i) low[i] = steps[i] - lesser(steps[i], rows), high[i] = lesser(steps[i], segments);
    // Both ends at once and several ways at a time, since the wait for each round of loads is the cost.
    while (low[0] < high[0] || low[1] < high[1]) {
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        const u32 part = (high[i] - low[i]) / WAYS + 1;
        u32 passed = 0;
#pragma unroll
        for (u32 k = 1; k < WAYS; ++k) {
          const u32 segment = low[i] + k * part - 1;
          passed += (load(offsets + lesser(segment, high[i]) + 1) + segment < steps[i]) & (segment < high[i]);
        }
        low[i] += passed * part;
        high[i] = lesser(high[i], low[i] + part - 1);
      }
    }
    const auto place = [&](int i) { return Place{low[i], lesser(greater(steps[i] - low[i], cover.begin), cover.end)}; };
    first = place(0), last = place(1);
    first_begin = load(offsets + first.segment);
    const u32 first_step = first_begin + first.segment;
    span = first.segment < last.segment && first_step < steps[0] ? index - first_step / u32(a.tile_steps) : 0;
    if (records_split) a.splits[index] = {first.segment, span, end_of(first.segment) - first_begin};
  }

  // Where a segment ends, or past every row if it does not end in this tile.
  u32 end_of(u32 segment) const { return segment < last.segment ? load(offsets + segment + 1) : ~0u; }
};

template <class S> Result result_of(const S& state, const Ending& ending, Result fill) {
  return ending.count ? convert<Result>(state.finish(ending)) : fill;
}

template <class S> Result result_of(const Counted<S>& counted, Ending ending, Result fill) {
  ending.count = counted.count;
  return counted.count & counted.SPOILED ? nan_or_zero<Result>() : result_of(counted.state, ending, fill);
}

// With N above 1, `column` is even.
template <class S, int N>
void store_results(const Arguments& a, const Cover& cover, Result* to, const S (&states)[N], u32 count, i64 column) {
  Result results[N];
#pragma unroll
  for (int i = 0; i < N; ++i)
    results[i] = result_of(states[i], {count, a.correction, cover.order(a)}, a.fill.at<Result>(N > 1 ? i : column));
  store(to, results);
}

// Offsets that do not fit the data leave no cell with a right value.
inline void refuse(const Arguments& a, const Cover& cover, i64 result_rows) {
  if (cover.state == NOT_NEEDED) return;
  if (thread_in_grid() == 0) (cover.state == INVALID ? a.bad_grouping : a.bad_cover).report(cover.end);
#pragma unroll 1
  for (i64 cell = thread_in_grid(); cell < a.outer * result_rows * a.width; cell += threads_in_grid())
    a.result[cell] = nan_or_zero<Result>();
}
