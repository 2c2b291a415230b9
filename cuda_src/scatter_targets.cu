// The cell of x that each index of a scatter names, as a segment id. A bad index gets -1.
#include "collectives.cuh"
#include "fault.cuh"
#include "grouping.cuh"
#include "strided.cuh"

struct Arguments {
  const ID* indices;
  i32* targets;
  // If set, each row's own number. The rows are then listed backwards: met first, the last of a cell's rows
  // spares the others their atomics.
  i32* numbers;
  // If set, gets `constant`, so that later kernels can read it as an array.
  uint4* constant_cell;
  u64 constant[2];
  i64 rows, bound, stride;
  Fault bad_index;
  // Of the indices, and of x but for the indexed axis.
  Axes<RANK, 2> axes;
};

extern "C" __global__ void __launch_bounds__(THREADS) scatter_targets(const Arguments a) {
  if (a.constant_cell && thread_in_grid() == 0) *a.constant_cell = from_bits<uint4>(a.constant);
  const i64 first = i64(blockIdx.x) * (THREADS * ROWS) + threadIdx.x;
  if (first >= a.rows) return;
  Offset offsets[ROWS][2] = {};
  ID ids[ROWS];
#pragma unroll
  for (int i = 0; i < ROWS; ++i) {
    a.axes.add_offsets(lesser(first + i * THREADS, a.rows - 1), offsets[i]);
    ids[i] = load(a.indices + offsets[i][0]);
  }
#pragma unroll
  for (int i = 0; i < ROWS; ++i) {
    const i64 row = first + i * THREADS;
    if (row >= a.rows) break;
    const bool found = in_range(ids[i], a.bound);
    if (STRICT && !found) a.bad_index.report(ids[i]);
    const i64 place = a.numbers ? a.rows - 1 - row : row;
    a.targets[place] = found ? offsets[i][1] + i32(ids[i]) * i32(a.stride) : -1;
    if (a.numbers) a.numbers[place] = row;
  }
}
