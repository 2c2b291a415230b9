// a * x + b, for any strides. With VECTOR above 1, the fastest axis moves in packs.
#include "affine.cuh"

struct Arguments {
  u64 x, a, b;
  Result* result;
  i64 size;
  Axes<RANK, 3> axes;
};

template <int N> struct Terms {
  Elements<X_TYPE, X_KIND, N> x;
  Elements<A_TYPE, A_KIND, N> a;
  Elements<B_TYPE, B_KIND, N> b;

  void load(const Arguments& from, Offset cell) {
    Offset offsets[3] = {};
    from.axes.add_offsets(cell, offsets);
    x = x.load(from.x, offsets[0]), a = a.load(from.a, offsets[1]), b = b.load(from.b, offsets[2]);
  }

  void write(Result* to) const {
    Result results[N];
#pragma unroll
    for (int i = 0; i < N; ++i) results[i] = evaluate(x[i], a[i], b[i]);
    store(to, results);
  }
};

extern "C" __global__ void __launch_bounds__(THREADS) affine(const Arguments a) {
  const Offset packs = a.size / VECTOR, first = Offset(blockIdx.x) * (THREADS * PACKS) + threadIdx.x;
  Terms<VECTOR> terms[PACKS];
#pragma unroll
  for (int i = 0; i < PACKS; ++i)
    if (first + i * THREADS < packs) terms[i].load(a, (first + i * THREADS) * VECTOR);
#pragma unroll
  for (int i = 0; i < PACKS; ++i)
    if (first + i * THREADS < packs) terms[i].write(a.result + (first + i * THREADS) * VECTOR);

  // Only a lone axis can leave some over.
  if (RANK == 1 && first < Offset(a.size % VECTOR)) {
    Terms<1> last;
    last.load(a, packs * VECTOR + first);
    last.write(a.result + packs * VECTOR + first);
  }
}
