// The arithmetic of each reduction: the state of some rows, how two states join, and the result.
#pragma once
#include "types.cuh"

// What a state does not know of its segment.
struct Ending {
  u32 count;
  f64 correction;
  // Turns a position into a row, unless it is null.
  const u32* order;
};

// A plain state is one number, and one row's state is its value. The others have a function `find`.
template <class S> constexpr bool is_plain = true;

template <int N, class Step> void for_columns(Step step) {
#pragma unroll
  for (int i = 0; i < N; ++i) step(i);
}

// The states of a short run of rows, in N columns. `each(visit)` calls `visit(column, value, position)` for its
// cells, row after row.
template <class S, int N, class Each> void find_states(S (&states)[N], Each each) {
  for_columns<N>([&](int i) { states[i] = S::identity(); });
  if constexpr (is_plain<S>) each([&](int i, auto value, u32) { states[i] = states[i] + S{value}; });
  else S::find(states, each);
}

template <class A> struct Sum {
  A value;
  static constexpr bool selects = false;
  static Sum identity() { return {A(0)}; }
  Sum operator+(Sum other) const {
    // Signed overflow is undefined, and integer results wrap.
    if constexpr (is_float<A>) return {value + other.value};
    else return {A(u64(value) + u64(other.value))};
  }
  A finish(const Ending&) const { return value; }
};

template <class A> struct Mean {
  A value;
  static constexpr bool selects = false;
  static Mean identity() { return {A(0)}; }
  Mean operator+(Mean other) const { return {value + other.value}; }
  A finish(const Ending& ending) const { return value / A(ending.count); }
};

template <class A> struct Prod {
  A value;
  static Prod identity() { return {A(1)}; }
  Prod operator+(Prod other) const {
    if constexpr (is_float<A>) return {value * other.value};
    else return {A(u64(value) * u64(other.value))};
  }
  A finish(const Ending&) const { return value; }
};

template <class A> struct Min {
  A value;
  static constexpr bool selects = true;
  static Min identity() { return {highest<A>()}; }
  Min operator+(Min other) const {
    if constexpr (is_same<A, f32>) return {min_or_nan(value, other.value)};
    else return value < other.value || value != value ? *this : other;
  }
  A finish(const Ending&) const { return value; }
};

template <class A> struct Max {
  A value;
  static constexpr bool selects = true;
  static Max identity() { return {lowest<A>()}; }
  Max operator+(Max other) const {
    if constexpr (is_same<A, f32>) return {max_or_nan(value, other.value)};
    else return value > other.value || value != value ? *this : other;
  }
  A finish(const Ending&) const { return value; }
};

// The result of an empty segment. Complex results run as two real columns, with a part each.
struct Fill {
  u64 even, odd;

  template <class T> T at(i64 column) const { return from_bits<T>(column % 2 ? odd : even); }
};
