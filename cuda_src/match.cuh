// Which cells of an edge's row gave its target's min or max. `EdgeSum` in segarray/_primitives.py defines that.
#pragma once
#include "elements.cuh"

struct Match {
  const MATCHED* table;
  const MATCHED* extremes;
  u64 weights;
  i64 repeat, weights_stride;

  // A bit for each of N columns.
  template <int N> u32 at(u32 source, u32 target, i64 edge, i64 column, i64 width) const {
    if constexpr (!MATCHES) {
      return ~0u;
    } else {
      using Wide = Either<is_same<MATCHED, f64>, f64, f32>;
      const auto cells = Pack<MATCHED, N>::load(table + source * width + column);
      const auto best = Pack<MATCHED, N>::load(extremes + target * width + column);
      const auto factors = Elements<MATCH_WEIGHT, MATCH_WEIGHT_KIND, N>::load(
          weights, edge * weights_stride + (MATCH_WEIGHT_KIND == UNIFORM ? u32(column) / u32(repeat) : column));
      u32 bits = 0;
#pragma unroll
      for (int i = 0; i < N; ++i) {
        Wide own = convert<Wide>(cells[i]);
        if (MATCH_WEIGHT_KIND != ABSENT) own = convert<Wide>(convert<MATCHED>(own * convert<Wide>(factors[i])));
        bits |= u32((own == convert<Wide>(best[i])) | (own != own)) << i;
      }
      return bits;
    }
  }
};
