// Reduction by ids in no order, with atomics on wide cells. A cooperative launch.
//
// Updates of one address queue up, so ids that come often are joined on chip first: neighbouring rows
// within the warp, then in a table in shared memory. The table holds every key if they fit, and else
// those that a sample of the ids hashes to its slots first.
//
// With the `state` of a grouping, it leaves to that grouping both ids that look sorted and, with EXACT, values that do
// not fit its window. If it `follows` a launch that has set the state, it runs only if the grouping is NOT_NEEDED.
#include "atomic_cells.cuh"
#include "collectives.cuh"
#include "fault.cuh"
#include "grouping.cuh"

using Id = ID;
using Value = VALUE;
using Result = RESULT;
using Stored = REDUCTION<CELL>;
using Cell = Either<EXACT, Fixed, Stored>;
using Held = decltype(Cell::value);
using Code = Coding<Stored, ACCUMULATOR>;

// A team of LANES lanes takes a slice of a row. Each slice of each segment has a key, and PITCH cells.
// With COUNTED, rows end in a column of ones, which tells the count, or that the segment is empty.
// Each column has PARTS lanes, which are two for the head and tail of an exact float64.
// With DIRECT the cells are the result. With TURNED, the result's columns are its slowest axis.
constexpr int TEAMS = 32 / LANES, BATCH = 8;
constexpr u32 NO_KEY = ~0u;

struct Arguments {
  // If null, all ones.
  const Value* data;
  i64 outer_stride, row_stride, column_stride;
  const Id* ids;
  // With MASKED, whether each row is kept.
  const u8* mask;
  // With EXACT, the low words come after all the high ones, so that they stay out of the cache.
  Stored* cells;
  Result* result;
  u32* state;
  u32* votes;
  i64 outer, rows, width, segments, row_slices, wrap, bits, follows;
  // The table is [slots][copies][LANES]. With a `hash_shift`, each slot's key follows it.
  i64 slots, copies, hash_shift;
  Fill fill;
  Fault bad_id;

  i64 size() const { return outer * row_slices * segments * PITCH; }
  auto id_at(u32 row) const { return unwrapped(load(ids + row), wrap); }

  template <class C> void join(i64 at, C cell) const {
    if constexpr (is_same<C, Fixed>)
      add_words(reinterpret_cast<i64*>(cells + at), reinterpret_cast<i64*>(cells + size() + at), cell);
    else if constexpr (DIRECT) Code::join_decoded(cells + at, cell);
    else atomic_join(cells + at, cell);
  }

  Stored peek(i64 at) const {
    const Stored held{__ldcg(&cells[at].value)};
    if constexpr (DIRECT) return Code::encode(from_bits<ACCUMULATOR>(held));
    else return held;
  }
};

// A different number for each `draw`.
inline u32 draw_below(u32 count, u32 draw) { return __umulhi(draw * 2654435761u, count); }

// Each warp reads one run of rows, as every new page is slow to reach.
inline bool looks_sorted(const Arguments& a) {
  constexpr int RUN = 128;
  bool falls = false;
#pragma unroll
  for (int at = 0; at < RUN; at += 32) {
    const u32 row = draw_below(a.rows - RUN, warp_index() + 1) + at + lane_index();
    const auto id = a.id_at(row), next = a.id_at(row + 1);
    falls |= next < id && in_range(id, a.segments);
  }
  return !block_or(falls);
}

// Each block draws the same sample, as it does of the ids.
inline Window sample_values(const Arguments& a) {
  const i64 at =
      draw_below(a.outer, THREADS + threadIdx.x) * a.outer_stride + draw_below(a.rows, threadIdx.x) * a.row_stride;
  return Window::around(convert<f64>(load(a.data + at + threadIdx.x % a.width * a.column_stride)), a.bits);
}

template <class C> bool is_identity(C cell) {
  if constexpr (is_same<C, Fixed>) return !(cell.value | cell.low);
  else return cell.value == C::identity().value;
}

struct Table {
  Cell* cells;
  u32* keys;
  u32 slots, copies, hash_shift;

  explicit Table(const Arguments& a) : slots(a.slots), copies(a.copies), hash_shift(a.hash_shift) {
    cells = reinterpret_cast<Cell*>(dynamic_shared());
    keys = reinterpret_cast<u32*>(cells + slots * copies * LANES);
  }

