// The softmax family on rows of any width and strides.
//
// A thread reads its share in chunks of PACKS packs. The last chunk stays in registers and those before it in
// shared memory, as far as they fit; only the rest is read twice. A pack lies along a row, or with ACROSS
// holds one column of VECTOR rows. With PAIRS, each cell's cotangent takes the place of its scale.
#include "softmax_teams.cuh"
#include "strided.cuh"

using Value = VALUE;
using Compute = COMPUTE;
using Result = RESULT;
using Normalize = Normalizer<FORM, Compute>;

constexpr int PACK_ROWS = ACROSS ? VECTOR : 1, PACK_COLUMNS = VECTOR / PACK_ROWS;
using OwnRows = Rows<Compute, PACK_ROWS>;

enum { X, OUTPUT, SCALES, MASK, COTANGENTS, ARRAYS };

struct Arguments {
  const Value* x;
  Result* result;
  u64 scale, mask;
  // For each row, in the gradient of logsumexp.
  const COTANGENT* cotangents;
  f64 factor;
  // Two for each lane of each block, since a block may start the next round before all have read the last.
  OwnRows* of_parts;
  i64 rows, width, parts, part_packs, stashed_chunks;
  Axes<ROW_RANK, ARRAYS> row_axes;
  Axes<COLUMN_RANK, ARRAYS> column_axes;
};

struct Place {
  Offset offsets[ARRAYS];

  Place at(const Arguments& a, Offset column) const {
    Place place = *this;
    a.column_axes.add_offsets(column, place.offsets);
    return place;
  }
};

template <int N> struct Cells {
  Pack<Value, N> x;
  Elements<SCALE, SCALE_KIND, N> scale;
  Elements<u8, MASK_KIND, N> mask;

  // Those that a stash does not keep.
  void load_modifiers(const Arguments& a, const Place& place) {
    if (!PAIRS) scale = scale.load(a.scale, place.offsets[SCALES]);
    mask = mask.load(a.mask, place.offsets[MASK]);
  }

  void load(const Arguments& a, const Place& place) {
    const Value* from = a.x + place.offsets[X];
    x = FORM == LOGSUMEXP && !ACROSS && sizeof(x) == 16 ? x.stream(from) : x.load(from);
    if (PAIRS) scale = scale.load(a.scale, place.offsets[SCALES]);
    load_modifiers(a, place);
  }

  bool kept(int i) const { return MASK_KIND == ABSENT || mask[i]; }

  Compute logit(int i) const {
    Compute value = convert<Compute>(x[i]);
    if (SCALE_KIND != ABSENT) value = rounded_product(value, convert<Compute>(scale[i]));
    return !kept(i) ? lowest<Compute>() : NEGATES ? -value : value;
  }

  Compute summand(int i, Compute reference) const {
    if (!PAIRS) return exponential(logit(i) - reference);
    return kept(i) ? Normalize::summand(convert<Compute>(x[i]), convert<Compute>(scale[i])) : 0;
  }

  Compute result(int i, const Normalize& row) const {
    return !kept(i) ? row.left_out() : PAIRS ? row(convert<Compute>(x[i]), convert<Compute>(scale[i])) : row(logit(i));
  }

  void forget_unpacked() {
    x.forget_unpacked();
    if (PAIRS) scale.pack.forget_unpacked();
  }

  void write(const Arguments& a, const Place& place, const Normalize (&rows)[PACK_ROWS]) const {
    Result results[N];
#pragma unroll
    for (int i = 0; i < N; ++i) results[i] = convert<Result>(result(i, rows[i % PACK_ROWS]));
    store(a.result + place.offsets[OUTPUT], results);
  }
};

// One row's exponents, over a thread's chunks.
struct Running {
  static constexpr bool ONCE = !CHUNKED && !PEELS;
  Compute peak, reference;
  TOTAL sum;

  // Each change of reference rounds the sum, so a slowly rising row must not change it often.
  void see_peak(Compute chunk_peak) {
    peak = max_of(peak, Exponents<Compute>::finite(chunk_peak));
    if (ONCE) reference = peak;
    else if (peak - reference > 1) sum *= exponential(reference - peak), reference = peak;
  }

