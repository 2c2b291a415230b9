// A block's way through its tiles, one stage at a time.
#pragma once
#include "repair.cuh"
#include "stage.cuh"

// One slice of one tile of one batch.
struct Unit {
  i64 batch, first_column;
  u32 tile;

  Unit() = default;

  Unit(const Arguments& a, i64 number) {
    const i64 group = a.slices > 1 ? number / a.slices : number;
    batch = a.outer > 1 ? group / a.tiles : 0, tile = group - batch * a.tiles,
    first_column = (number - group * a.slices) * COLUMNS;
  }

  static i64 count(const Arguments& a) { return a.outer * a.tiles * a.slices; }
  bool records() const { return batch == 0 && first_column == 0; }
};

// Stages each of this block's tiles in turn, and stores their heads and tails. Calls `whole(stage, unit, tile, piece,
// state)` for each segment that lies inside a tile, and then `after(stage, unit, tile)`. Returns the OR of the spans.
template <class Whole, class After> u32 walk_tiles(const Arguments& a, const Cover& cover, Whole whole, After after) {
  // Found together, as each takes a long chain of loads.
  constexpr int FOUND = 32;
  __shared__ Unit units[FOUND];
  __shared__ Tile tiles[FOUND];
  __shared__ Stage stage;
  u32 spans = 0;
#pragma unroll 1
  for (i64 number = blockIdx.x, turn = 0; number < Unit::count(a); number += gridDim.x, turn = (turn + 1) % FOUND) {
    __syncthreads();
    if (turn == 0) {
      const i64 own = number + i64(threadIdx.x) * gridDim.x;
      if (threadIdx.x < FOUND && own < Unit::count(a)) {
        const Unit unit = units[threadIdx.x] = Unit(a, own);
        spans |= (tiles[threadIdx.x] = Tile(a, cover, unit.tile, unit.records())).span;
      }
      __syncthreads();
    }
    const Unit& unit = units[turn];
    const Tile& tile = tiles[turn];
    stage.fill(a, cover, tile, unit.batch, unit.first_column);
    __syncthreads();
    // Copies, so that what follows from them is worked out once.
    const auto use_short = [&, unit, tile](const ShortPiece& piece, const State& state) {
      whole(stage, unit, tile, piece, state);
    };
    const auto use = [&](const Piece& piece, const State& state) {
      const i64 column = unit.first_column + piece.column;
      if (column >= a.width) return;
      const bool is_tail = piece.number == tile.last.segment - tile.first.segment;
      if (!is_tail && (piece.number || !tile.span)) return whole(stage, unit, tile, piece, state);
      State* carries = is_tail ? a.tails + unit.batch * a.nodes * a.width : a.heads + unit.batch * a.tiles * a.width;
      if (piece.member == 0 && a.tiles > 1) carries[unit.tile * a.width + column] = state;
    };
    stage.reduce_pieces(tile, lesser<i64>(a.width - unit.first_column, COLUMNS), use, use_short);
    after(stage, unit, tile);
  }
  return spans;
}
