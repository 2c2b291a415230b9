// The softmax family on dense rows of a few elements. A block's rows pass through shared memory, so that
// loads and stores are wide while each thread has whole rows to itself.
#include "collectives.cuh"
#include "softmax.cuh"

using Value = VALUE;
using Compute = COMPUTE;
using Result = RESULT;
using Normalize = Normalizer<FORM, Compute>;

struct Arguments {
  const Value* x;
  // With PAIRS, the factor of the result.
  f64 scale;
  // For each cell with PAIRS, and for each row in the gradient of logsumexp.
  const COTANGENT* cotangents;
  Result* result;
  // With TRANSPOSED, each column of x is a run of its own.
  i64 rows, column_stride;
};

constexpr int BLOCK_ROWS = THREADS * ROWS, BLOCK_CELLS = BLOCK_ROWS * WIDTH;

template <int BYTES, class T> void copy_cells(T* to, const T* from, int count) {
  constexpr int VECTOR = BYTES / sizeof(T), ROUNDS = (BLOCK_CELLS / VECTOR + THREADS - 1) / THREADS;
  const int vectors = count / VECTOR;
  Word<BYTES> held[ROUNDS];
#pragma unroll
  for (int i = 0, at = threadIdx.x; i < ROUNDS; ++i, at += THREADS)
    if (at < vectors) held[i] = reinterpret_cast<const Word<BYTES>*>(from)[at];
#pragma unroll
  for (int i = 0, at = threadIdx.x; i < ROUNDS; ++i, at += THREADS)
    if (at < vectors) reinterpret_cast<Word<BYTES>*>(to)[at] = held[i];
  const int last = vectors * VECTOR + threadIdx.x;
  if (last < count) to[last] = from[last];
}

extern "C" __global__ void __launch_bounds__(THREADS) softmax_narrow(const Arguments a) {
  constexpr bool SHARES = sizeof(Result) == sizeof(Value) || FORM == LOGSUMEXP;
  __shared__ __align__(16) Value inputs[BLOCK_CELLS];
  __shared__ __align__(16) Result separate_outputs[SHARES ? 1 : BLOCK_CELLS];
  __shared__ __align__(16) COTANGENT cotangents[PAIRS ? BLOCK_CELLS : 1];
  Result* outputs = SHARES ? reinterpret_cast<Result*>(inputs) : separate_outputs;

  const i64 first = i64(blockIdx.x) * BLOCK_ROWS;
  const int rows = lesser<i64>(BLOCK_ROWS, a.rows - first);
  if (!TRANSPOSED) copy_cells<X_ALIGNMENT>(inputs, a.x + first * WIDTH, rows * WIDTH);
  if (PAIRS) copy_cells<COTANGENT_ALIGNMENT>(cotangents, a.cotangents + first * WIDTH, rows * WIDTH);
  __syncthreads();

  Value held[TRANSPOSED ? ROWS : 1][WIDTH];
  if (TRANSPOSED) {
    for_columns<ROWS * WIDTH>([&](int i) {
      held[i / WIDTH][i % WIDTH] =
          load(a.x + first + lesser<int>(i / WIDTH * THREADS + threadIdx.x, rows - 1) + i % WIDTH * a.column_stride);
    });
  }

#pragma unroll(TRANSPOSED ? ROWS : 2)
  for (int turn = 0, row = threadIdx.x; turn < ROWS && row < rows; ++turn, row += THREADS) {
    Value(&values)[WIDTH] = held[TRANSPOSED ? turn : 0];
    if (!TRANSPOSED) fetch(values, inputs + row * WIDTH);
    Compute logits[WIDTH];
#pragma unroll
    for (int i = 0; i < WIDTH; ++i) {
      logits[i] = convert<Compute>(values[i]);
      if (SCALED && !PAIRS) logits[i] = rounded_product(logits[i], Compute(a.scale));
      if (NEGATES) logits[i] = -logits[i];
    }
    Exponents<Compute> all[1] = {};
    COTANGENT own[WIDTH];
    if constexpr (PAIRS) {
      fetch(own, cotangents + row * WIDTH);
      for_columns<WIDTH>([&](int i) { all->sum += Normalize::summand(logits[i], convert<Compute>(own[i])); });
    } else {
      find_states(all, [&](auto visit) { for_columns<WIDTH>([&](int i) { visit(0, logits[i], i); }); });
    }

    if constexpr (FORM == LOGSUMEXP) {
      a.result[first + row] = convert<Result>(all->logsumexp());
    } else {
      const Normalize normalize(
          *all, FORM == LOGSUMEXP_GRADIENT ? convert<Compute>(load(a.cotangents + first + row)) : Compute(a.scale));
      Result results[WIDTH];
#pragma unroll
      for (int i = 0; i < WIDTH; ++i)
        results[i] = convert<Result>(PAIRS ? normalize(logits[i], convert<Compute>(own[i])) : normalize(logits[i]));
      store(outputs + row * WIDTH, results);
    }
  }
  if (FORM == LOGSUMEXP) return;
  __syncthreads();
  copy_cells<16>(a.result + first * WIDTH, outputs, rows * WIDTH);
}
