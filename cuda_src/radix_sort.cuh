// One pass of a stable radix sort of (key, payload) pairs, over a cooperative grid.
#pragma once
#include "collectives.cuh"

// Each thread keeps the books of one digit.
constexpr int MOST_DIGITS = THREADS;
// As many as fit in 48 KB of shared memory.
constexpr int SORT_ITEMS = 7, SORT_TILE = SORT_ITEMS * THREADS;

struct SortPass {
  u32 rows, shift, bits;
  // [digits][blocks], then [digits].
  u32* counts;
  u32* keys_out;
  u32* payloads_out;

  u32 digits() const { return 1u << bits; }
  u32 digit_of(u32 key) const { return key >> shift & (digits() - 1); }
  u32* totals() const { return counts + digits() * gridDim.x; }

  // `read_keys(keys, first, stop)` and `read_payloads` fill a thread's items, of which those from `stop` on are junk.
  template <class ReadKeys, class ReadPayloads> void run(ReadKeys read_keys, ReadPayloads read_payloads) const {
    __shared__ u32 by_digit[MOST_DIGITS];
    count_digits(by_digit, read_keys);
    sync_grid();
    sum_across_blocks();
    sync_grid();
    scatter(by_digit, read_keys, read_payloads);
    sync_grid();
  }

 private:
  // A thread's items are 32 rows apart, and a warp's are consecutive.
  static u32 first_item(u32 tile) { return tile + warp_index() * 32 * SORT_ITEMS + lane_index(); }
  static int items_before(u32 end, u32 first) { return first < end ? (end - first + 31) / 32 : 0; }

  template <class ReadKeys> void count_digits(u32* histogram, ReadKeys read_keys) const {
    const Share share(rows);
    histogram[threadIdx.x] = 0;
    __syncthreads();
    for (u32 tile = share.begin; tile < share.end; tile += 2 * SORT_TILE) {
      u32 keys[2 * SORT_ITEMS];
      const u32 first = first_item(tile) + warp_index() * 32 * SORT_ITEMS;
      const int items = items_before(share.end, first);
      read_keys(keys, first, share.end);
#pragma unroll
      for (int i = 0; i < 2 * SORT_ITEMS; ++i)
        if (i < items) atomicAdd(histogram + digit_of(keys[i]), 1u);
    }
    __syncthreads();
    if (threadIdx.x < digits()) counts[threadIdx.x * gridDim.x + blockIdx.x] = histogram[threadIdx.x];
  }

  // Turns each count into that of the earlier blocks. There are at most THREADS blocks.
  void sum_across_blocks() const {
    constexpr int EACH = THREADS / 32;
    for (u32 digit = warp_in_grid(); digit < digits(); digit += warps_in_grid()) {
      u32* own = counts + digit * gridDim.x + lane_index();
      const int left = int(gridDim.x) - lane_index();
      u32 values[EACH], total = 0;
#pragma unroll
      for (int i = 0; i < EACH; ++i) values[i] = 32 * i < left ? own[32 * i] : 0;
#pragma unroll
      for (int i = 0; i < EACH; ++i) {
        if (32 * i >= gridDim.x) break;
        const u32 running = total + warp_running_sum(values[i]);
        if (32 * i < left) own[32 * i] = running - values[i];
        total = from_lane(running, 31);
      }
      if (lane_index() == 0) totals()[digit] = total;
    }
  }

  // Each tile is ordered in shared memory first, so that a digit's rows leave together.
  template <class ReadKeys, class ReadPayloads>
  void scatter(u32* tile_to_output, ReadKeys read_keys, ReadPayloads read_payloads) const {
    __shared__ u16 warp_counts[WARPS][MOST_DIGITS], digit_starts[MOST_DIGITS];
    __shared__ uint2 ordered[SORT_TILE];
    const u32 own_digit = threadIdx.x, lane = lane_index();
    const bool keeps_digit = own_digit < digits();
    u32 output = keeps_digit ? counts[own_digit * gridDim.x + blockIdx.x] : 0;
    output += block_prefix(keeps_digit ? totals()[own_digit] : 0).before;
    u16* own_counts = warp_counts[warp_index()];

    const Share share(rows);
    u32 keys[SORT_ITEMS], payloads[SORT_ITEMS];
    const auto read = [&](u32 tile) {
      if (tile >= share.end) return;
      read_payloads(payloads, first_item(tile), share.end);
      read_keys(keys, first_item(tile), share.end);
    };
    read(share.begin);
    for (u32 tile = share.begin; tile < share.end; tile += SORT_TILE) {
      const int items = items_before(share.end, first_item(tile));
      u32 peers[SORT_ITEMS], places[SORT_ITEMS];
      for (u32 digit = lane; digit < digits(); digit += 32) own_counts[digit] = 0;
#pragma unroll
      for (int i = 0; i < SORT_ITEMS; ++i) {
        // Missing rows sort last, and are not written.
        if (i >= items) keys[i] = ~0u;
        peers[i] = ALL_LANES;
      }
#pragma unroll 1
      for (u32 bit = shift; bit < lesser(shift + bits, 32u); ++bit) {
#pragma unroll
        for (int i = 0; i < SORT_ITEMS; ++i) {
          const i32 own = i32(keys[i] << (31 - bit)) >> 31;
          peers[i] &= ~(ballot(own < 0) ^ own);
        }
      }
#pragma unroll
      for (int i = 0; i < SORT_ITEMS; ++i) {
        __syncwarp();
        places[i] = own_counts[digit_of(keys[i])] + __popc(peers[i] & ((1u << lane) - 1));
        __syncwarp();
        if (peers[i] >> lane == 1) own_counts[digit_of(keys[i])] = places[i] + 1;
      }
      __syncthreads();

      u32 in_tile = 0;
      if (keeps_digit) {
#pragma unroll
        for (int warp = 0; warp < WARPS; ++warp) {
          const u32 count = warp_counts[warp][own_digit];
          warp_counts[warp][own_digit] = in_tile;
          in_tile += count;
        }
      }
      const u32 start = block_prefix(in_tile).before;
      digit_starts[own_digit] = start;
      tile_to_output[own_digit] = output - start;
      output += in_tile;
      __syncthreads();

#pragma unroll
      for (int i = 0; i < SORT_ITEMS; ++i) {
        const u32 digit = digit_of(keys[i]);
        ordered[digit_starts[digit] + own_counts[digit] + places[i]] = {keys[i], payloads[i]};
      }
      // Before the scattered stores, behind which loads would queue.
      read(tile + SORT_TILE);
      __syncthreads();
#pragma unroll
      for (int i = 0; i < SORT_ITEMS; ++i) {
        const u32 place = i * THREADS + threadIdx.x;
        if (place < share.end - tile) {
          const uint2 pair = ordered[place];
          const u32 to = tile_to_output[digit_of(pair.x)] + place;
          keys_out[to] = pair.x, payloads_out[to] = pair.y;
        }
      }
    }
  }
};
