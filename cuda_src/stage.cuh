// A tile's rows in shared memory, COLUMNS at a time, for reductions that go over them more than once.
#pragma once
#include "source.cuh"

using Cell = ACCUMULATOR;

// A tile's rows of COLUMNS cells, and then two more than its segments, must fit.
constexpr int CAPACITY = STAGE_BYTES / sizeof(Cell);
constexpr bool MAY_LACK = MASK_KIND != ABSENT || COUNTED;

constexpr u32 WARP_MEMBERS = COLUMNS > 16 ? 1 : COLUMNS > 8 ? 2 : COLUMNS > 4 ? 4 : COLUMNS > 2 ? 8 : 32 / COLUMNS;
// The whole block takes a piece that fills more than this part of the stage.
constexpr u32 HUGE_PART = 4;

// For moving rows: each thread has VECTOR columns of every SWEEP-th row.
template <int SHARERS> struct Sweep {
  static constexpr int ROW_LANES = COLUMNS / VECTOR, SWEEP = SHARERS / ROW_LANES;
  u32 row, column;
  bool active;

  Sweep(const Arguments& a, i64 first_column)
      : row(threadIdx.x % SHARERS / ROW_LANES),
        column(threadIdx.x % SHARERS % ROW_LANES * VECTOR),
        active(row < SWEEP && first_column + column < a.width) {}

  // Calls `use(position, origin, cells)` for this thread's share of the positions.
  template <class Use> void read(const Source& source, u32 begin, u32 end, Use use) const {
    constexpr int BATCH = MATCHES || (PAIRS && VECTOR > 1)                        ? 4
                          : VECTOR > 1 || GATHERS || PAIRS || MASK_KIND != ABSENT ? 8
                                                                                  : 16;
#pragma unroll 1
    for (u32 first = begin + row; active && first < end; first += BATCH * SWEEP) {
      Origin origins[BATCH];
      Cells cells[BATCH];
      source.find(origins, first, SWEEP, end);
#pragma unroll
      for (int i = 0; i < BATCH; ++i) cells[i] = source.load(origins[i]);
#pragma unroll
      for (int i = 0; i < BATCH; ++i)
        if (first + i * SWEEP < end) use(first + i * SWEEP, origins[i], cells[i]);
    }
  }
};

// What one tile holds of one segment, in one column, and a lane's share of its rows.
struct Piece {
  u32 number, begin, end, column, member, members;
};

// Rows that a lane holds in registers at once.
constexpr int RUN = 8;

// One of at most RUN rows, all of them one lane's.
struct ShortPiece : Piece {};

struct Run {
  u32 first, step;
  bool held[RUN];
  Cell values[RUN];
  Presence presences[RUN];
};

struct Stage {
  // Cells in a pack of dense rows, and room for the part packs at both ends.
  static constexpr int FLAT = 16 / greater(sizeof(Cell), sizeof(Value)), ROOM = CAPACITY + 2 * FLAT;
  alignas(16) Cell cells[ROOM];
  alignas(16) Presence presences[MAY_LACK ? CAPACITY : 1];

  // The cell of the first row.
  u32 start;
  u32 huge_pieces[HUGE_PART], huge_count;
  // The pieces that `reduce_short_pieces` leaves, in any order.
  u32 left_count, left_rows;
  u16 left_pieces[CAPACITY / COLUMNS / (RUN + 1) + 3];
  State warp_states[WARPS][COLUMNS];

  // Where each piece begins, and the last ends. They fill the stage from its far end.
  u32& bound(u32 piece) { return reinterpret_cast<u32*>(cells + ROOM)[-1 - int(piece)]; }

  // Dense rows that no vector divides move as one run of aligned packs, if that stays inside the array.
  bool fill_flat(const Arguments& a, const Cover& cover, const Tile& tile, i64 batch) {
    if (VECTOR > 1 || GATHERS || PAIRS || MAY_LACK || cover.order(a) || a.width != COLUMNS) return false;
    const Value* data = a.data + batch * a.outer_stride;
    const i64 begin = i64(tile.first.row) * COLUMNS;
    const u32 before = u64(data + begin) / sizeof(Value) % FLAT;
    const u32 packs = (before + (tile.last.row - tile.first.row) * COLUMNS + FLAT - 1) / FLAT;
    if (a.row_stride != COLUMNS || a.column_stride != 1 || begin < before ||
        begin - before + packs * FLAT > a.rows * COLUMNS)
      return false;
    constexpr int BATCH = 8;
#pragma unroll 1
    for (u32 first = threadIdx.x; first < packs; first += BATCH * THREADS) {
      Pack<Value, FLAT> read[BATCH];
#pragma unroll
      for (int i = 0; i < BATCH; ++i)
        read[i] = read->load(data + (begin - before) + lesser(first + i * THREADS, packs - 1) * FLAT);
#pragma unroll
      for (int i = 0; i < BATCH; ++i) {
        Cell values[FLAT];
        for_columns<FLAT>([&](int v) { values[v] = convert<Cell>(read[i][v]); });
        if (first + i * THREADS < packs) store(cells + (first + i * THREADS) * FLAT, values);
      }
    }
    if (threadIdx.x == 0) start = before;
    return true;
  }

