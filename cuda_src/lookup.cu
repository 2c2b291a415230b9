// take and gather, for any strides. Cells move as plain words, which are whole packs where slices allow.
#include "collectives.cuh"
#include "fault.cuh"
#include "grouping.cuh"
#include "strided.cuh"

using Id = ID;
using Cell = Word<CELL_BYTES>;

struct Arguments {
  const Cell* x;
  const Id* indices;
  Cell* result;
  // With KEEPS, where a skipped cell comes from. It is laid out as the result is, and may be the result.
  const Cell* kept;
  i64 size, bound, stride;
  // What a cell with a bad index gets, repeated.
  u64 fill[2];
  Fault bad_index;
  // With REORDERED, slices are visited in this grouping's order, which keeps their part of x in the cache.
  const u32* state;
  const u32* order;
  // Of x and of the indices.
  Axes<RANK, 2> axes;
};

extern "C" __global__ void __launch_bounds__(THREADS) lookup(const Arguments a) {
  const Offset size = a.size, first = Offset(blockIdx.x) * (THREADS * CELLS) + threadIdx.x;
  Offset targets[CELLS], sources[CELLS];
  Id ids[CELLS];
#pragma unroll
  for (int i = 0; i < CELLS; ++i) {
    // Threads past the end repeat the last cell's loads, so that none of them waits on a branch.
    targets[i] = lesser<Offset>(first + i * THREADS, size - 1);
    Offset offsets[2] = {};
    a.axes.add_offsets(targets[i], offsets);
    if (REORDERED && load(a.state) == PERMUTED) {
      offsets[1] = load(a.order + offsets[1]);
      targets[i] = offsets[1] * Offset(a.axes.axes[0].size) + offsets[0];
    }
    sources[i] = offsets[0], ids[i] = load(a.indices + offsets[1]);
  }

  Cell cells[CELLS];
  bool found[CELLS];
#pragma unroll
  for (int i = 0; i < CELLS; ++i) {
    using Position = Either<sizeof(Id) == 8 || sizeof(Offset) == 8, u64, u32>;
    const Position position = Position(ids[i]) + (WRAPS && ids[i] < Id(0) ? Position(a.bound) : 0);
    found[i] = position < Position(a.bound);
    cells[i] = found[i] ? __ldg(a.x + (sources[i] + Offset(position) * Offset(a.stride)))
               : KEEPS  ? a.kept[targets[i]]
                        : from_bits<Cell>(a.fill);
  }
#pragma unroll
  for (int i = 0; i < CELLS; ++i) {
    if (first + i * THREADS < size) __stcs(a.result + targets[i], cells[i]);
    if (STRICT && !found[i]) a.bad_index.report(ids[i]);
  }
}
