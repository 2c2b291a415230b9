// Steps that a whole warp, block or grid takes together.
#pragma once
#include "types.cuh"

constexpr u32 ALL_LANES = 0xffffffff;
constexpr int WARPS = THREADS / 32;

inline int lane_index() { return threadIdx.x % 32; }
inline int warp_index() { return threadIdx.x / 32; }
inline i64 thread_in_grid() { return i64(blockIdx.x) * THREADS + threadIdx.x; }
inline i64 threads_in_grid() { return i64(gridDim.x) * THREADS; }
inline i64 warp_in_grid() { return i64(blockIdx.x) * WARPS + warp_index(); }
inline i64 warps_in_grid() { return i64(gridDim.x) * WARPS; }

inline u32 ballot(bool vote) { return __ballot_sync(ALL_LANES, vote); }

// The last lane up to `lane` that voted yes, or -1.
inline int last_vote(u32 votes, int lane) { return 31 - __clz(votes & ALL_LANES >> (31 - lane)); }

template <class T, class Shuffle> T shuffle_words(T value, Shuffle shuffle) {
  static_assert(sizeof(T) % 4 == 0);
  u32 words[sizeof(T) / 4];
  memcpy(words, &value, sizeof(T));
#pragma unroll
  for (u32& word : words) word = shuffle(word);
  return from_bits<T>(words);
}

template <class T> T from_lane(T value, int lane) {
  return shuffle_words(value, [=](u32 word) { return __shfl_sync(ALL_LANES, word, lane); });
}

// The first `distance` lanes keep their own value.
template <class T> T from_lane_below(T value, int distance) {
  return shuffle_words(value, [=](u32 word) { return __shfl_up_sync(ALL_LANES, word, distance); });
}

template <class T> T from_opposite_lane(T value, int flip) {
  return shuffle_words(value, [=](u32 word) { return __shfl_xor_sync(ALL_LANES, word, flip); });
}

// A lane's value plus those of every STRIDE-th lane below it, down to lane `first`.
template <int STRIDE = 1, class T> T warp_running_sum(T value, int first = 0) {
#pragma unroll
  for (int distance = STRIDE; distance < 32 / STRIDE * STRIDE; distance *= 2) {
    const T below = from_lane_below(value, distance);
    if (lane_index() - distance >= first) value = below + value;
  }
  return value;
}

template <class T> struct Prefix {
  T before, total;
};

// The sum over the threads before this one, and over the whole block.
template <class T> Prefix<T> block_prefix(T value) {
  __shared__ T warp_totals[WARPS];
  const T running = warp_running_sum(value);
  __syncthreads();
  if (lane_index() == 31) warp_totals[warp_index()] = running;
  __syncthreads();
  const T own = lane_index() < WARPS ? warp_totals[lane_index()] : T(0), warps = warp_running_sum(own);
  return {from_lane(warps - own, warp_index()) + running - value, from_lane(warps, 31)};
}

// This block's part of `count` items. Parts start at multiples of 32.
struct Share {
  u32 begin, end;

  explicit Share(u32 count) {
    const u64 size = (count / gridDim.x + 32) / 32 * 32;
    begin = lesser<u64>(count, size * blockIdx.x);
    end = lesser<u64>(count, begin + size);
  }
};

// A barrier that also gives the OR of every thread's bits.
inline u32 block_or(u32 bits) {
  __shared__ u32 all;
  __syncthreads();
  if (threadIdx.x == 0) all = 0;
  __syncthreads();
  if (bits) atomicOr(&all, bits);
  __syncthreads();
  return all;
}

// The same over the grid. `votes` has a word for each block.
inline u32 grid_or(u32 bits, u32* votes) {
  bits = block_or(bits);
  if (threadIdx.x == 0) votes[blockIdx.x] = bits;
  sync_grid();
  bits = 0;
#pragma unroll 2
  for (u32 block = threadIdx.x; block < gridDim.x; block += THREADS) bits |= votes[block];
  return block_or(bits);
}
