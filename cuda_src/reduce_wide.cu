// Reduction by offsets, for wide rows. Each thread walks a tile for VECTOR columns, on its own.
// A cooperative launch.
#include "repair.cuh"
#include "source.cuh"

// Rows in flight. A batch is reduced apart, so the running state takes one addition for it.
constexpr int PACK_BYTES = sizeof(Value) * VECTOR;
constexpr int BATCH = MATCHES                                     ? 4
                      : !is_plain<State> || WEIGHT_KIND != ABSENT ? 8
                      : GATHERS                                   ? 12
                      : PACK_BYTES == 16                          ? 8
                                                                  : 16;

// Gathers get tiles of any length, so that their heads and tails stay few however many rows there are. A state
// then moves into its total every so many batches.
struct Parking {
  static constexpr u32 BATCHES = 64;
  u32 batches = 0;

  static StateIn<TOTAL>& total(int column) {
    __shared__ StateIn<TOTAL> totals[VECTOR][GATHERS ? THREADS : 1];
    return totals[column][threadIdx.x];
  }

  void after_batch(State (&states)[VECTOR]) {
    if (!GATHERS || ++batches % BATCHES) return;
    for_columns<VECTOR>([&](int v) {
      total(v) = (batches > BATCHES ? total(v) : total(v).identity()) + recast<StateIn<TOTAL>>(states[v]);
      states[v] = State::identity();
    });
  }

  void collect(State (&states)[VECTOR]) {
    if (GATHERS && batches >= BATCHES)
      for_columns<VECTOR>([&](int v) { states[v] = recast<State>(total(v) + recast<StateIn<TOTAL>>(states[v])); });
    batches = 0;
  }
};

inline u32 walk(const Arguments& a, const Cover& cover, i64 unit, i64 column) {
  const i64 batch = a.outer > 1 ? unit / a.tiles : 0;
  const u32 index = unit - batch * a.tiles;
  const Tile tile(a, cover, index, batch == 0 && column == 0);
  const Source source(a, cover, batch, column);
  Result* result = a.result + (batch * a.segments + tile.first.segment) * a.width + column;

  State states[VECTOR];
#pragma unroll
  for (State& state : states) state = State::identity();
  Parking parking;
  bool is_head = tile.span;
  u32 row = tile.first.row, segment = tile.first.segment;
  u32 begin = tile.first_begin, end = tile.end_of(segment), next_end = tile.end_of(segment + 1);
  Origin origins[BATCH];
  Cells rows[BATCH] = {};
  if (row < tile.last.row) source.find(origins, row, 1, tile.last.row);
  do {
    const u32 count = lesser<u32>(BATCH, tile.last.row - row);
    if (count) {
#pragma unroll
      for (int i = 0; i < BATCH; ++i) rows[i] = source.load(origins[i]);
      source.find(origins, row + BATCH, 1, tile.last.row);
    }

    for (u32 from = 0;;) {
      const u32 to = lesser(end - row, count), taken = (1u << to) - (1u << from);
      if (taken) {
        State run[VECTOR];
        find_states(run, [&](auto visit) {
#pragma unroll
          for (int i = 0; i < BATCH; ++i) {
            if (taken >> i & 1)
              for_columns<VECTOR>([&](int v) { visit_cell(visit, v, rows[i].value(v), rows[i].presence(v), row + i); });
          }
        });
        for_columns<VECTOR>([&](int v) { states[v] = states[v] + run[v]; });
      }
      // The next batch, once this one is here, so that memory stays busy while segments are written.
      if (PACK_BYTES == 16 && !GATHERS && from == 0 && count && !source.order && lane_index() % 8 == 0) {
#pragma unroll
        for (Origin origin : origins) prefetch(source.address(origin));
      }
      if (end - row > count) break;

      parking.collect(states);
      if (is_head) {
        store(a.heads + unit * a.width + column, states);
      } else {
        store_results(a, cover, result, states, end - begin, column);
      }
#pragma unroll
      for (State& state : states) state = State::identity();
      is_head = false, result += a.width, from = to;
      for (begin = end; end = next_end, next_end = tile.end_of(++segment + 1), end == begin; result += a.width)
        store_results(a, cover, result, states, 0, column);
    }
    row += count;
    parking.after_batch(states);
  } while (row < tile.last.row);
  parking.collect(states);
  if (a.tiles > 1) store(a.tails + (batch * a.nodes + index) * a.width + column, states);
  return tile.span;
}

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS) reduce_wide(const Arguments a) {
  const Cover cover(a);
  if (!cover.fits(a)) return refuse(a, cover, a.segments);
  // No team lies across two warps, which would drift apart and each fetch the sectors that they share.
  const u32 team_lanes = a.team_lanes, teams = 32 / team_lanes, team = lane_index() / team_lanes;
  const i64 units = a.outer * a.tiles, groups = (units + teams - 1) / teams;
  u32 spans = 0;
#pragma unroll 1
  for (i64 item = warp_in_grid(); item < groups * a.slices; item += warps_in_grid()) {
    const i64 fast = a.slice_by_slice ? groups : a.slices, slow = item / fast, rest = item - slow * fast;
    const i64 unit = (a.slice_by_slice ? rest : slow) * teams + team;
    const i64 column = ((a.slice_by_slice ? slow : rest) * team_lanes + lane_index() % team_lanes) * VECTOR;
    if (team < teams && unit < units && column < a.width) spans |= walk(a, cover, unit, column);
    __syncwarp();
  }
  repair<VECTOR>(a, cover, spans);
}
