// Plain reductions by offsets, for rows of a few elements. A warp walks a tile, a chunk of rows at a time.
// A cooperative launch.
//
// The chunk passes through shared memory, so that loads are wide and each team of WIDTH lanes still
// gets RUN rows in a row. Segment ends are marked in a bit mask, so no lane branches on them.
#include "repair.cuh"

constexpr int TEAMS = 32 / WIDTH;
// One less than a power of two, so that the teams' runs start in different banks.
constexpr int RUN = greater(sizeof(Value), sizeof(State)) > 4 ? 15 : 31;
constexpr int CHUNK = TEAMS * RUN;
// With room for a start that is not aligned.
constexpr int VECTORS = (CHUNK * WIDTH * sizeof(Value) + 30) / 16;
// Segment ends that each lane loads at once.
constexpr int ENDS = 4;

struct Stage {
  union {
    uint4 vectors[VECTORS];
    // Later, the state of each segment at its last row.
    State states[CHUNK * WIDTH];
  };
  u32 marks[32];

  void mark(u32 row) { atomicOr(marks + row / RUN, 1u << row % RUN); }
};

struct Reader {
  const Value* data;
  const u32* order;
  i64 rows, row_stride, column_stride;

  // Copies `count` rows from `row` on to the stage, and returns where they start.
  const Value* read(Stage& stage, u32 row, u32 count) const {
    Value* staged = reinterpret_cast<Value*>(stage.vectors);
    const u64 start = u64(data + i64(row) * WIDTH), stop = start + count * WIDTH * sizeof(Value);
    const u64 low = start / 16 * 16, high = (stop + 15) / 16 * 16;
    const bool dense = !order && row_stride == WIDTH && column_stride == 1;
    if (dense && low >= u64(data) && high <= u64(data + rows * WIDTH)) {
      constexpr int ROUNDS = (VECTORS + 31) / 32;
      const int needed = int(high - low) / 16 - lane_index();
      const uint4* from = reinterpret_cast<const uint4*>(low) + lane_index();
      uint4 vectors[ROUNDS];
#pragma unroll
      for (int i = 0; i < ROUNDS; ++i) vectors[i] = 32 * i < needed ? __ldcs(from + 32 * i) : uint4{};
#pragma unroll
      for (int i = 0; i < ROUNDS; ++i)
        if (32 * i < needed) stage.vectors[32 * i + lane_index()] = vectors[i];
      return staged + u32(start - low) / sizeof(Value);
    }

    constexpr int BATCH = (RUN + 1) / 2;
    const int column = lane_index() % WIDTH;
#pragma unroll 1
    for (u32 first = lane_index() / WIDTH; first < count && lane_index() < TEAMS * WIDTH; first += BATCH * TEAMS) {
      u32 sources[BATCH];
      Value values[BATCH];
#pragma unroll
      for (int i = 0; i < BATCH; ++i) {
        sources[i] = row + lesser(first + i * TEAMS, count - 1);
        if (order) sources[i] = load(order + sources[i]);
      }
#pragma unroll
      for (int i = 0; i < BATCH; ++i) values[i] = load(data + column * column_stride + sources[i] * row_stride);
#pragma unroll
      for (int i = 0; i < BATCH; ++i)
        if (first + i * TEAMS < count) staged[(first + i * TEAMS) * WIDTH + column] = values[i];
    }
    return staged;
  }
};

