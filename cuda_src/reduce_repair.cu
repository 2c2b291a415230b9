// Writes the segments that cross tiles, from their tails and head. A block takes 32 tiles and a few columns.
#include "tiles.cuh"

using Total = REDUCTION<TOTAL>;

constexpr int TILES = 32, COLUMNS = THREADS / TILES;

inline Total widen(State state) { return {TOTAL(state.value)}; }

// Every `step`-th tail from `first` up to `stop`.
inline Total join_tails(const State* tails, i64 width, u32 first, u32 stop, u32 step) {
  constexpr int BATCH = 8;
  Total total = Total::identity();
  for (u32 tile = first; tile < stop; tile += BATCH * step) {
    State states[BATCH];
#pragma unroll
    for (int i = 0; i < BATCH; ++i) states[i] = tile + i * step < stop ? tails[(tile + i * step) * width] : State::identity();
#pragma unroll
    for (State state : states) total = total + widen(state);
  }
  return total;
}

extern "C" __global__ void __launch_bounds__(THREADS) reduce_repair(const Arguments a) {
  const u32 column_groups = (a.width + COLUMNS - 1) / COLUMNS, tile_groups = (a.tiles + TILES - 1) / TILES;
  const u32 slice = threadIdx.x / COLUMNS, group = blockIdx.x / column_groups, batch = group / tile_groups;
  const i64 column = i64(blockIdx.x % column_groups) * COLUMNS + threadIdx.x % COLUMNS;
  const u32 tile = group % tile_groups * TILES + slice;
  const Split split = tile < a.tiles ? a.splits[tile] : Split{0, tile, 0};

  const Cover cover(a);
  if (!cover.fits(a)) {
    if (thread_in_grid() == 0) (cover.state == INVALID ? a.bad_grouping : a.bad_cover).report(cover.end);
    for (i64 cell = thread_in_grid(); cell < a.outer * a.segments * a.width; cell += threads_in_grid())
      a.result[cell] = nan_or_zero<Result>();
    return;
  }

  const bool active = column < a.width;
  const i64 carries = batch * a.tiles * a.width + column;
  const auto finish = [&](const Split& which, Total tails, State head) {
    a.result[(batch * a.segments + which.segment) * a.width + column] = result_of(a, tails + widen(head), which.count, column);
  };

  const u32 span = tile - split.first_tile;
  if (active && span > 0 && span <= TILES) {
    const State head = a.heads[carries + tile * a.width];
    finish(split, join_tails(a.tails + carries, a.width, split.first_tile, tile, 1), head);
  }

  // At most one longer segment can end within TILES tiles, and the whole block takes it.
  __shared__ u32 long_first, long_last;
  __shared__ Total shares[THREADS];
  if (span > TILES && threadIdx.x % COLUMNS == 0) long_first = split.first_tile, long_last = tile;
  if (!__syncthreads_or(span > TILES)) return;
  if (active) shares[threadIdx.x] = join_tails(a.tails + carries, a.width, long_first + slice, long_last, TILES);
  __syncthreads();
  if (active && span > TILES) {
    Total total = Total::identity();
#pragma unroll 4
    for (int i = threadIdx.x % COLUMNS; i < THREADS; i += COLUMNS) total = total + shares[i];
    finish(split, total, a.heads[carries + tile * a.width]);
  }
}