  void fill_rows(const Arguments& a, const Cover& cover, const Tile& tile, i64 batch, i64 first_column) {
    const Sweep<THREADS> sweep(a, first_column);
    const Source source(a, cover, batch, first_column + sweep.column);
    sweep.read(source, tile.first.row, tile.last.row, [&](u32 position, Origin, const Cells& read) {
      Cell values[VECTOR];
      Presence states[VECTOR];
#pragma unroll
      for (int v = 0; v < VECTOR; ++v) values[v] = read.value(v), states[v] = read.presence(v);
      const u32 cell = (position - tile.first.row) * COLUMNS + sweep.column;
      store(cells + cell, values);
      if constexpr (MAY_LACK) store(presences + cell, states);
    });
    if (threadIdx.x == 0) start = 0;
  }

  void fill(const Arguments& a, const Cover& cover, const Tile& tile, i64 batch, i64 first_column) {
    const u32 pieces = tile.last.segment - tile.first.segment + 1;
    const auto bound_of = [&](u32 piece) {
      const u32 offset = load(a.offsets + tile.first.segment + lesser(piece, pieces - 1));
      return piece < pieces ? lesser(greater(offset, tile.first.row), tile.last.row) : tile.last.row;
    };
    if (threadIdx.x == 0) huge_count = left_count = left_rows = 0;
    const u32 own_bound = bound_of(threadIdx.x);
    if (!fill_flat(a, cover, tile, batch)) fill_rows(a, cover, tile, batch, first_column);
    if (threadIdx.x <= pieces) bound(threadIdx.x) = own_bound - tile.first.row;
#pragma unroll 1
    for (u32 piece = THREADS + threadIdx.x; piece <= pieces; piece += 4 * THREADS) {
      u32 bounds[4];
#pragma unroll
      for (int i = 0; i < 4; ++i) bounds[i] = bound_of(piece + i * THREADS);
#pragma unroll
      for (int i = 0; i < 4; ++i)
        if (piece + i * THREADS <= pieces) bound(piece + i * THREADS) = bounds[i] - tile.first.row;
    }
  }

  // Calls `use(run, its first row)` for each few of a lane's rows.
  template <class Use> void for_runs(const Piece& piece, Use use) const {
#pragma unroll 1
    for (u32 from = piece.begin + piece.member; from < piece.end; from += RUN * piece.members) {
      Run run;
      run.first = start + from * COLUMNS + piece.column, run.step = piece.members * COLUMNS;
      const u32 stop = start + piece.end * COLUMNS;
#pragma unroll
      for (int i = 0; i < RUN; ++i) {
        run.held[i] = run.first + i * run.step < stop;
        run.values[i] = run.held[i] ? cells[run.first + i * run.step] : 0;
        run.presences[i] = !run.held[i] ? LEFT_OUT : MAY_LACK ? presences[run.first + i * run.step] : PRESENT;
      }
      use(run, from);
    }
  }

  // Replaces each of a lane's cells by `map(value, presence)`.
  template <class Map> void replace(const Piece& piece, Map map) {
    for_runs(piece, [&](const Run& run, u32) {
#pragma unroll
      for (int i = 0; i < RUN; ++i) {
        const Cell result = map(run.values[i], MAY_LACK ? run.presences[i] : PRESENT);
        if (run.held[i]) cells[run.first + i * run.step] = result;
      }
    });
  }

  template <class Map> void replace(const ShortPiece& piece, Map map) {
    for_cells(piece, [&](Cell& value, Presence presence, u32) { value = map(value, presence); });
  }

  template <class Use> void for_cells(const ShortPiece& piece, Use use) {
#pragma unroll 1
    for (u32 row = piece.begin, at = start + row * COLUMNS + piece.column; row < piece.end; ++row, at += COLUMNS)
      use(cells[at], MAY_LACK ? presences[at] : PRESENT, row);
  }

