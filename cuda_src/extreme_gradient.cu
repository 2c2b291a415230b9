// The gradient of a min or max by ids in no order, once atomics have found the extremes. A cooperative launch.
//
// It reads the rows where they lie: once to count each extreme's ties, and once to share out its cotangent.
#include "collectives.cuh"
#include "grouping.cuh"

using Value = VALUE;
using Wide = ACCUMULATOR;

struct Arguments {
  const Value* data;
  i64 outer_stride, row_stride, column_stride;
  const ID* ids;
  const Value* extremes;
  // If null, all ones.
  const COTANGENT* cotangents;
  u32* ties;
  RESULT* result;
  const u32* state;
  i64 outer, rows, segments;
};

constexpr u32 BATCH = 8, CHUNK_ROWS = THREADS * BATCH / WIDTH, SLOT_BITS = 11, SLOTS = 1 << SLOT_BITS, NO_CELL = ~0u;

// Calls `visit(place in the result, cell of the extreme that the value there equals or NO_CELL)`.
template <class Visit> void for_values(const Arguments& a, Visit visit) {
  const u32 chunks = (a.rows + CHUNK_ROWS - 1) / CHUNK_ROWS;
#pragma unroll 1
  for (i64 unit = blockIdx.x; unit < a.outer * chunks; unit += gridDim.x) {
    const u32 batch = unit / chunks, first = (unit - i64(batch) * chunks) * CHUNK_ROWS;
    const u32 count = lesser<i64>(CHUNK_ROWS, a.rows - first) * WIDTH;
    const Value* data = a.data + batch * a.outer_stride + first * a.row_stride;
    ID ids[BATCH];
    Value values[BATCH], extremes[BATCH];
    u32 cells[BATCH];
#pragma unroll
    for (u32 i = 0; i < BATCH; ++i) {
      const u32 at = lesser(i * THREADS + threadIdx.x, count - 1);
      ids[i] = stream(a.ids + first + at / WIDTH);
      values[i] = stream(data + at / WIDTH * a.row_stride + at % WIDTH * a.column_stride);
    }
#pragma unroll
    for (u32 i = 0; i < BATCH; ++i) {
      const u32 column = lesser(i * THREADS + threadIdx.x, count - 1) % WIDTH;
      cells[i] = (batch * u32(a.segments) + (in_range(ids[i], a.segments) ? u32(ids[i]) : 0)) * WIDTH + column;
      extremes[i] = load(a.extremes + cells[i]);
    }
#pragma unroll
    for (u32 i = 0, at = threadIdx.x; i < BATCH; ++i, at += THREADS) {
      // Any NaN is the extreme of its segment.
      const Wide value = convert<Wide>(values[i]);
      const bool ties = in_range(ids[i], a.segments) && (value == convert<Wide>(extremes[i]) || value != value);
      if (at < count) visit((batch * a.rows + first) * WIDTH + at, ties ? cells[i] : NO_CELL);
    }
  }
}

extern "C" __global__ void __launch_bounds__(THREADS, 2) extreme_gradient(const Arguments a) {
  if (*a.state != NOT_NEEDED) return;
  // Updates of one address queue up, so the first cells that a block meets are counted on chip.
  __shared__ u32 keys[SLOTS], counts[SLOTS];
  for (u32 slot = threadIdx.x; slot < SLOTS; slot += THREADS) keys[slot] = NO_CELL, counts[slot] = 0;
  for (i64 cell = thread_in_grid(); cell < a.outer * a.segments * WIDTH; cell += threads_in_grid()) a.ties[cell] = 0;
  sync_grid();

  for_values(a, [&](i64, u32 cell) {
    if (cell == NO_CELL) return;
    const u32 slot = cell * 2654435761u >> (32 - SLOT_BITS), key = atomicCAS(keys + slot, NO_CELL, cell);
    if (key == NO_CELL || key == cell) atomicAdd(counts + slot, 1u);
    else atomicAdd(a.ties + cell, 1u);
  });
  __syncthreads();
  for (u32 slot = threadIdx.x; slot < SLOTS; slot += THREADS)
    if (counts[slot]) atomicAdd(a.ties + keys[slot], counts[slot]);
  sync_grid();

  for_values(a, [&](i64 place, u32 cell) {
    Wide share = 0;
    if (cell != NO_CELL) share = (a.cotangents ? convert<Wide>(load(a.cotangents + cell)) : 1) / Wide(a.ties[cell]);
    const RESULT results[] = {convert<RESULT>(share)};
    store<STREAMING>(a.result + place, results);
  });
}
