// Giving each cell a function of its value and of its segment's state: a softmax, or a gradient. A cooperative launch.
//
// A segment inside one tile is read once and mapped on the stage. Only the rows of heads and tails are read again,
// once their segments have been joined. With PAIRS the stage has room only for sums, and the pairs come from the cache.
#include "stage_walk.cuh"

using Normalize = Normalizer<FORM, Cell>;

template <class S> auto map_of(const Arguments& a, const S& state, i64 batch, u32 segment, i64 column) {
  if constexpr (FORM == REDUCTION_GRADIENT) {
    const COTANGENT* cotangent = a.cotangents + (batch * a.segments + segment) * a.width + column;
    return Slope<S>::of(state, a.cotangents ? convert<Cell>(load(cotangent)) : 1, a.correction);
  } else if constexpr (PAIRS) {
    return Normalize({0, state.value});
  } else {
    return Normalize(state);
  }
}

template <class Map> void write_cells(Result* to, const Cells& cells, const Map (&maps)[VECTOR]) {
  Result results[VECTOR];
#pragma unroll
  for (int v = 0; v < VECTOR; ++v) {
    Cell result;
    if constexpr (PAIRS) result = maps[v](convert<Cell>(cells.pack[v]), convert<Cell>(cells.weights[v]));
    else result = maps[v](cells.value(v));
    results[v] = convert<Result>(cells.presence(v) ? result : Normalize::left_out());
  }
  store<STREAMING>(to, results);
}

inline Result* result_at(const Arguments& a, i64 batch, u32 row, i64 column) {
  return a.result + (batch * a.rows + row) * a.width + column;
}

inline void write_stage(const Arguments& a, const Cover& cover, Stage& stage, const Unit& unit, const Tile& tile) {
  const u32 ended = tile.last.segment - tile.first.segment, start = tile.first.row;
  const u32 begin = tile.span ? stage.bound(1) : 0, end = stage.bound(ended);
  if (threadIdx.x == 0 && unit.records()) {
    const u32 tail = tile.last.segment, last_step = load(a.offsets + lesser<i64>(tail + 1, a.segments)) + tail;
    a.edges[unit.tile] = {start, start + begin, start + end, tile.last.row, last_step / u32(a.tile_steps)};
  }
  const Sweep<THREADS> sweep(a, unit.first_column);
  if (!sweep.active) return;
  const u32* order = cover.order(a);
  Result* result = result_at(a, unit.batch, 0, unit.first_column + sweep.column);
  if constexpr (PAIRS) {
    const Source source(a, cover, unit.batch, unit.first_column + sweep.column);
    return sweep.read(source, start + begin, start + end, [&](u32 position, Origin origin, const Cells& cells) {
      Cell sums[VECTOR];
      Normalize maps[VECTOR];
      fetch(sums, stage.cells + (position - start) * COLUMNS + sweep.column);
      for_columns<VECTOR>([&](int v) { maps[v] = Normalize({0, sums[v]}); });
      write_cells(result + origin.row * a.width, cells, maps);
    });
  }
#pragma unroll 4
  for (u32 row = begin + sweep.row; row < end; row += sweep.SWEEP) {
    Cell cells[VECTOR];
    Result results[VECTOR];
    fetch(cells, stage.cells + stage.start + row * COLUMNS + sweep.column);
#pragma unroll
    for (int v = 0; v < VECTOR; ++v) results[v] = convert<Result>(cells[v]);
    store<STREAMING>(result + (order ? load(order + start + row) : start + row) * a.width, results);
  }
}

// A warp takes each head and each tail. The head of the tile where a segment ends now holds its whole state.
inline void write_edges(const Arguments& a, const Cover& cover) {
#pragma unroll 1
  for (i64 item = warp_in_grid(); item < 2 * Unit::count(a); item += warps_in_grid()) {
    const bool is_tail = item >= Unit::count(a);
    const Unit unit(a, item - is_tail * Unit::count(a));
    const Edges edges = a.edges[unit.tile];
    const u32 begin = is_tail ? edges.tail_begin : edges.head_begin, end = is_tail ? edges.tail_end : edges.head_end;
    const Sweep<32> sweep(a, unit.first_column);
    if (begin == end || !sweep.active) continue;
    const i64 column = unit.first_column + sweep.column;
    const u32 last_tile = is_tail ? edges.tail_tile : unit.tile;
    State states[VECTOR];
    fetch(states, a.heads + (unit.batch * a.tiles + last_tile) * a.width + column);
    decltype(map_of(a, *states, 0, 0, 0)) maps[VECTOR];
    for_columns<VECTOR>(
        [&](int v) { maps[v] = map_of(a, states[v], unit.batch, a.splits[last_tile].segment, column + v); });
    sweep.read(Source(a, cover, unit.batch, column), begin, end, [&](u32, Origin origin, const Cells& cells) {
      write_cells(result_at(a, unit.batch, origin.row, column), cells, maps);
    });
  }
}

inline void write_dropped(const Arguments& a, const Cover& cover) {
  const u32* order = cover.order(a);
  const u32 covered = cover.end - cover.begin;
  for_each_item<VECTOR>(a, a.rows - covered, [&](i64 batch, u32 dropped, i64 column) {
    const u32 position = dropped < cover.begin ? dropped : dropped + covered;
    Result results[VECTOR];
#pragma unroll
    for (Result& result : results) result = convert<Result>(Normalize::left_out());
    store<STREAMING>(result_at(a, batch, order ? load(order + position) : position, column), results);
  });
}

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS) segment_spread(const Arguments a) {
  const Cover cover(a);
  if (!cover.fits(a)) return refuse(a, cover, a.rows);
  write_dropped(a, cover);
  const u32 spans = walk_tiles(
      a, cover,
      [&](Stage& stage, const Unit& unit, const Tile& tile, const auto& piece, const State& state) {
        if (piece.begin == piece.end) return;
        const u32 segment = tile.first.segment + piece.number;
        const auto map = map_of(a, state, unit.batch, segment, unit.first_column + piece.column);
        stage.replace(piece, [&](Cell value, Presence presence) -> Cell {
          if constexpr (PAIRS) return map.term;
          else return presence ? map(value) : Normalize::left_out();
        });
      },
      [&](Stage& stage, const Unit& unit, const Tile& tile) { write_stage(a, cover, stage, unit, tile); });
  if (a.tiles == 1) return;
  join_splits<1>(a, spans, [&](i64 batch, u32 tile, i64 column, const Split&, const auto& totals) {
    a.heads[(batch * a.tiles + tile) * a.width + column] = recast<State>(totals[0]);
  });
  sync_grid();
  write_edges(a, cover);
}
