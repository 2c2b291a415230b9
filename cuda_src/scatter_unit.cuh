// Scatter with an index for each value, by atomics. With IN_BLOCK the unit is a block, which has whole lines to
// itself in shared memory. Otherwise it is the grid of a cooperative launch.
#pragma once
#include "atomic_cells.cuh"
#include "collectives.cuh"
#include "fault.cuh"
#include "grouping.cuh"
#include "strided.cuh"

using Value = VALUE;

struct Arguments {
  const ID* indices;
  const Value* values;
  const Value* x;
  Value* result;
  // The kernel's own cells, unless they are in shared memory.
  u8* memory;
  u32* votes;
  // A word of a sum can take each value of a cell, scaled to `bits` bits.
  i64 rows, cells, unit_rows, unit_cells, bound, stride, bits;
  // The grid takes 2^slice_bits of the values' columns at a time, so that their cells stay in the cache.
  i64 columns, slice_bits;
  Fault bad_index;
  // Of the indices, and of x but for the indexed axis.
  Axes<RANK, 2> axes;
};

// Updates of one address queue up, so a thread keeps the state of the cell that it meets most in a register.
template <class State> struct Favourite {
  State* cells;
  u32 cell = 0, lead = 0;
  State state = State::identity();

  void flush() const {
    if (state.value != State::identity().value) atomic_join(cells + cell, state);
  }

  void join(u32 to, State other) {
    if (to == cell) {
      state = state + other, lead += 4;
      return;
    }
    // One atomic either way: for the newcomer, or for the cell that it unseats.
    Favourite leaving{cells, to, 0, other};
    if (lead) --lead;
    else leaving = *this, cell = to, state = other;
    leaving.flush();
  }
};

struct Unit {
  const Arguments& a;
  const i64 number = IN_BLOCK ? blockIdx.x : 0;
  const u32 first_row = number * a.unit_rows, rows = lesser(a.unit_rows, a.rows - first_row);
  const u32 first_cell = number * a.unit_cells, cells = lesser(a.unit_cells, a.cells - first_cell);
  const u32 own = IN_BLOCK ? threadIdx.x : thread_in_grid(), threads = IN_BLOCK ? THREADS : threads_in_grid();
  u8* const memory = IN_BLOCK ? dynamic_shared() : a.memory;

  static void sync() { IN_BLOCK ? __syncthreads() : sync_grid(); }

  // Calls `visit(cell, value, row)` for this thread's values whose index is in range.
  template <class Visit> void for_values(bool reports, Visit visit) const {
    const u32 columns = IN_BLOCK ? 1 : a.columns, bits = IN_BLOCK ? 0 : a.slice_bits;
#pragma unroll 1
    for (u32 column = 0; column < columns; column += 1 << bits) for_slice(column, columns, bits, reports, visit);
  }

  template <class Visit> void for_slice(u32 first_column, u32 columns, u32 bits, bool reports, Visit visit) const {
    constexpr int BATCH = 4;
    const u32 count = rows / columns << bits, column = first_column + own % (1 << bits);
#pragma unroll 1
    for (u32 first = own; first < count && column < columns; first += BATCH * threads) {
      Offset offsets[BATCH][2] = {};
      u32 places[BATCH];
      ID ids[BATCH];
      Value values[BATCH];
#pragma unroll
      for (int i = 0; i < BATCH; ++i) {
        const u32 row = places[i] = first_row + (lesser(first + i * threads, count - 1) >> bits) * columns + column;
        a.axes.add_offsets(row, offsets[i]);
        ids[i] = stream(a.indices + offsets[i][0]), values[i] = stream(a.values + row);
      }
#pragma unroll
      for (int i = 0; i < BATCH; ++i) {
        if (STRICT && reports && !in_range(ids[i], a.bound)) a.bad_index.report(ids[i]);
        if (first + i * threads < count && in_range(ids[i], a.bound))
          visit(u32(offsets[i][1]) + u32(ids[i]) * u32(a.stride) - first_cell, values[i], places[i]);
      }
    }
  }
};
