// Writes the segments that cross tiles, from their tails and head, once every tile has been walked.
//
// The tails are the leaves of a tree whose nodes each join FAN of the level below. A segment of any
// length is then a few short runs of nodes. Only the levels that the longest segment needs are built.
#pragma once
#include "tiles.cuh"

constexpr u32 FAN = 16;

// N columns, in the type that keeps a long sum accurate.
template <int N> struct Totals {
  using Total = REDUCTION<TOTAL>;
  Total totals[N];

  Totals() {
#pragma unroll
    for (Total& total : totals) total = Total::identity();
  }

  void join(const State* nodes, i64 width, u32 count) {
    constexpr int BATCH = N * sizeof(State) > 16 ? 4 : 8;
#pragma unroll 1
    for (int left = count; left > 0; left -= BATCH, nodes += BATCH * width) {
      State states[BATCH][N];
#pragma unroll
      for (int i = 0; i < BATCH; ++i) fetch(states[i], nodes + lesser(i, left - 1) * width);
#pragma unroll
      for (int i = 0; i < BATCH; ++i) {
#pragma unroll
        for (int v = 0; v < N; ++v)
          if (i < left) totals[v] = totals[v] + Total{TOTAL(states[i][v].value)};
      }
    }
  }
};

// Calls `visit(batch, item, column)` for `count` items of each batch, N columns at a time.
template <int N, class Visit> void for_each_item(const Arguments& a, u32 count, Visit visit) {
  const i64 lanes = a.width / N;
#pragma unroll 1
  for (i64 i = thread_in_grid(); i < a.outer * count * lanes; i += threads_in_grid()) {
    const i64 unit = i / lanes, batch = unit / count;
    visit(batch, u32(unit - batch * count), (i - unit * lanes) * N);
  }
}

// `spans` is the OR of the spans of this thread's tiles.
template <int N> void repair(const Arguments& a, u32 spans) {
  if (a.tiles == 1) return;
  spans = grid_or(spans, a.votes);

  i64 below = 0;
  for (u32 count = a.tiles; spans > FAN; spans /= FAN, below += count, count /= FAN) {
    for_each_item<N>(a, count / FAN, [&](i64 batch, u32 node, i64 column) {
      State* level = a.tails + (batch * a.nodes + below) * a.width + column;
      Totals<N> children;
      children.join(level + node * FAN * a.width, a.width, FAN);
      State states[N];
#pragma unroll
      for (int v = 0; v < N; ++v) states[v] = {ACCUMULATOR(children.totals[v].value)};
      store(level + (count + node) * a.width, states);
    });
    sync_grid();
  }

  for_each_item<N>(a, a.tiles, [&](i64 batch, u32 tile, i64 column) {
    const Split split = a.splits[tile];
    if (!split.span) return;
    Totals<N> segment;
    const State* level = a.tails + batch * a.nodes * a.width + column;
    const State* ragged = a.heads + (batch * a.tiles + tile) * a.width + column;
    // Each round joins one ragged end of the level below, or the head, and then the other end of this one.
    for (u32 low = tile - split.span, high = tile, count = a.tiles, ragged_count = 1; ragged_count || low < high;) {
      const bool climbs = high - low > FAN;
      const u32 inner_low = climbs ? (low + FAN - 1) / FAN * FAN : high, inner_high = climbs ? high / FAN * FAN : high;
      segment.join(ragged, a.width, ragged_count);
      segment.join(level + low * a.width, a.width, inner_low - low);
      ragged = level + inner_high * a.width, ragged_count = high - inner_high;
      low = inner_low / FAN, high = inner_high / FAN, level += count * a.width, count /= FAN;
    }
    store_results(a, a.result + (batch * a.segments + split.segment) * a.width + column, segment.totals, split.count, column);
  });
}