inline u32 walk(const Arguments& a, const Cover& cover, i64 unit) {
  __shared__ Stage stages[WARPS];
  Stage& stage = stages[warp_index()];
  const int lane = lane_index(), column = lane % WIDTH;
  // Lanes past the last team repeat its reads and store nothing.
  const int team = lesser(lane / WIDTH, TEAMS - 1);
  const i64 batch = unit / a.tiles;
  const u32 index = unit - batch * a.tiles;
  const Tile tile(a, cover, index, batch == 0 && lane == 0);

  Reader source{a.data + batch * a.outer_stride, nullptr, a.rows, a.row_stride, a.column_stride};
  if (cover.state == PERMUTED) {
    if (a.sorted_data) source = {a.sorted_data, nullptr, a.rows, WIDTH, 1};
    else source.order = a.order;
  }
  Result* result = a.result + batch * a.segments * WIDTH;

  // The open segment's rows in earlier chunks.
  State carry = State::identity();
  u32 row = tile.first.row, segment = tile.first.segment;
  do {
    const u32 count = lesser<u32>(CHUNK, tile.last.row - row);
    u32 ends[ENDS], finished = 0;
    const auto load_ends = [&] {
#pragma unroll
      for (int i = 0; i < ENDS; ++i) ends[i] = tile.end_of(segment + finished + 32 * i + lane);
    };
    load_ends();
    // The last row is always marked, which cuts off the junk after it.
    stage.marks[lane] = count && lane == (count - 1) / RUN ? 1u << (count - 1) % RUN : 0;
    const Value* staged = source.read(stage, row, count) + team * RUN * WIDTH + column;
    __syncwarp();

    for (;; load_ends()) {
      u32 ending = ALL_LANES;
#pragma unroll
      for (int i = 0; i < ENDS; ++i) {
        if (ending != ALL_LANES) break;
        if (ends[i] - row - 1 < count) stage.mark(ends[i] - row - 1);
        ending = ballot(ends[i] - row <= count);
        finished += __popc(ending);
      }
      if (ending != ALL_LANES) break;
    }
    Value values[RUN];
#pragma unroll
    for (int i = 0; i < RUN; ++i) values[i] = staged[i * WIDTH];
    __syncwarp();

    const u32 marks = lane < TEAMS * WIDTH ? stage.marks[team] : 0;
    State* own = stage.states + team * RUN * WIDTH + column;
    State run = State::identity();
#pragma unroll
    for (int i = 0; i < RUN; ++i) {
      run = run + State{convert<ACCUMULATOR>(values[i])};
      if (marks >> i & 1) own[i * WIDTH] = run, run = State::identity();
    }

    // A team's first mark still lacks the rows that earlier teams and chunks hold of its segment.
    const u32 marked = ballot(marks);
    run = warp_running_sum<WIDTH>(run, greater(last_vote(marked, lane), 0) / WIDTH * WIDTH);
    State earlier = from_lane_below(run, WIDTH);
    if (team == 0) earlier = carry;
    else if (last_vote(marked, team * WIDTH - 1) < 0) earlier = carry + earlier;
    if (marks) {
      State& first = own[(__ffs(marks) - 1) * WIDTH];
      first = earlier + first;
    }
    __syncwarp();

    for (u32 cell = lane; cell < finished * WIDTH; cell += 32) {
      const u32 which = segment + cell / WIDTH, at = cell % WIDTH;
      const u32 begin = load(a.offsets + which), end = load(a.offsets + which + 1);
      const State state = end > row ? stage.states[(end - row - 1) * WIDTH + at] : State::identity();
      if (tile.span && which == tile.first.segment) a.heads[unit * WIDTH + at] = state;
      else store_results<State, 1>(a, cover, result + i64(which) * WIDTH + at, {state}, end - begin, at);
    }
    segment += finished, row += count;
    const bool open = count && load(a.offsets + segment) < row;
    carry = open ? stage.states[(count - 1) * WIDTH + column] : State::identity();
    __syncwarp();
  } while (row < tile.last.row);
  if (a.tiles > 1 && lane < WIDTH) a.tails[(batch * a.nodes + index) * WIDTH + lane] = carry;
  return tile.span;
}

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS) reduce_narrow(const Arguments a) {
  const Cover cover(a);
  if (!cover.fits(a)) return refuse(a, cover, a.segments);
  u32 spans = 0;
#pragma unroll 1
  for (i64 unit = warp_in_grid(); unit < a.outer * a.tiles; unit += warps_in_grid()) spans |= walk(a, cover, unit);
  repair<1>(a, cover, spans);
}
