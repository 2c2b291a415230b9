// Scatter with sums of float32 or narrower, with an index for each value. Atomics on integers do not depend on
// their order, so the values are added in fixed point, and every run gives the same bits without a sort.
//
// Two 64-bit words for each cell cover a window of 38 or more binary orders of magnitude, set around a sample of
// the values. If some lie outside it, another round adds the next window's. With IN_BLOCK, a block has whole lines
// to itself, in shared memory. Otherwise it is a cooperative launch.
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
  // Three arrays of `unit_cells`: the high words, the low words, and the sums of earlier rounds.
  u64* words;
  u32* votes;
  // The unit is a block, or the grid. A word can take each value of a cell, scaled to `bits` bits.
  i64 rows, cells, unit_rows, unit_cells, bound, stride, bits;
  Fault bad_index;
  // Of the indices, and of x but for the indexed axis.
  Axes<RANK, 2> axes;
};

// Every bit of a float32, so that the sums are exact.
constexpr int KEPT_BITS = 24;
// The windows reach across all of float32 on both sides of the sample's. After them comes one for inf and NaN.
constexpr int SAMPLED_WINDOW = 7, NOT_FINITE = 15;

inline int exponent_of(f64 value) { return int(from_bits<u64>(value) >> 52 & 0x7ff) - 1023; }
inline f64 power_of_two(int exponent) { return from_bits<f64>(u64(exponent + 1023) << 52); }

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
  const int bits = a.bits, window_size = 2 * bits - KEPT_BITS;
  u64* const high = IN_BLOCK ? reinterpret_cast<u64*>(dynamic_shared()) : a.words;
  u64* const low = high + a.unit_cells;
  f64* const sums = reinterpret_cast<f64*>(low + a.unit_cells);

  Unit(const Arguments& a, i64 number)
      : a(a),
        first_row(number * a.unit_rows),
        first_cell(number * a.unit_cells),
        rows(lesser(a.unit_rows, a.rows - first_row)),
        cells(lesser(a.unit_cells, a.cells - first_cell)) {}

  // An exponent a little above that of the largest in a sample. Each block of the grid draws the same one.
  int sample() const {
    __shared__ int largest;
    const int exponent =
        exponent_of(convert<f64>(load(a.values + first_row + __umulhi(threadIdx.x * 2654435761u, rows))));
    if (threadIdx.x == 0) largest = -100;
    __syncthreads();
    if (exponent < 128) atomicMax(&largest, exponent);
    __syncthreads();
    return largest + 4;
  }

  // Adds the values below 2^top that are in that window, and returns a bit for each window that has others.
  u32 add(int window, int top) const {
    constexpr int BATCH = 4;
    const f64 scale = power_of_two(bits - top);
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
        if (STRICT && window == SAMPLED_WINDOW && !in_range(ids[i], a.bound)) a.bad_index.report(ids[i]);
        const f64 value = convert<f64>(values[i]);
        if (first + i * threads >= rows || !in_range(ids[i], a.bound) || value == 0) continue;
        const u32 cell = u32(offsets[i][1]) + u32(ids[i]) * u32(a.stride) - first_cell;
        const int exponent = exponent_of(value), depth = top - 1 - exponent;
        if (exponent > 127) {
          if (window == NOT_FINITE) atomicAdd(sums + cell, value);
          others |= 1u << NOT_FINITE;
        } else if (depth < 0 || depth >= window_size) {
          others |= 1u << (depth + window * window_size) / window_size;
        } else {
          const i64 whole = __double2ll_rn(value * scale);
          favourite.add(high, cell, whole);
          if (bits - 1 - depth < KEPT_BITS)
            atomicAdd(low + cell, u64(__double2ll_rn((value * scale - whole) * power_of_two(bits))));
        }
      }
    }
    favourite.flush(high);
    return others;
  }

  void fold(int top, bool is_first, bool is_last) const {
#pragma unroll 4
    for (u32 cell = own; cell < cells; cell += threads) {
      const Value held = load(a.x + first_cell + cell);
      const f64 start = convert<f64>(held), scaled = i64(high[cell]) + i64(low[cell]) * power_of_two(-bits);
      const f64 sum = (is_first ? start : sums[cell]) + scaled * power_of_two(top - bits);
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
  const int sampled_top = unit.sample();
#pragma unroll 1
  for (u32 waiting = 1u << SAMPLED_WINDOW, done = 0; waiting;) {
    const int window = __ffs(waiting) - 1, top = sampled_top + (SAMPLED_WINDOW - window) * unit.window_size;
    // The high words last, so that they are the ones left in the cache.
    for (u32 cell = unit.own; cell < unit.cells; cell += unit.threads) unit.low[cell] = 0;
    for (u32 cell = unit.own; cell < unit.cells; cell += unit.threads) unit.high[cell] = 0;
    if (IN_BLOCK) __syncthreads();
    else sync_grid();
    const u32 others = unit.add(window, top);
    done |= 1u << window;
    waiting = (IN_BLOCK ? block_or(others) : grid_or(others, a.votes)) & ~done;
    unit.fold(top, window == SAMPLED_WINDOW, !waiting);
  }
}