  Exponents<Compute> finish() const {
    return {peak, ONCE ? Compute(sum) : Compute(sum) * exponential(reference - peak)};
  }
};

template <int N, int COUNT> void absorb(Running (&rows)[PACK_ROWS], Cells<N> (&cells)[COUNT], int present) {
  Compute peaks[PACK_ROWS], sums[PACK_ROWS] = {};
#pragma unroll
  for (Compute& peak : peaks) peak = PAIRS ? 0 : lowest<Compute>();
#pragma unroll
  for (int p = 0; p < COUNT; ++p) {
    if (PAIRS || p >= present) break;
#pragma unroll
    for (int i = 0; i < N; ++i) peaks[i % PACK_ROWS] = max_of(peaks[i % PACK_ROWS], cells[p].logit(i));
    if (N * COUNT > 32) cells[p].forget_unpacked();
  }
#pragma unroll
  for (int r = 0; r < PACK_ROWS; ++r) rows[r].see_peak(peaks[r]);
#pragma unroll
  for (int p = 0; p < COUNT; ++p) {
    if (p >= present) break;
#pragma unroll
    for (int i = 0; i < N; ++i) sums[i % PACK_ROWS] += cells[p].summand(i, rows[i % PACK_ROWS].reference);
    if (N * COUNT * (1 + PAIRS) > 32) cells[p].forget_unpacked();
  }
#pragma unroll
  for (int r = 0; r < PACK_ROWS; ++r) rows[r].sum += sums[r];
}

