// Reductions whose state is several numbers.
#pragma once
#include "reductions.cuh"
#include "softmax.cuh"

constexpr u32 NOWHERE = ~0u;

// A count is far from the ranges in which the fast division fails.
inline f32 over_count(f32 x, f32 count) { return x * fast_reciprocal(count); }
inline f64 over_count(f64 x, f64 count) { return x / count; }
inline f32 square_root(f32 x) { return sqrtf(x); }
inline f64 square_root(f64 x) { return sqrt(x); }

// The mean is `shift + mean`, in two parts so that a large one costs no accuracy.
template <class A, bool ROOT> struct Moments {
  A count, shift, mean, squares;

  static Moments identity() { return {}; }

  // Squares are taken about the first value, which for at most eight rows loses at most three bits.
  template <int N, class Each> static void find(Moments (&all)[N], Each each) {
    each([&](int i, A value, u32) {
      all[i].shift = all[i].count == 0 ? value : all[i].shift;
      const A gap = value - all[i].shift;
      all[i].count += 1, all[i].mean += gap, all[i].squares += gap * gap;
    });
    for_columns<N>([&](int i) {
      const A sum = all[i].mean;
      all[i].mean = over_count(sum, greater(all[i].count, A(1)));
      // Squares that overflowed stay +inf, and only an infinite value gives NaN.
      all[i].squares = max_of(all[i].squares - Exponents<A>::finite(sum * all[i].mean) + (sum - sum), A(0));
    });
  }

  Moments operator+(Moments other) const {
    const A joint = count + other.count, share = over_count(other.count, greater(joint, A(1)));
    const A base = count == 0 ? other.shift : shift,
            gap = other.count == 0 ? 0 : (other.shift - base) + (other.mean - mean);
    return {joint, base, mean + gap * share, squares + other.squares + gap * share * (gap * count)};
  }

  A finish(const Ending& ending) const {
    const A freedom = A(ending.count) - A(ending.correction);
    const A variance = squares * (freedom > 0 ? over_count(A(1), freedom) : nan_or_zero<A>());
    return ROOT ? square_root(variance) : variance;
  }
};

template <class A, bool ROOT> constexpr bool is_plain<Moments<A, ROOT>> = false;
template <class A> using Var = Moments<A, false>;
template <class A> using Std = Moments<A, true>;

// `frexp`, but by bits alone unless the data can hold subnormals of float64.
inline f64 split_exponent(f64 value, int& exponent) {
  exponent = 0;
  if (sizeof(VALUE) == 8) return frexp(value, &exponent);
  const u64 bits = from_bits<u64>(value);
  const int biased = bits >> 52 & 0x7ff;
  exponent = biased == 0 || biased == 0x7ff ? 0 : biased - 1022;
  return from_bits<f64>(bits - (u64(i64(exponent)) << 52));
}

// A product of floats as `mantissa * 2^exponent`, so that no part of it overflows or underflows before the rest is in.
template <class A> struct ScaledProd {
  A mantissa, exponent;

  static ScaledProd identity() { return {1, 0}; }

  // Zeros, infinities and NaN stay as they are.
  static ScaledProd of(A value, A exponent) {
    int own;
    const A mantissa = split_exponent(value, own);
    return {mantissa, exponent + own};
  }

  template <int N, class Each> static void find(ScaledProd (&all)[N], Each each) {
    int exponents[N] = {};
    each([&](int i, A value, u32) {
      int own;
      all[i].mantissa *= split_exponent(value, own), exponents[i] += own;
    });
    for_columns<N>([&](int i) { all[i].exponent = exponents[i]; });
  }

  ScaledProd operator+(ScaledProd other) const { return of(mantissa * other.mantissa, exponent + other.exponent); }
  A finish(const Ending&) const { return ldexp(mantissa, int(lesser<A>(greater<A>(exponent, -4096), 4096))); }
};

template <class A> constexpr bool is_plain<ScaledProd<A>> = false;

template <class A, bool GREATEST> struct Extreme {
  A value;
  u32 position;

  static Extreme identity() { return {A(0), NOWHERE}; }

  // Nothing beats NaN, which beats all else.
  static bool beats(A one, A other) { return !(GREATEST ? one <= other : one >= other) & (other == other); }

  template <int N, class Each> static void find(Extreme (&best)[N], Each each) {
    each([&](int i, A value, u32 position) {
      const bool takes = (best[i].position == NOWHERE) | beats(value, best[i].value);
      best[i] = {takes ? value : best[i].value, takes ? position : best[i].position};
    });
  }

  Extreme operator+(Extreme other) const {
    const Extreme first = position < other.position ? *this : other, later = position < other.position ? other : *this;
    return (later.position != NOWHERE) & beats(later.value, first.value) ? later : first;
  }

  u32 finish(const Ending& ending) const { return ending.order ? load(ending.order + position) : position; }
};

template <class A, bool GREATEST> constexpr bool is_plain<Extreme<A, GREATEST>> = false;
template <class A> using Argmin = Extreme<A, false>;
template <class A> using Argmax = Extreme<A, true>;

// A state that counts its own rows, since some may be left out. A row at NOWHERE had a bad index, and spoils it.
template <class S> struct Counted {
  static constexpr u32 SPOILED = 1u << 31;
  S state;
  u32 count;

  static Counted identity() { return {S::identity(), 0}; }

  template <int N, class Each> static void find(Counted (&all)[N], Each each) {
    S states[N];
    find_states(states, each);
    for_columns<N>([&](int i) { all[i].state = states[i]; });
    each([&](int i, auto, u32 position) {
      all[i].count = position == NOWHERE ? all[i].count | SPOILED : all[i].count + 1;
    });
  }

  Counted operator+(Counted other) const {
    return {state + other.state, (count + other.count) | ((count | other.count) & SPOILED)};
  }
};

template <class S> constexpr bool is_plain<Counted<S>> = false;

// The same state in another precision.
template <class To, class From> To recast(From from) {
  if constexpr (is_same<To, From>) {
    return from;
  } else {
    using Old = Either<sizeof(From) < sizeof(To), f32, f64>;
    using New = Either<sizeof(From) < sizeof(To), f64, f32>;
    Old fields[sizeof(From) / sizeof(Old)];
    New converted[sizeof(From) / sizeof(Old)];
    memcpy(fields, &from, sizeof(From));
#pragma unroll
    for (int i = 0; i < sizeof(From) / sizeof(Old); ++i) converted[i] = fields[i];
    return from_bits<To>(converted);
  }
}

template <class To, class S> To recast(Counted<S> from) {
  return {recast<decltype(To::state)>(from.state), from.count};
}
