// Joining what the threads that share a row have each seen of it.
//
// A team is LANES x MEMBERS threads: each lane has its own rows, whose columns its members share. A team is
// part of a warp, or else a whole block, and then several blocks may each take a part of its rows.
#pragma once
#include "collectives.cuh"
#include "softmax.cuh"

enum Join { ALONE, IN_CLUSTER, IN_GRID };

constexpr int TEAM = LANES * MEMBERS, TEAMS = THREADS / TEAM, WARP_MEMBERS = lesser(TEAM, 32) / LANES;

inline int team_lane() { return threadIdx.x % LANES; }
inline int team_member() { return threadIdx.x / LANES % MEMBERS; }

// N rows of one lane.
template <class C, int N> struct Rows {
  Exponents<C> rows[N];

  void join_warp() {
    if (WARP_MEMBERS == 1) return;
#pragma unroll
    for (Exponents<C>& row : rows) {
      C peak = row.peak;
#pragma unroll
      for (int flip = LANES; flip < LANES * WARP_MEMBERS; flip *= 2)
        peak = max_of(peak, from_opposite_lane(peak, flip));
      row = {peak, row.sum_below(peak)};
#pragma unroll
      for (int flip = LANES; flip < LANES * WARP_MEMBERS; flip *= 2) row.sum += from_opposite_lane(row.sum, flip);
    }
  }

  // Becomes this thread's share of `count` entries for each lane, dealt out among SHARERS members.
  template <int SHARERS> void take_share(const Rows* entries, int count) {
    const int first = team_member() % SHARERS;
    if (first < count) {
      *this = entries[first * LANES + team_lane()];
    } else {
#pragma unroll
      for (Exponents<C>& row : rows) row = row.identity();
    }
#pragma unroll 2
    for (int entry = first + SHARERS; entry < count; entry += SHARERS) {
      const Rows other = entries[entry * LANES + team_lane()];
#pragma unroll
      for (int i = 0; i < N; ++i) rows[i] = rows[i] + other.rows[i];
    }
  }

  void join_team() {
    join_warp();
    if constexpr (TEAM > 32) {
      __shared__ Rows of_warps[WARPS * LANES];
      if (JOIN == IN_GRID) __syncthreads();
      if (lane_index() < LANES) of_warps[warp_index() * LANES + lane_index()] = *this;
      __syncthreads();
      take_share<WARP_MEMBERS>(of_warps, WARPS);
      join_warp();
    }
  }

  // `of_parts` has an entry for each lane of each of the blocks that share these rows.
  void join_parts(Rows* of_parts, int part, int parts) {
    if (threadIdx.x < LANES) of_parts[part * LANES + threadIdx.x] = *this;
    if constexpr (JOIN == IN_CLUSTER) {
      sync_cluster();
      take_share<WARP_MEMBERS>(of_parts, parts);
      join_warp();
    } else {
      sync_grid();
      take_share<MEMBERS>(of_parts, parts);
      join_team();
    }
  }
};
