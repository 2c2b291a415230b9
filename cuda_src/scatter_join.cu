// Joins each cell of x with the reduction of the values sent to it.
#include "collectives.cuh"
#include "reductions.cuh"

using Value = VALUE;
using State = REDUCTION<ACCUMULATOR>;

struct Arguments {
  const Value* x;
  const ACCUMULATOR* reduced;
  Value* result;
  i64 size;
};

extern "C" __global__ void __launch_bounds__(THREADS) scatter_join(const Arguments a) {
  const i64 first = i64(blockIdx.x) * (THREADS * CELLS) + threadIdx.x;
  Value own[CELLS];
  State sent[CELLS];
#pragma unroll
  for (int i = 0; i < CELLS; ++i) {
    const i64 cell = lesser(first + i * THREADS, a.size - 1);
    own[i] = load(a.x + cell), sent[i] = {load(a.reduced + cell)};
  }
#pragma unroll
  for (int i = 0; i < CELLS; ++i) {
    // A cell that got nothing keeps its very bits.
    if (sent[i].value != State::identity().value)
      own[i] = convert<Value>((State{convert<ACCUMULATOR>(own[i])} + sent[i]).value);
    if (first + i * THREADS < a.size) a.result[first + i * THREADS] = own[i];
  }
}