  u32 slot_of(u32 key) const { return hash_shift ? key * 2654435761u >> hash_shift : key; }
  bool holds(u32 key) const { return !hash_shift || keys[slot_of(key)] == key; }
  Cell* at(u32 slot, u32 copy, u32 lane) const {
    return cells + (slot * copies + (copy & (copies - 1))) * LANES + lane;
  }

  void start(const Arguments& a) const {
    for (u32 i = threadIdx.x; i < slots * copies * LANES; i += THREADS) cells[i] = Cell::identity();
    if (!hash_shift || !a.rows) return;
    const auto id = a.id_at(draw_below(a.rows, thread_in_grid()));
    for (u32 slot = threadIdx.x; slot < slots; slot += THREADS) keys[slot] = NO_KEY;
    __syncthreads();
    const u32 key = threadIdx.x % u32(a.outer * a.row_slices) * u32(a.segments) + u32(id);
    if (in_range(id, a.segments)) atomicCAS(keys + slot_of(key), NO_KEY, key);
  }

  void flush(const Arguments& a) const {
    for (u32 i = threadIdx.x; i < slots * LANES; i += THREADS) {
      const u32 slot = i / LANES, lane = i % LANES;
      Cell total = Cell::identity();
#pragma unroll 4
      for (u32 copy = 0; copy < copies; ++copy) total = total + *at(slot, copy + slot, lane);
      if (!is_identity(total)) a.join(i64(hash_shift ? keys[slot] : slot) * PITCH + lane, total);
    }
  }
};

// Where many teams have the key of the team before, leaves each such run to its last team.
inline void join_neighbours(u32& key, Cell& cell) {
  const int lane = lane_index();
  const u32 follows = ballot(from_lane_below(key, LANES) == key && lane >= LANES && key != NO_KEY);
  if (__popc(follows) < 6) return;
  constexpr u32 FIRST_LANES = ((1ull << TEAMS * LANES) - 1) / ((1ull << LANES) - 1);
  cell = warp_running_sum<LANES>(cell, last_vote(~follows & FIRST_LANES << lane % LANES, lane));
  if (u64(follows) >> (lane + LANES) & 1) key = NO_KEY;
}

template <class C> C encode(Value value, bool is_count, bool is_tail, Window window, bool& misfits) {
  if constexpr (is_same<C, Fixed>) {
    const f64 wide = convert<f64>(value);
    if (is_count || wide == 0) return {is_count, 0};
    if (u32(window.depth(wide)) < window.size(PARTS))
      return PARTS > 1 ? window.part_of(wide, is_tail) : window.split(wide);
    misfits = true;
    return {};
  } else {
    return Code::encode(convert<ACCUMULATOR>(value));
  }
}

// Returns whether any value did not fit the window.
inline bool accumulate(const Arguments& a, const Table& table, Window window) {
  bool misfits = false;
  const u32 team = lane_index() / LANES, lane = lane_index() % LANES, rows = a.rows;
  const u32 row_groups = (a.rows + TEAMS * BATCH - 1) / (TEAMS * BATCH), row_slices = a.row_slices;
  const u32 items = row_groups * a.outer * a.row_slices;
  for (u32 item = warp_in_grid(); item < items; item += warps_in_grid()) {
    const u32 slice = item / row_groups, row = item % row_groups * TEAMS * BATCH + team;
    const u32 batch = slice / row_slices, column = (slice % row_slices * LANES + lane) / PARTS;
    const bool active = team < TEAMS && column < a.width + COUNTED, reads = a.data && column < a.width;
    const Value* data = a.data + batch * a.outer_stride + row * a.row_stride + column * a.column_stride;

    Id ids[BATCH];
    Value values[BATCH];
    u8 marks[BATCH];
#pragma unroll
    for (int i = 0; i < BATCH; ++i) {
      const bool present = active && row + i * TEAMS < rows;
      ids[i] = present ? stream(a.ids + row + i * TEAMS) : Id(0);
      marks[i] = MASKED && present ? stream(a.mask + row + i * TEAMS) : 1;
      values[i] = present && reads ? stream(data + i * TEAMS * a.row_stride) : convert<Value>(1.f);
    }

    u32 keys[BATCH];
    Cell cells[BATCH];
    const auto cell_of = [&](int i) { return i64(keys[i]) * PITCH + lane; };
#pragma unroll
    for (int i = 0; i < BATCH; ++i) {
      const auto id = unwrapped(ids[i], EXACT ? a.wrap : 0);
      const bool kept = active && row + i * TEAMS < rows && marks[i] && in_range(id, a.segments);
      if (STRICT && active && row + i * TEAMS < rows && !in_range(id, a.segments)) a.bad_id.report(ids[i]);
      keys[i] = kept ? slice * u32(a.segments) + u32(id) : NO_KEY;
      cells[i] = encode<Cell>(values[i], !reads || !kept, lane % PARTS, window, misfits);
      // With a copy for each team, no two lanes meet.
      if (TEAMS > 1 && (table.hash_shift || table.copies < TEAMS)) join_neighbours(keys[i], cells[i]);
      if (keys[i] != NO_KEY && table.holds(keys[i])) {
        atomic_join(table.at(table.slot_of(keys[i]), warp_index() * TEAMS + team, lane), cells[i]);
        keys[i] = NO_KEY;
      }
      if (!Cell::selects && keys[i] != NO_KEY) a.join(cell_of(i), cells[i]);
    }

    if constexpr (Cell::selects) {
      if (!table.hash_shift) continue;
      // Few rows beat the best so far, and a load costs less than an atomic.
      Cell best[BATCH];
#pragma unroll
      for (int i = 0; i < BATCH; ++i) best[i] = keys[i] == NO_KEY ? cells[i] : Cell{a.peek(cell_of(i)).value};
#pragma unroll
      for (int i = 0; i < BATCH; ++i)
        if ((best[i] + cells[i]).value != best[i].value) a.join(cell_of(i), cells[i]);
    }
  }
  return misfits;
}

