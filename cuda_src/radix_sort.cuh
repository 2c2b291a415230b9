// One pass of a stable radix sort of (key, payload) pairs, over a cooperative grid.
#pragma once
#include "collectives.cuh"

// Each thread keeps the books of one digit.
constexpr int MOST_DIGITS = THREADS;
// As many as fit in 48 KB of shared memory.
constexpr int SORT_ITEMS = 7, SORT_TILE = SORT_ITEMS * THREADS;

// A block counts the digits of consecutive tiles, but then all blocks scatter neighbouring tiles at the same time.
// Each digit's rows so reach memory in long runs, which doubles the speed of the writes.
struct SortPass {
  u32 rows, shift, bits;
  // [digits][blocks] as counted, [blocks][digits] of earlier blocks, [digits] in all, and [tiles][digits] of the
  // block's earlier tiles.
  u32* counts;
  u32* keys_out;
  u32* payloads_out;

  u32 digits() const { return 1u << bits; }
  u32 digit_of(u32 key) const { return key >> shift & (digits() - 1); }
  u32 tiles() const { return (rows + SORT_TILE - 1) / SORT_TILE; }
  u32 block_tiles() const { return (tiles() + gridDim.x - 1) / gridDim.x; }
  u32* before_block(u32 block) const { return counts + digits() * (gridDim.x + block); }
  u32* totals() const { return before_block(gridDim.x); }
  u32* before_tile(u32 tile) const { return totals() + digits() * (1 + tile); }

  // `read_keys(keys, first, ahead)` and `read_payloads` fill a thread's items, of which those past the last row are
  // junk. The rows that far ahead will be wanted soon.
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
  static u32 first_item(u32 tile) { return tile * SORT_TILE + warp_index() * 32 * SORT_ITEMS + lane_index(); }

  template <class ReadKeys> void count_digits(u32* histogram, ReadKeys read_keys) const {
    histogram[threadIdx.x] = 0;
    for (u32 tile = blockIdx.x * block_tiles(); tile < lesser((blockIdx.x + 1) * block_tiles(), tiles()); ++tile) {
      u32 keys[SORT_ITEMS];
      read_keys(keys, first_item(tile), 2 * SORT_TILE);
      if (threadIdx.x < digits()) before_tile(tile)[threadIdx.x] = histogram[threadIdx.x];
      __syncthreads();
#pragma unroll
      for (int i = 0; i < SORT_ITEMS; ++i)
        if (first_item(tile) + 32 * i < rows) atomicAdd(histogram + digit_of(keys[i]), 1u);
      __syncthreads();
    }
    if (threadIdx.x < digits()) counts[threadIdx.x * gridDim.x + blockIdx.x] = histogram[threadIdx.x];
  }

  // There are at most THREADS blocks.
  void sum_across_blocks() const {
    constexpr int EACH = THREADS / 32;
    for (u32 digit = warp_in_grid(); digit < digits(); digit += warps_in_grid()) {
      const u32* own = counts + digit * gridDim.x + lane_index();
      const int left = int(gridDim.x) - lane_index();
      u32 values[EACH], total = 0;
#pragma unroll
      for (int i = 0; i < EACH; ++i) values[i] = 32 * i < left ? own[32 * i] : 0;
#pragma unroll
      for (int i = 0; i < EACH; ++i) {
        if (32 * i >= gridDim.x) break;
        const u32 running = total + warp_running_sum(values[i]);
        if (32 * i < left) before_block(32 * i + lane_index())[digit] = running - values[i];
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
    const u32 digit_start = block_prefix(keeps_digit ? totals()[own_digit] : 0).before;
    u16* own_counts = warp_counts[warp_index()];

    for (u32 tile = blockIdx.x; tile < tiles(); tile += gridDim.x) {
      const u32 earlier = keeps_digit ? before_block(tile / block_tiles())[own_digit] + before_tile(tile)[own_digit] : 0;
      u32 keys[SORT_ITEMS], payloads[SORT_ITEMS], peers[SORT_ITEMS], places[SORT_ITEMS];
      read_keys(keys, first_item(tile), gridDim.x * SORT_TILE);
      read_payloads(payloads, first_item(tile), gridDim.x * SORT_TILE);
      for (u32 digit = lane; digit < digits(); digit += 32) own_counts[digit] = 0;
#pragma unroll
      for (int i = 0; i < SORT_ITEMS; ++i) {
        // Missing rows sort last, and are not written.
        if (first_item(tile) + 32 * i >= rows) keys[i] = ~0u;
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
      tile_to_output[own_digit] = digit_start + earlier - start;
      __syncthreads();

#pragma unroll
      for (int i = 0; i < SORT_ITEMS; ++i) {
        const u32 digit = digit_of(keys[i]);
        ordered[digit_starts[digit] + own_counts[digit] + places[i]] = {keys[i], payloads[i]};
      }
      __syncthreads();
#pragma unroll
      for (int i = 0; i < SORT_ITEMS; ++i) {
        const u32 place = i * THREADS + threadIdx.x;
        if (place < rows - tile * SORT_TILE) {
          const uint2 pair = ordered[place];
          const u32 to = tile_to_output[digit_of(pair.x)] + place;
          keys_out[to] = pair.x, payloads_out[to] = pair.y;
        }
      }
    }
  }
};
