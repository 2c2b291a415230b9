// Reduction by offsets, for wide rows. Each thread walks a tile for VECTOR columns, on its own.
// A cooperative launch.
#include "repair.cuh"

using Value = VALUE;
using Row = Pack<Value, VECTOR>;

// Rows in flight. A batch is summed apart, so the running state takes one addition for it.
constexpr int BATCH = sizeof(Row) == 16 ? 8 : 16;

inline u32 walk(const Arguments& a, const Cover& cover, i64 unit, i64 column) {
  const i64 batch = unit / a.tiles;
  const u32 index = unit - batch * a.tiles;
  const Tile tile(a, cover, index, batch == 0 && column == 0);
  const Value* data = static_cast<const Value*>(a.data) + batch * a.outer_stride + column * a.column_stride;
  Result* result = a.result + (batch * a.segments + tile.first.segment) * a.width + column;
  const bool permuted = cover.state == PERMUTED;

  u32 sources[BATCH];
  const auto find_sources = [&](u32 row) {
    const u32* order = a.order + row;
    const int listed = permuted ? tile.last.row - row : 0;
#pragma unroll
    for (int i = 0; i < BATCH; ++i) sources[i] = i < listed ? load(order + i) : row + i;
  };

  State states[VECTOR];
#pragma unroll
  for (State& state : states) state = State::identity();
  bool is_head = tile.span;
  u32 row = tile.first.row, segment = tile.first.segment;
  u32 begin = tile.first_begin, end = tile.end_of(segment), next_end = tile.end_of(segment + 1);
  find_sources(row);
  do {
    const u32 count = lesser<u32>(BATCH, tile.last.row - row);
    Row rows[BATCH];
#pragma unroll
    for (int i = 0; i < BATCH; ++i) rows[i] = i < count ? Row::load(data + sources[i] * a.row_stride) : Row{};
    find_sources(row + BATCH);

    for (u32 from = 0;;) {
      const u32 to = lesser(end - row, count), taken = (1u << to) - (1u << from);
      State run[VECTOR];
#pragma unroll
      for (State& state : run) state = State::identity();
#pragma unroll
      for (int i = 0; i < BATCH; ++i) {
        if (taken >> i & 1) {
#pragma unroll
          for (int v = 0; v < VECTOR; ++v) run[v] = run[v] + state_of(rows[i][v]);
        }
      }
#pragma unroll
      for (int v = 0; v < VECTOR; ++v) states[v] = states[v] + run[v];
      if (end - row > count) break;

      if (is_head) {
        store(a.heads + unit * a.width + column, states);
      } else {
        store_results(a, result, states, end - begin, column);
      }
#pragma unroll
      for (State& state : states) state = State::identity();
      is_head = false, result += a.width, from = to;
      begin = end, end = next_end, next_end = tile.end_of(++segment + 1);
    }
    row += count;
  } while (row < tile.last.row);
  if (a.tiles > 1) store(a.tails + (batch * a.nodes + index) * a.width + column, states);
  return tile.span;
}

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS) reduce_wide(const Arguments a) {
  const Cover cover(a);
  if (!cover.fits(a)) return refuse(a, cover);
  // No team lies across two warps, which would drift apart and each fetch the sectors that they share.
  const u32 team_lanes = a.team_lanes, teams = 32 / team_lanes, team = lane_index() / team_lanes;
  const i64 units = a.outer * a.tiles;
  u32 spans = 0;
#pragma unroll 1
  for (i64 item = warp_in_grid();; item += warps_in_grid()) {
    const i64 group = item / a.slices, unit = group * teams + team;
    const i64 column = ((item - group * a.slices) * team_lanes + lane_index() % team_lanes) * VECTOR;
    if (group * teams >= units) break;
    if (team < teams && unit < units && column < a.width) spans |= walk(a, cover, unit, column);
    __syncwarp();
  }
  repair<VECTOR>(a, spans);
}
