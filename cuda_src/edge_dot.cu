// Dot products of the two rows that each edge names. A team of LANES lanes has one run of columns of a few edges at a
// time. With APART, each column is a run of its own, and a lane has VECTOR of them.
#include "collectives.cuh"
#include "grouping.cuh"
#include "match.cuh"

using Result = RESULT;

struct Arguments {
  const LEFT* left;
  const RIGHT* right;
  const SOURCE* sources;
  const TARGET* targets;
  Match match;
  Result* result;
  i64 edges, width, run, runs, rounds, left_rows, right_rows;
};

constexpr int SUMS = APART ? VECTOR : 1;

// The ends of some edges. Those past the last repeat it.
struct Ends {
  SOURCE sources[EDGES];
  TARGET targets[EDGES];

  Ends(const Arguments& a, i64 first) {
#pragma unroll
    for (int i = 0; i < EDGES; ++i) {
      const i64 edge = lesser(first + i, a.edges - 1);
      sources[i] = load(a.sources + edge), targets[i] = load(a.targets + edge);
    }
  }
};

// Leaves in `ends` those of the next edges, which are on their way while these rows are.
inline void multiply(const Arguments& a, Ends& ends, i64 first, i64 run) {
  const u32 member = threadIdx.x % LANES;
  u32 sources[EDGES], targets[EDGES];
  bool found[EDGES];
#pragma unroll
  for (int i = 0; i < EDGES; ++i) {
    found[i] = first + i < a.edges && in_range(ends.sources[i], a.left_rows) && in_range(ends.targets[i], a.right_rows);
    sources[i] = ends.sources[i], targets[i] = ends.targets[i];
  }
  ends = Ends(a, first + EDGES);

  // Edges often come sorted by target.
  const auto repeats = [&](int i) { return i && found[i] && found[i - 1] && targets[i] == targets[i - 1]; };

  ACCUMULATOR sums[EDGES][SUMS] = {};
#pragma unroll 1
  for (i64 column = run * a.run + member * VECTOR; column < (run + 1) * a.run; column += LANES * VECTOR) {
    Pack<LEFT, VECTOR> left[EDGES] = {};
    Pack<RIGHT, VECTOR> right[EDGES] = {};
    u32 matches[EDGES] = {};
#pragma unroll
    for (int i = 0; i < EDGES; ++i) {
      if (!found[i]) continue;
      left[i] = left->load(a.left + sources[i] * a.width + column);
      if (!repeats(i)) right[i] = right->load(a.right + targets[i] * a.width + column);
      matches[i] = a.match.at<VECTOR>(sources[i], targets[i], first + i, column, a.width);
    }
#pragma unroll
    for (int i = 0; i < EDGES; ++i) {
      if (repeats(i)) right[i] = right[greater(i - 1, 0)];
#pragma unroll
      for (int v = 0; v < VECTOR; ++v)
        if (!MATCHES || matches[i] >> v & 1)
          sums[i][v % SUMS] += convert<ACCUMULATOR>(left[i][v]) * convert<ACCUMULATOR>(right[i][v]);
    }
  }

  // At each step a lane hands half of its edges to its partner, until it has one.
  int held = EDGES, own = 0;
#pragma unroll
  for (int flip = 1; flip < LANES; flip *= 2) {
    const bool is_upper = held > 1 && member & flip;
    const int half = held / 2;
    held = greater(half, 1), own += is_upper * half;
#pragma unroll
    for (int i = 0; i < greater(EDGES / 2, 1); ++i) {
      if (i >= held) break;
      const ACCUMULATOR lower = *sums[i], upper = *sums[i + half];
      *sums[i] = (is_upper ? upper : lower) + from_opposite_lane(is_upper ? lower : upper, flip);
    }
  }
#pragma unroll
  for (int i = 0; i < greater(EDGES / LANES, 1); ++i) {
    Result results[SUMS];
#pragma unroll
    for (int v = 0; v < SUMS; ++v) results[v] = convert<Result>(sums[i][v]);
    const i64 edge = first + own + i;
    if (member < EDGES && edge < a.edges) store(a.result + (edge * a.runs + run) * SUMS, results);
  }
}

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS) edge_dot(const Arguments a) {
  const i64 team = thread_in_grid() / LANES, group = team / a.runs, first = group * a.rounds * EDGES;
  Ends ends(a, first);
#pragma unroll 1
  for (int round = 0; round < a.rounds; ++round) multiply(a, ends, first + round * EDGES, team - group * a.runs);
}