inline void process(const Arguments& a, i64 row_block, int part, OwnRows* of_parts) {
  constexpr int CHUNK = PACKS * MEMBERS;
  const int member = team_member();
  const i64 row = ((row_block * TEAMS + threadIdx.x / TEAM) * LANES + team_lane()) * PACK_ROWS;
  const bool active = row < a.rows;
  Place start = {};
  a.row_axes.add_offsets(active ? row : 0, start.offsets);

  Compute factors[PACK_ROWS];
#pragma unroll
  for (int r = 0; r < PACK_ROWS; ++r) {
    const COTANGENT* cotangent = a.cotangents + start.offsets[COTANGENTS] + r * a.row_axes.axes[0].strides[COTANGENTS];
    factors[r] = FORM == LOGSUMEXP_GRADIENT ? convert<Compute>(load(cotangent)) : Compute(a.factor);
  }

  // With PEELS, packs start at the row's first multiple of that many elements. The members take the
  // elements before and after them one each.
  const int head = PEELS ? -(u64(a.x + start.offsets[X]) / sizeof(Value)) % greater(PEELS, 1) : 0;
  const Offset packs = (Offset(a.width) - head) / PACK_COLUMNS;
  const Offset edge_column = member < head ? member : packs * PACK_COLUMNS + member;
  const bool has_edge = PEELS && active && part == 0 && edge_column < Offset(a.width);
  Cells<1> edge[1];
  if (has_edge) edge->load(a, start.at(a, edge_column));

  const Offset first = part * Offset(a.part_packs) + member;
  const Offset stop = active ? lesser<Offset>(packs, first - member + a.part_packs) : 0;
  const Offset chunks = CHUNKED ? (Offset(a.part_packs) + CHUNK - 1) / CHUNK : 1;
  const auto place_of = [&](Offset chunk, int p) {
    return start.at(a, head + (first + chunk * CHUNK + p * MEMBERS) * PACK_COLUMNS);
  };
  const auto present_in = [&](Offset chunk) {
    return int(lesser<Offset>(greater<Offset>(stop - first - chunk * CHUNK + MEMBERS - 1, 0) / MEMBERS, PACKS));
  };
  const auto stash_of = [&](Offset chunk) {
    const bool is_stashed =
        FORM != LOGSUMEXP && CHUNKED && chunk < chunks - 1 && chunks - 1 - chunk <= a.stashed_chunks;
    return is_stashed ? reinterpret_cast<Pack<Value, VECTOR>*>(dynamic_shared()) +
                            int(chunks - 2 - chunk) * (1 + PAIRS) * PACKS * THREADS + threadIdx.x
                      : nullptr;
  };

  Running running[PACK_ROWS];
#pragma unroll
  for (Running& each : running) each = {-Exponents<Compute>::largest(), -Exponents<Compute>::largest(), 0};
  Cells<VECTOR> cells[PACKS] = {};
#pragma unroll 1
  for (Offset chunk = 0; chunk < chunks; ++chunk) {
    const int present = present_in(chunk);
#pragma unroll
    for (int p = 0; p < PACKS; ++p)
      if (p < present) cells[p].load(a, place_of(chunk, p));
    if (auto* stash = stash_of(chunk)) {
#pragma unroll
      for (int p = 0; p < PACKS; ++p) {
        stash[p * THREADS] = cells[p].x;
        if (PAIRS) *reinterpret_cast<decltype(cells->scale)*>(stash + (PACKS + p) * THREADS) = cells[p].scale;
      }
    }
    absorb(running, cells, present);
  }
  if (has_edge) absorb(running, edge, 1);

  OwnRows own;
#pragma unroll
  for (int r = 0; r < PACK_ROWS; ++r) own.rows[r] = running[r].finish();
  own.join_team();
  if constexpr (JOIN != ALONE) own.join_parts(of_parts, part, a.parts);

  if constexpr (FORM == LOGSUMEXP) {
    Result results[PACK_ROWS];
#pragma unroll
    for (int r = 0; r < PACK_ROWS; ++r) results[r] = convert<Result>(own.rows[r].logsumexp());
    if (active && part == 0 && member == 0) store(a.result + start.offsets[OUTPUT], results);
  } else {
    Normalize rows[PACK_ROWS];
#pragma unroll
    for (int r = 0; r < PACK_ROWS; ++r) rows[r] = Normalize(own.rows[r], factors[r]);
    if (has_edge) edge->write(a, start.at(a, edge_column), rows);
    // Backwards, so that what is read twice is most likely still in the cache.
#pragma unroll 1
    for (Offset chunk = chunks - 1; chunk >= 0; --chunk) {
      const int present = present_in(chunk);
      // Warps that drift apart would each write a part of the sectors that they share out to memory.
      if (ACROSS && CHUNKED && TEAM > 32) __syncthreads();
      if (const auto* stash = stash_of(chunk)) {
#pragma unroll
        for (int p = 0; p < PACKS; ++p) {
          cells[p].x = stash[p * THREADS];
          if (PAIRS) cells[p].scale = *reinterpret_cast<const decltype(cells->scale)*>(stash + (PACKS + p) * THREADS);
          if (p < present) cells[p].load_modifiers(a, place_of(chunk, p));
        }
      } else if (chunk < chunks - 1) {
#pragma unroll
        for (int p = 0; p < PACKS; ++p)
          if (p < present) cells[p].load(a, place_of(chunk, p));
      }
#pragma unroll
      for (int p = 0; p < PACKS; ++p)
        if (p < present) cells[p].write(a, place_of(chunk, p), rows);
    }
  }
}

extern "C" __global__ void
#if CLUSTER > 1
__cluster_dims__(CLUSTER, 1, 1)
#endif
    __launch_bounds__(THREADS, BLOCKS) softmax_rows(const Arguments a) {
  const u32 parts = JOIN == IN_GRID ? a.parts : CLUSTER, part = blockIdx.x % parts, own = blockIdx.x / parts;
  OwnRows* of_parts = a.of_parts + i64(blockIdx.x - part) * LANES;
  if constexpr (JOIN == IN_GRID) {
    // A cooperative launch, which takes as many rows in each round as it has blocks for.
#pragma unroll 1
    for (i64 done = 0, turn = 0; done * LANES * PACK_ROWS < a.rows; done += gridDim.x / parts, turn ^= 1)
      process(a, done + own, part, of_parts + turn * gridDim.x * LANES);
  } else {
    process(a, own, part, of_parts);
  }
}