  // Calls `use(piece, state)` for the short pieces but the first and last, a thread for each column of each.
  template <class Use> void reduce_short_pieces(u32 pieces, u32 columns, u32 first_position, Use use) {
    constexpr u32 SWEEP = THREADS / COLUMNS;
    const u32 column = threadIdx.x % COLUMNS, first = threadIdx.x / COLUMNS;
    const u32* bounds = &bound(first);
#pragma unroll 1
    for (u32 number = first < SWEEP && column < columns ? first : pieces; number < pieces;
         number += SWEEP, bounds -= SWEEP) {
      const ShortPiece piece{{number, bounds[0], bounds[-1], column, 0, 1}};
      if (piece.end - piece.begin <= RUN && number - 1 < pieces - 2) {
        State state[1];
        find_states(state, [&](auto visit) {
          for_cells(piece, [&](Cell value, Presence presence, u32 row) {
            visit_cell(visit, 0, value, presence, first_position + row);
          });
        });
        use(piece, *state);
      } else if (column == 0) {
        left_pieces[atomicAdd(&left_count, 1u)] = number;
        atomicAdd(&left_rows, piece.end - piece.begin);
      }
    }
    __syncthreads();
  }

  // Every member gets the state of all that its warp holds of the piece.
  State reduce(const Piece& piece, u32 first_position) const {
    State state = State::identity();
    for_runs(piece, [&](const Run& run, u32 from) {
      State own[1];
      find_states(own, [&](auto visit) {
#pragma unroll
        for (int i = 0; i < RUN; ++i)
          visit_cell(visit, 0, run.values[i], run.presences[i], first_position + from + i * piece.members);
      });
      state = state + *own;
    });
#pragma unroll 1
    for (u32 flip = 1; flip < lesser(piece.members, WARP_MEMBERS); flip *= 2)
      state = state + from_lane(state, lane_index() + (piece.member & flip ? -flip : flip) * COLUMNS);
    return state;
  }

  // Calls `use(piece, state)` for each piece, in each of its lanes, or else `use_short`. Teams are sized for the mean
  // length. A piece far longer than that gets a warp, or the whole block.
  template <class Use, class UseShort> void reduce_pieces(const Tile& tile, u32 columns, Use use, UseShort use_short) {
    constexpr u32 MEMBER_ROWS = 48, LONG_ROWS = 32, SHORT_MEAN = 8;
    u32 pieces = tile.last.segment - tile.first.segment + 1, rows = tile.last.row - tile.first.row;
    const bool are_short = pieces > 2 && rows < SHORT_MEAN * pieces;
    if (are_short) {
      reduce_short_pieces(pieces, columns, tile.first.row, use_short);
      pieces = left_count, rows = left_rows;
    }
    const auto number_of = [&](u32 place) { return are_short ? left_pieces[lesser(place, pieces - 1)] : place; };
    u32 shift = 0;
    while (2u << shift <= WARP_MEMBERS && pieces * MEMBER_ROWS << shift < rows) ++shift;
    const u32 teams = 32 / COLUMNS >> shift, slot = lane_index() / COLUMNS, column = lane_index() % COLUMNS,
              team = slot >> shift;
    const auto piece_of = [&](u32 number, u32 member, u32 members, bool takes_part) {
      return takes_part ? Piece{number, bound(number), bound(number + 1), column, member, members}
                        : Piece{NOWHERE, 0, 0, column, member, members};
    };
#pragma unroll 1
    for (u32 first = warp_index() * teams; first < pieces; first += WARPS * teams) {
      Piece piece =
          piece_of(number_of(first + team), slot - (team << shift), 1u << shift, team < teams && first + team < pieces);
      const u32 length = piece.end - piece.begin;
      const bool leads = piece.member == 0 && column == 0, is_huge = length * COLUMNS * HUGE_PART > CAPACITY;
      const bool is_long = piece.members < WARP_MEMBERS && length > LONG_ROWS << shift && length * pieces > 2 * rows;
      if (is_huge && leads) huge_pieces[atomicAdd(&huge_count, 1u)] = piece.number;
      u32 waiting = ballot(is_long && !is_huge && leads);
      if (is_long || is_huge) piece = piece_of(0, piece.member, piece.members, false);
#pragma unroll 1
      for (;; waiting &= waiting - 1) {
        const State state = reduce(piece, tile.first.row);
        if (piece.number != NOWHERE) use(piece, state);
        if (!waiting) break;
        piece = piece_of(number_of(first + ((__ffs(waiting) - 1) / COLUMNS >> shift)), slot % WARP_MEMBERS,
                         WARP_MEMBERS, slot < WARP_MEMBERS);
      }
    }
    __syncthreads();

#pragma unroll 1
    for (u32 i = 0; i < huge_count; ++i) {
      const Piece piece = piece_of(huge_pieces[i], warp_index() * WARP_MEMBERS + slot % WARP_MEMBERS,
                                   WARPS * WARP_MEMBERS, slot < WARP_MEMBERS);
      State state = reduce(piece, tile.first.row);
      if (slot == 0) warp_states[warp_index()][column] = state;
      __syncthreads();
      state = warp_states[0][column];
#pragma unroll 1
      for (int warp = 1; warp < WARPS; ++warp) state = state + warp_states[warp][column];
      if (piece.number != NOWHERE) use(piece, state);
      __syncthreads();
    }
  }
};
