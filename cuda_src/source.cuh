// Reading rows by their position in a grouping, with any index, weights and mask applied.
#pragma once
#include "elements.cuh"
#include "tiles.cuh"

enum Presence : u8 { LEFT_OUT, PRESENT, SPOILS };

// A sum that keeps no count takes a skipped row as zeros.
constexpr bool SKIPS_AS_ZERO = GATHERS && !STRICT && !COUNTED;

// Where a position's row is among the rows, and in the data. With a bad index that is NOWHERE.
struct Origin {
  u32 row, data_row, id;
};

// VECTOR neighbouring cells of a row.
struct Cells {
  Pack<Value, VECTOR> pack;
  Elements<u8, MASK_KIND, VECTOR> mask;
  Elements<WEIGHT, WEIGHT_KIND, VECTOR> weights;
  bool found;
  u32 matches;

  ACCUMULATOR value(int i) const {
    const auto own = convert<ACCUMULATOR>(pack[i]);
    if (MATCHES && !(matches >> i & 1)) return 0;
    if constexpr (PAIRS) return Normalizer<FORM, ACCUMULATOR>::summand(own, convert<ACCUMULATOR>(weights[i]));
    else if constexpr (WEIGHT_KIND == ABSENT) return own;
    else if constexpr (is_float<ACCUMULATOR>) return own * convert<ACCUMULATOR>(weights[i]);
    else return u64(own) * convert<u64>(weights[i]);
  }

  Presence presence(int i) const {
    if (MASK_KIND != ABSENT && !mask[i]) return LEFT_OUT;
    return !(GATHERS && COUNTED) || found ? PRESENT : STRICT ? SPOILS : LEFT_OUT;
  }
};

template <class Visit> void visit_cell(Visit visit, int column, ACCUMULATOR value, Presence presence, u32 position) {
  if (presence != LEFT_OUT) visit(column, value, presence == SPOILS ? NOWHERE : position);
}

// VECTOR columns of one batch.
struct Source {
  const Arguments& a;
  const u32* order;
  const char* data;
  i64 column, mask_start, weights_start;

  Source(const Arguments& a, const Cover& cover, i64 batch, i64 column)
      : a(a),
        order(cover.order(a)),
        data(reinterpret_cast<const char*>(a.data + batch * a.outer_stride + column * a.column_stride)),
        column(column),
        mask_start(batch * a.mask.outer_stride + (MASK_KIND == UNIFORM ? column / a.mask.repeat : column)),
        weights_start(batch * a.weights.outer_stride + (WEIGHT_KIND == UNIFORM ? column / a.weights.repeat : column)) {}

  // Of the positions `first`, `first + step` and so on. Those from `stop` on repeat the last, which spares each
  // load a test.
  template <int N> void find(Origin (&origins)[N], u32 first, u32 step, u32 stop) const {
#pragma unroll
    for (int i = 0; i < N; ++i) origins[i].row = lesser(first + i * step, stop - 1);
    if (order) {
#pragma unroll
      for (Origin& origin : origins) origin.row = ::load(order + origin.row);
    }
    INDEX indices[N];
#pragma unroll
    for (int i = 0; i < N; ++i) indices[i] = GATHERS ? ::load(a.indices + origins[i].row) : 0;
#pragma unroll
    for (int i = 0; i < N; ++i) {
      origins[i].data_row = !GATHERS ? origins[i].row : in_range(indices[i], a.bound) ? u32(indices[i]) : NOWHERE;
      origins[i].id = MATCHES ? ::load(a.ids + origins[i].row) : 0;
      if (GATHERS && STRICT && origins[i].data_row == NOWHERE) a.bad_index.report(indices[i]);
    }
  }

  const Value* address(Origin origin) const {
    return reinterpret_cast<const Value*>(data + i64(i32(origin.data_row)) * ROW_BYTES(a.row_stride * sizeof(Value)));
  }

  Cells load(Origin origin) const {
    Cells cells = {};
    cells.found = !GATHERS || origin.data_row != NOWHERE;
    if (SKIPS_AS_ZERO && !cells.found) return cells;
    cells.matches = a.match.at<VECTOR>(a.reverse ? origin.id : origin.data_row, a.reverse ? origin.data_row : origin.id,
                                       origin.row, column, a.width);
    // All ones are NaN in every float type.
    cells.pack =
        cells.found ? cells.pack.load(address(origin)) : from_bits<decltype(cells.pack)>(uint4{~0u, ~0u, ~0u, ~0u});
    cells.mask = cells.mask.load(a.mask.address, mask_start + origin.row * a.mask.row_stride);
    cells.weights = cells.weights.load(a.weights.address, weights_start + origin.row * a.weights.row_stride);
    return cells;
  }
};
