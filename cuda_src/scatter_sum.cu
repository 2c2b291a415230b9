// Scatter with sums of float32 or narrower, with an index for each value. Atomics on integers do not depend on
// their order, so the values are added in fixed point, and every run gives the same bits without a sort.
//
// The first window is set around a sample of the values. If some lie outside it, another round adds the next
// window's.
#include "scatter_unit.cuh"

// The windows reach across all of float32 on both sides of the sample's. After them comes one for inf and NaN.
constexpr int SAMPLED_WINDOW = 7, NOT_FINITE = 15;

struct Sums : Unit {
  // The last are the sums of earlier rounds.
  u64* const high = reinterpret_cast<u64*>(memory);
  u64* const low = high + a.unit_cells;
  f64* const sums = reinterpret_cast<f64*>(low + a.unit_cells);

  // Each block of the grid draws the same sample.
  Window sample() const {
    return Window::around(convert<f64>(load(a.values + first_row + __umulhi(threadIdx.x * 2654435761u, rows))), a.bits);
  }

  // Adds the values that are in that window, and returns a bit for each window that has others.
  u32 add(int number, Window window) const {
    u32 others = 0;
    // Updates of CROWDED cells would queue up, so each block first adds to words of its own.
    u64* const words_here = CROWDED ? reinterpret_cast<u64*>(dynamic_shared()) : high;
    for (u32 i = threadIdx.x; CROWDED && i < 2 * cells; i += THREADS) words_here[i] = 0;
    if (CROWDED) __syncthreads();
    Favourite<Sum<i64>> favourite{reinterpret_cast<Sum<i64>*>(words_here)};
    for_values(number == SAMPLED_WINDOW, [&](u32 cell, Value given, u32) {
      const f64 value = convert<f64>(given);
      if (value == 0) return;
      const int depth = window.depth(value);
      if (exponent_of(value) > 127) {
        if (number == NOT_FINITE) atomicAdd(sums + cell, value);
        others |= 1u << NOT_FINITE;
      } else if (depth < 0 || depth >= window.size()) {
        others |= 1u << (depth + number * window.size()) / window.size();
      } else {
        const Fixed words = window.split(value);
        favourite.join(cell, {words.value});
        if (words.low) add_word(words_here + a.unit_cells + cell, words.low);
      }
    });
    favourite.flush();
    if (CROWDED) __syncthreads();
    for (u32 i = threadIdx.x; CROWDED && i < 2 * cells; i += THREADS)
      if (words_here[i]) add_word(high + i, words_here[i]);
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
  const Sums unit{{a}};
  const Window sampled = unit.sample();
#pragma unroll 1
  for (u32 waiting = 1u << SAMPLED_WINDOW, done = 0; waiting;) {
    const int number = __ffs(waiting) - 1;
    const Window window{sampled.top + (SAMPLED_WINDOW - number) * sampled.size(), sampled.bits};
    // The high words last, so that they are the ones left in the cache.
    for (u32 cell = unit.own; cell < unit.cells; cell += unit.threads) unit.low[cell] = 0;
    for (u32 cell = unit.own; cell < unit.cells; cell += unit.threads) unit.high[cell] = 0;
    unit.sync();
    const u32 others = unit.add(number, window);
    done |= 1u << number;
    waiting = (IN_BLOCK ? block_or(others) : grid_or(others, a.votes)) & ~done;
    unit.fold(window, number == SAMPLED_WINDOW, !waiting);
  }
}
