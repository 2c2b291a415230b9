// Scatter along a short axis, for any reduction. A block has whole lines of values. A thread links each line's
// values into lists by their cells, in order, and then the first of each cell's values joins the others to it.
#include "collectives.cuh"
#include "fault.cuh"
#include "grouping.cuh"
#include "statistics.cuh"
#include "strided.cuh"

using Value = VALUE;
using State = REDUCTION<ACCUMULATOR>;

struct Arguments {
  const ID* indices;
  u64 values;
  const Value* x;
  Value* result;
  // With `line_cells`, each line has so many neighbouring cells of x, which the block copies. Otherwise the result
  // holds x already. A line has 2^slot_bits lists.
  i64 lines, line_rows, line_cells, block_lines, slot_bits, bound, stride;
  Fault bad_index;
  // The indexed axis first. Of the indices, of x but for that axis, and of the values.
  Axes<RANK, 3> axes;
};

constexpr int EACH = ROWS / THREADS, SLOTS = 4 * ROWS;
constexpr u16 NONE = 0xffff;

inline void copy_cells(Value* to, const Value* from, i64 first, u32 count) {
  constexpr u32 BATCH = 4;
  const u32 head = lesser<u32>(-first & (VECTOR - 1), count), packs = (count - head) / VECTOR;
  const u32 edge = threadIdx.x < head ? threadIdx.x : threadIdx.x + packs * VECTOR;
  if (edge < count) to[first + edge] = load(from + first + edge);
#pragma unroll 1
  for (u32 pack = threadIdx.x; pack < packs; pack += BATCH * THREADS) {
    Pack<Value, VECTOR> held[BATCH];
#pragma unroll
    for (u32 i = 0; i < BATCH; ++i)
      held[i] = held->load(from + first + head + lesser(pack + i * THREADS, packs - 1) * VECTOR);
#pragma unroll
    for (u32 i = 0; i < BATCH; ++i)
      if (pack + i * THREADS < packs)
        reinterpret_cast<decltype(&*held)>(to + first + head)[pack + i * THREADS] = held[i];
  }
}

// A batch's loads go out together, as each link would otherwise wait for the last.
inline void link_lines(u16* links, u16* heads, u32 lines, u32 line_rows) {
  constexpr u32 N = 8;
  for (u32 line = threadIdx.x; line < lines; line += THREADS) {
#pragma unroll 1
    for (u32 row = line * line_rows, end = row + line_rows; row < end; row += N) {
      u32 slots[N], earlier[N];
#pragma unroll
      for (u32 i = 0; i < N; ++i) slots[i] = row + i < end ? links[row + i] : NONE;
#pragma unroll
      for (u32 i = 0; i < N; ++i)
        if (slots[i] != NONE) earlier[i] = heads[slots[i]], heads[slots[i]] = row + i;
#pragma unroll
      for (u32 i = 0; i < N; ++i)
        if (slots[i] != NONE) links[row + i] = earlier[i];
    }
  }
}

template <class S> S state_of(Value value) {
  S own[1];
  find_states(own, [&](auto visit) { visit(0, convert<ACCUMULATOR>(value), 0); });
  return *own;
}

extern "C" __global__ void __launch_bounds__(THREADS) scatter_lines(const Arguments a) {
  __shared__ Offset cells[ROWS];
  __shared__ Value values[ROWS];
  // A row's link is its list's slot at first.
  __shared__ __align__(16) u16 links[ROWS], heads[SLOTS];
  const Offset first_line = Offset(blockIdx.x) * Offset(a.block_lines);
  const u32 lines = lesser<Offset>(a.block_lines, a.lines - first_line), line_rows = a.line_rows;
  const u32 rows = lines * line_rows, reciprocal = (ROWS * ROWS + line_rows - 1) / line_rows;

  Offset offsets[EACH][3] = {};
  ID ids[EACH];
  Value own[EACH];
#pragma unroll
  for (u32 i = 0, row = threadIdx.x; i < EACH; ++i, row += THREADS) {
    a.axes.add_offsets(first_line * Offset(line_rows) + Offset(lesser(row, rows - 1)), offsets[i]);
    ids[i] = load(a.indices + offsets[i][0]);
    own[i] = Elements<Value, VALUE_KIND, 1>::load(a.values, offsets[i][2])[0];
  }
  if (a.line_cells) copy_cells(a.result, a.x, first_line * a.line_cells, lines * u32(a.line_cells));
  for (u32 i = threadIdx.x; i < SLOTS / 8; i += THREADS) reinterpret_cast<uint4*>(heads)[i] = {~0u, ~0u, ~0u, ~0u};

  u32 slots[EACH];
#pragma unroll
  for (u32 i = 0, row = threadIdx.x; i < EACH; ++i, row += THREADS) {
    const bool found = in_range(ids[i], a.bound);
    if (STRICT && !found) a.bad_index.report(ids[i]);
    const u32 line = row * reciprocal / (ROWS * ROWS), hash = u32(ids[i]) * 2654435761u >> (32 - u32(a.slot_bits));
    links[row] = slots[i] = found && row < rows ? line << u32(a.slot_bits) | hash : NONE;
    cells[row] = offsets[i][1] + (found ? Offset(ids[i]) : 0) * Offset(a.stride), values[row] = own[i];
  }
  __syncthreads();

  link_lines(links, heads, lines, line_rows);
  __syncthreads();

#pragma unroll
  for (u32 i = 0, row = threadIdx.x; i < EACH; ++i, row += THREADS) {
    if (slots[i] == NONE) continue;
    const Offset cell = cells[row];
    // Lists run backwards, so the first of a cell's rows to be met is its last.
    u32 at = heads[slots[i]];
    while (cells[at] != cell) at = links[at];
    if (at != row) continue;
    if constexpr (REDUCES) {
      State state = state_of<State>(a.result[cell]) + state_of<State>(own[i]);
      while ((at = links[at]) != NONE)
        if (cells[at] == cell) state = state + state_of<State>(values[at]);
      own[i] = convert<Value>(state.finish({}));
    }
    a.result[cell] = own[i];
  }
}
