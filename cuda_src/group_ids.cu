// A grouping from ids in any order. One cooperative launch learns the order and sorts only if it must,
// so the host never waits.
#include "fault.cuh"
#include "find_offsets.cuh"
#include "grouping.cuh"
#include "radix_sort.cuh"

using Id = ID;

struct Arguments {
  const Id* ids;
  // If set, rows of four bytes that are sorted in place of their numbers.
  const u32* data;
  u32* offsets;
  u32* order;
  u32* spare_order;
  u32* keys[2];
  u32* counts;
  u32* votes;
  // With no `passes`, ids in no order are left to the atomics of a later launch.
  i64 rows, segments, passes, digit_bits;
  // Ids that differ only in this many low bits share a segment.
  i64 coarseness;
  i64 wrap;
  // An earlier launch has set the state, perhaps to NOT_NEEDED.
  i64 follows;
  Fault bad_id;
};

// Rows from `stop` on repeat the last, so that all the loads go out before any is waited for.
template <class T, int N, class Convert>
void read_items(u32 (&items)[N], const T* from, u32 first, u32 stop, Convert to_item) {
  T loaded[N];
#pragma unroll
  for (int i = 0; i < N; ++i) loaded[i] = from[lesser(first + 32 * i, stop - 1)];
  // The block's next rows, while it works on these.
  const u32 ahead = first - lane_index() + N * (THREADS + lane_index());
  if (ahead < stop) prefetch(from + ahead);
#pragma unroll
  for (int i = 0; i < N; ++i) items[i] = to_item(loaded[i]);
}

extern "C" __global__ void __launch_bounds__(THREADS, 2) group_ids(const Arguments a) {
  if (a.follows && a.offsets[a.segments + 1] == NOT_NEEDED) return;
  const u32 rows = a.rows, segments = a.segments;
  // Dropped rows get the key after the last segment's.
  const auto key_of = [&](Id given) {
    const auto id = unwrapped(Id(COARSE ? given >> a.coarseness : given), a.wrap);
    if (STRICT && !in_range(id, segments)) a.bad_id.report(given);
    return in_range(id, segments) ? u32(id) : segments;
  };
  const auto same = [](u32 item) { return item; };

  // Negative padding is in order at the front, or else at the back.
  const bool padded_front = rows && !a.wrap && a.ids[0] < Id(0);
  const auto rank_of = [&](Id id) {
    const u32 key = key_of(id);
    return padded_front && id < Id(0) ? 0 : key + 1;
  };
  const bool sorted = find_offsets(a.ids, rank_of, rows, segments, a.offsets, a.votes);
  if (thread_in_grid() == 0) a.offsets[a.segments + 1] = sorted ? IN_PLACE : a.passes ? PERMUTED : NOT_NEEDED;
  if (sorted || !a.passes) return;

  const u32* keys = nullptr;
  const u32* payloads = a.data;
  for (u32 pass = 0; pass < a.passes; ++pass) {
    u32* keys_out = pass % 2 ? a.keys[1] : a.keys[0];
    u32* payloads_out = (a.passes - pass) % 2 ? a.order : a.spare_order;
    SortPass{rows, u32(pass * a.digit_bits), u32(a.digit_bits), a.counts, keys_out, payloads_out}.run(
        [&](auto& items, u32 first, u32 stop) {
          if (keys) read_items(items, keys, first, stop, same);
          else read_items(items, a.ids, first, stop, key_of);
        },
        [&](auto& items, u32 first, u32 stop) {
          if (payloads) return read_items(items, payloads, first, stop, same);
#pragma unroll
          for (int i = 0; i < SORT_ITEMS; ++i) items[i] = first + 32 * i;
        });
    keys = keys_out, payloads = payloads_out;
  }
  find_offsets(keys, [](u32 key) { return key + 1; }, rows, segments, a.offsets, a.votes);
}
