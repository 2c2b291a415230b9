// Reductions by offsets for rows of a few elements, other than plain ones of plain rows. A cooperative launch.
#include "stage_walk.cuh"

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS) reduce_staged(const Arguments a) {
  const Cover cover(a);
  if (!cover.fits(a)) return refuse(a, cover, a.segments);
  const auto write = [&](Stage&, const Unit& unit, const Tile& tile, const Piece& piece, const State& state) {
    const i64 column = unit.first_column + piece.column;
    Result* first = a.result + (unit.batch * a.segments + tile.first.segment) * a.width + column;
    if (piece.member == 0)
      store_results<State, 1>(a, cover, first + piece.number * a.width, {state}, piece.end - piece.begin, column);
  };
  repair<1>(a, cover, walk_tiles(a, cover, write, [](Stage&, const Unit&, const Tile&) {}));
}
