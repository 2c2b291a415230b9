// Writes the segments that cross tiles, from their tails and head, once every tile has been walked.
//
// The tails are the leaves of a tree whose nodes each join FAN of the level below. A segment of any
// length is then a few short runs of nodes. Only the levels that the longest segment needs are built.
#pragma once
#include "tiles.cuh"

constexpr u32 FAN = 16;

// N columns, in the type that keeps a long sum accurate.
template <int N> struct Totals {
  using Total = StateIn<TOTAL>;
  Total totals[N];

  Totals() {
#pragma unroll
    for (Total& total : totals) total = Total::identity();
  }

  void join(const State* nodes, i64 width, u32 count) {
    // Loads in flight. Joining large states takes much code and many registers.
    constexpr int BATCH = !is_plain<State> && N * sizeof(Total) > 8 ? 2 : N * sizeof(State) > 16 ? 4 : 8;
#pragma unroll 1
    for (int left = count; left > 0; left -= BATCH, nodes += BATCH * width) {
      State states[BATCH][N];
#pragma unroll
      for (int i = 0; i < BATCH; ++i) fetch(states[i], nodes + lesser(i, left - 1) * width);
#pragma unroll
      for (int i = 0; i < BATCH; ++i) {
#pragma unroll
        for (int v = 0; v < N; ++v)
          if (i < left) totals[v] = totals[v] + recast<Total>(states[i][v]);
      }
    }
  }
};

// Calls `visit(batch, item, column)` for `count` items of each batch, N columns at a time.
template <int N, class Visit> void for_each_item(const Arguments& a, u32 count, Visit visit) {
  const i64 lanes = a.width / N;
#pragma unroll 1
  for (i64 i = thread_in_grid(); i < a.outer * count * lanes; i += threads_in_grid()) {
    const i64 unit = i / lanes, batch = a.outer > 1 ? unit / count : 0;
    visit(batch, u32(unit - batch * count), (i - unit * lanes) * N);
  }
}

// Calls `finish(batch, tile, column, split, totals)` for each tile with a head. `spans` is the OR of the spans of
// this thread's tiles.
template <int N, class Finish> void join_splits(const Arguments& a, u32 spans, Finish finish) {
  if (a.tiles == 1) return;
  spans = grid_or(spans > FAN ? spans : 0, a.votes);

  i64 below = 0;
  for (u32 count = a.tiles; spans > FAN; spans /= FAN, below += count, count /= FAN) {
    for_each_item<N>(a, count / FAN, [&](i64 batch, u32 node, i64 column) {
      State* level = a.tails + (batch * a.nodes + below) * a.width + column;
      Totals<N> children;
      children.join(level + node * FAN * a.width, a.width, FAN);
      State states[N];
#pragma unroll
      for (int v = 0; v < N; ++v) states[v] = recast<State>(children.totals[v]);
      store(level + (count + node) * a.width, states);
    });
    sync_grid();
  }

  for_each_item<N>(a, a.tiles, [&](i64 batch, u32 tile, i64 column) {
    const Split split = a.splits[tile];
    const State* level = a.tails + batch * a.nodes * a.width + column;
    // Most splits need just these two, so they are loaded without waiting to learn of one.
    State head[N], nearest[N];
    fetch(head, a.heads + (batch * a.tiles + tile) * a.width + column);
    fetch(nearest, level + (greater(tile, 1u) - 1) * a.width);
    if (!split.span) return;
    Totals<N> segment;
#pragma unroll
    for (int v = 0; v < N; ++v)
      segment.totals[v] = recast<StateIn<TOTAL>>(nearest[v]) + recast<StateIn<TOTAL>>(head[v]);
    for (u32 low = tile - split.span, high = tile - 1, count = a.tiles; low < high;) {
      const bool climbs = high - low > FAN;
      const u32 inner_low = climbs ? (low + FAN - 1) / FAN * FAN : high, inner_high = climbs ? high / FAN * FAN : high;
#pragma unroll 1
      for (int side = 0; side < 2; ++side)
        segment.join(level + (side ? inner_high : low) * a.width, a.width, side ? high - inner_high : inner_low - low);
      low = inner_low / FAN, high = inner_high / FAN, level += count * a.width, count /= FAN;
    }
    finish(batch, tile, column, split, segment.totals);
  });
}

template <int N> void repair(const Arguments& a, const Cover& cover, u32 spans) {
  join_splits<N>(a, spans, [&](i64 batch, u32, i64 column, const Split& split, const auto& totals) {
    store_results(a, cover, a.result + (batch * a.segments + split.segment) * a.width + column, totals, split.count,
                  column);
  });
}
