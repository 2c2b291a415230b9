// Scatter with sums of float32 or narrower, with an index for each value. Atomics on integers do not depend on
// their order, so the values are added in fixed point, and every run gives the same bits without a sort.
//
// The first window is set around a sample of the values. If some lie outside it, another round adds the next
// window's. With IN_BLOCK, a block has whole lines to itself, in shared memory. Otherwise it is a cooperative launch.
#include "collectives.cuh"
#include "fault.cuh"
#include "fixed_point.cuh"
#include "grouping.cuh"
#include "strided.cuh"

using Value = VALUE;

struct Arguments {
  const ID* indices;
  const Value* values;
  const Value* x;
  Value* result;
  // Three arrays of `unit_cells`: the high words, the low words, and the sums of earlier rounds.
  u64* words;
  u32* votes;
  // The unit is a block, or the grid. A word can take each value of a cell, scaled to `bits` bits.
  i64 rows, cells, unit_rows, unit_cells, bound, stride, bits;
  Fault bad_index;
  // Of the indices, and of x but for the indexed axis.
  Axes<RANK, 2> axes;
};

// The windows reach across all of float32 on both sides of the sample's. After them comes one for inf and NaN.
constexpr int SAMPLED_WINDOW = 7, NOT_FINITE = 15;

// Updates of one address queue up, so a thread keeps the sum of the cell that it meets most in a register.
struct Favourite {
  u32 cell = 0, lead = 0;
  u64 sum = 0;

  void flush(u64* words) const {
    if (sum) atomicAdd(words + cell, sum);
  }

  void add(u64* words, u32 to, u64 value) {
    if (to == cell) {
      sum += value, lead += 4;
      return;
    }
    // One atomic either way: for the newcomer, or for the cell that it unseats.
    Favourite leaving{to, 0, value};
    if (lead) --lead;
    else leaving = *this, cell = to, sum = value;
    leaving.flush(words);
  }
};

struct Unit {
  const Arguments& a;
  const u32 first_row, first_cell, rows, cells;
  const u32 own = IN_BLOCK ? threadIdx.x : thread_in_grid(), threads = IN_BLOCK ? THREADS : threads_in_grid();
  u64* const high = IN_BLOCK ? reinterpret_cast<u64*>(dynamic_shared()) : a.words;
  u64* const low = high + a.unit_cells;
  f64* const sums = reinterpret_cast<f64*>(low + a.unit_cells);

  Unit(const Arguments& a, i64 number)
      : a(a),
        first_row(number * a.unit_rows),
        first_cell(number * a.unit_cells),
        rows(lesser(a.unit_rows, a.rows - first_row)),
        cells(lesser(a.unit_cells, a.cells - first_cell)) {}

  // Each block of the grid draws the same sample.
  Window sample() const {
    return Window::around(convert<f64>(load(a.values + first_row + __umulhi(threadIdx.x * 2654435761u, rows))), a.bits);
  }

  // Adds the values that are in that window, and returns a bit for each window that has others.
  u32 add(int number, Window window) const {
    constexpr int BATCH = 4;
    u32 others = 0;
    Favourite favourite;
#pragma unroll 1
    for (u32 first = own; first < rows; first += BATCH * threads) {
      Offset offsets[BATCH][2] = {};
      ID ids[BATCH];
      Value values[BATCH];
#pragma unroll
      for (int i = 0; i < BATCH; ++i) {
        const u32 row = first_row + lesser(first + i * threads, rows - 1);
        a.axes.add_offsets(row, offsets[i]);
        ids[i] = stream(a.indices + offsets[i][0]), values[i] = stream(a.values + row);
      }
#pragma unroll
      for (int i = 0; i < BATCH; ++i) {
        if (STRICT && number == SAMPLED_WINDOW && !in_range(ids[i], a.bound)) a.bad_index.report(ids[i]);
        const f64 value = convert<f64>(values[i]);
        if (first + i * threads >= rows || !in_range(ids[i], a.bound) || value == 0) continue;
        const u32 cell = u32(offsets[i][1]) + u32(ids[i]) * u32(a.stride) - first_cell;
        const int depth = window.depth(value);
        if (exponent_of(value) > 127) {
          if (number == NOT_FINITE) atomicAdd(sums + cell, value);
          others |= 1u << NOT_FINITE;
        } else if (depth < 0 || depth >= window.size()) {
          others |= 1u << (depth + number * window.size()) / window.size();
        } else {
          const Fixed words = window.split(value);
          favourite.add(high, cell, words.value);
          if (words.low) atomicAdd(low + cell, u64(words.low));
        }
      }
    }
    favourite.flush(high);
    return others;
  }

  void fold(Window window, bool is_first, bool is_last) const {
#pragma unroll 4
    for (u32 cell = own; cell < cells; cell += threads) {
      const Value held = load(a.x + first_cell + cell);
      const f64 start = convert<f64>(held);
      const f64 sum = (is_first ? start : sums[cell]) + window.join({i64(high[cell]), i64(low[cell])});
      // A cell that does not change keeps its very bits, and a NaN's do not depend on the order.
      if (!is_last) sums[cell] = sum;
      else
        a.result[first_cell + cell] = sum == start || start != start ? held
                                      : sum == sum                   ? convert<Value>(sum)
                                                                     : nan_or_zero<Value>();
    }
  }
};

extern "C" __global__ void __launch_bounds__(THREADS) scatter_sum(const Arguments a) {
  const Unit unit(a, IN_BLOCK ? blockIdx.x : 0);
  const Window sampled = unit.sample();
#pragma unroll 1
  for (u32 waiting = 1u << SAMPLED_WINDOW, done = 0; waiting;) {
    const int number = __ffs(waiting) - 1;
    const Window window{sampled.top + (SAMPLED_WINDOW - number) * sampled.size(), sampled.bits};
    // The high words last, so that they are the ones left in the cache.
    for (u32 cell = unit.own; cell < unit.cells; cell += unit.threads) unit.low[cell] = 0;
    for (u32 cell = unit.own; cell < unit.cells; cell += unit.threads) unit.high[cell] = 0;
    if (IN_BLOCK) __syncthreads();
    else sync_grid();
    const u32 others = unit.add(number, window);
    done |= 1u << number;
    waiting = (IN_BLOCK ? block_or(others) : grid_or(others, a.votes)) & ~done;
    unit.fold(window, number == SAMPLED_WINDOW, !waiting);
  }
}
