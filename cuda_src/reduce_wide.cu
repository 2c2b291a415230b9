// Reduction by offsets, for wide rows. Each thread walks one tile for VECTOR columns, on its own.
#include "tiles.cuh"

using Value = VALUE;
using Row = Pack<Value, VECTOR>;

// Rows in flight. A batch is summed apart, so the running state takes one addition for it.
constexpr int BATCH = sizeof(Row) == 16 ? 8 : 16;

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS) reduce_wide(const Arguments a) {
  const i64 lanes = a.width / VECTOR, unit = thread_in_grid() / lanes, batch = unit / a.tiles;
  const i64 column = (thread_in_grid() - unit * lanes) * VECTOR;
  const Cover cover(a);
  if (batch >= a.outer || !cover.fits(a)) return;
  const Tile tile(a, cover, unit - batch * a.tiles, batch == 0 && column == 0);

  const Value* data = static_cast<const Value*>(a.data) + batch * a.outer_stride + column * a.column_stride;
  Result* result = a.result + (batch * a.segments + tile.first.segment) * a.width + column;
  const i64 carry = unit * a.width + column;
  const bool permuted = cover.state == PERMUTED;

  u32 sources[BATCH];
  const auto find_sources = [&](u32 row) {
#pragma unroll
    for (int i = 0; i < BATCH; ++i) sources[i] = permuted && row + i < tile.last.row ? load(a.order + row + i) : row + i;
  };

  State states[VECTOR];
#pragma unroll
  for (State& state : states) state = State::identity();
  bool is_head = tile.has_head;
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
        store(a.heads + carry, states);
      } else {
        Result results[VECTOR];
#pragma unroll
        for (int v = 0; v < VECTOR; ++v) results[v] = result_of(a, states[v], end - begin, VECTOR > 1 ? v : column);
        store(result, results);
      }
#pragma unroll
      for (State& state : states) state = State::identity();
      is_head = false, result += a.width, from = to;
      begin = end, end = next_end, next_end = tile.end_of(++segment + 1);
    }
    row += count;
  } while (row < tile.last.row);
  if (a.tiles > 1) store(a.tails + carry, states);
}
