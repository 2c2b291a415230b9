// a * x + b for a transposed x, whose memory runs across the result's last axis. A block turns a tile of ROWS by
// COLUMNS round in shared memory, so that both sides move in runs.
#include "affine.cuh"

struct Arguments {
  const X_TYPE* x;
  u64 a, b;
  Result* result;
  i64 rows, columns, column_tiles, x_stride, a_stride, b_stride;
  // All but the last axis, in the order of x's memory. Of x, a, b and the result.
  Axes<RANK, 4> axes;
};

constexpr int EACH = (ROWS * COLUMNS + THREADS - 1) / THREADS;
// The cells that a warp writes together lie in different banks.
constexpr int PITCH = ROWS + greater<int>((32 + COLUMNS - 1) / COLUMNS, 4 / sizeof(X_TYPE));

extern "C" __global__ void __launch_bounds__(THREADS) affine_turned(const Arguments a) {
  __shared__ X_TYPE tile[COLUMNS * PITCH];
  const Offset first_row = Offset(blockIdx.x / u32(a.column_tiles)) * ROWS;
  const Offset first_column = Offset(blockIdx.x % u32(a.column_tiles)) * COLUMNS;
  const u32 rows = lesser<Offset>(a.rows - first_row, ROWS),
            columns = lesser<Offset>(a.columns - first_column, COLUMNS);

  X_TYPE held[EACH];
#pragma unroll
  for (u32 i = 0, cell = threadIdx.x; i < EACH; ++i, cell += THREADS) {
    Offset offsets[4] = {};
    a.axes.add_offsets(first_row + lesser(cell % ROWS, rows - 1), offsets);
    held[i] = load(a.x + (offsets[0] + (first_column + Offset(lesser(cell / ROWS, columns - 1))) * Offset(a.x_stride)));
  }
#pragma unroll
  for (u32 i = 0, cell = threadIdx.x; i < EACH; ++i, cell += THREADS)
    if (i + 1 < EACH || cell < ROWS * COLUMNS) tile[cell / ROWS * PITCH + cell % ROWS] = held[i];
  __syncthreads();

#pragma unroll
  for (u32 i = 0, cell = threadIdx.x; i < EACH; ++i, cell += THREADS) {
    const u32 row = cell / COLUMNS, column = cell % COLUMNS;
    if (row >= rows || column >= columns) continue;
    const Offset at = first_column + column;
    Offset offsets[4] = {0, at * Offset(a.a_stride), at * Offset(a.b_stride), at};
    a.axes.add_offsets(first_row + row, offsets);
    a.result[offsets[3]] = evaluate(tile[column * PITCH + row], Elements<A_TYPE, A_KIND, 1>::load(a.a, offsets[1])[0],
                                    Elements<B_TYPE, B_KIND, 1>::load(a.b, offsets[2])[0]);
  }
}