inline void write_results(const Arguments& a, Window window) {
  const u32 segments = a.segments, row_slices = a.row_slices;
  const i64 size = a.outer * a.row_slices * a.segments * LANES;
#pragma unroll 2
  for (i64 i = thread_in_grid(); i < size; i += threads_in_grid()) {
    const u32 key = i / LANES, slice = key / segments, segment = key % segments;
    const u32 batch = slice / row_slices, column = (slice % row_slices * LANES + i % LANES) / PARTS;
    if (column >= a.width || i % PARTS) continue;
    const i64 at = i64(key) * PITCH + i % LANES, last_key = i64((batch + 1) * row_slices - 1) * segments + segment;
    const Stored cell = a.cells[at], count = COUNTED ? a.cells[last_key * PITCH + a.width * PARTS % LANES] : cell;
    const Ending ending{COUNTED ? u32(count.value) : 1};
    Result result;
    if constexpr (EXACT) {
      const auto words = [&](i64 at) { return Fixed{i64(a.cells[at].value), i64(a.cells[a.size() + at].value)}; };
      const f64 sum = PARTS > 1 ? window.join(words(at), words(at + 1)) : window.join(words(at));
      result = convert<Result>(REDUCTION<f64>{sum}.finish(ending));
    } else {
      result = convert<Result>(Code::decode(cell.finish(ending)));
    }
    const bool is_empty = (COUNTED || !EXACT) && count.value == Stored::identity().value;
    const i64 place = TURNED ? column * a.segments + segment : (batch * a.segments + segment) * a.width + column;
    a.result[place] = is_empty ? a.fill.at<Result>(column) : result;
  }
}

extern "C" __global__ void __launch_bounds__(THREADS, 2) reduce_atomic(const Arguments a) {
  const auto set_state = [&](GroupingState state) {
    if (a.state && thread_in_grid() == 0) *a.state = state;
  };
  if (a.follows && *a.state != NOT_NEEDED) return;
  if (!a.follows && a.state && looks_sorted(a)) return set_state(IN_PLACE);
  const Table table(a);
  const Window window = EXACT ? sample_values(a) : Window{};
  // Backwards, so that the high words are the ones left in the cache.
  for (i64 i = (1 + EXACT) * a.size() - 1 - thread_in_grid(); i >= 0; i -= threads_in_grid())
    a.cells[i] = DIRECT ? from_bits<Stored>(a.fill.even) : Stored::identity();
  table.start(a);
  sync_grid();
  const bool misfits = accumulate(a, table, window);
  __syncthreads();
  table.flush(a);
  if (EXACT && grid_or(misfits, a.votes)) return set_state(IN_PLACE);
  if (!EXACT && !DIRECT) sync_grid();
  set_state(NOT_NEEDED);
  if (!DIRECT) write_results(a, window);
}
