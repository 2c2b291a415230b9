// The derivative of a reduction by each of its values, given the state of the whole segment.
#pragma once
#include "statistics.cuh"

// An extreme, and how many values equal it.
template <class A, bool GREATEST> struct Ties {
  using Best = Either<GREATEST, Max<A>, Min<A>>;
  A value, count;

  static Ties identity() { return {Best::identity().value, 0}; }

  // Any NaN is the extreme of its segment.
  bool has(A other) const { return (other == value) | (other != other); }

  template <int N, class Each> static void find(Ties (&all)[N], Each each) {
    each([&](int i, A value, u32) { all[i].value = (Best{all[i].value} + Best{value}).value; });
    each([&](int i, A value, u32) { all[i].count += all[i].has(value); });
  }

  Ties operator+(Ties other) const {
    const Ties best{(Best{value} + Best{other.value}).value};
    return {best.value, (best.has(value) ? count : 0) + (best.has(other.value) ? other.count : 0)};
  }
};

template <class A, bool GREATEST> constexpr bool is_plain<Ties<A, GREATEST>> = false;
template <class A> using MinTies = Ties<A, false>;
template <class A> using MaxTies = Ties<A, true>;

// A product from which any factor can be taken out again: zeros and infinities are counted, and only give their sign.
// NaN counts as one of each.
template <class A> struct Factors {
  ScaledProd<A> rest;
  A zeros, infinities;

  static Factors identity() { return {ScaledProd<A>::identity(), 0, 0}; }

  static Factors of(A value) {
    const bool is_zero = !(value < 0 || value > 0), is_infinite = !(lowest<A>() < value && value < highest<A>());
    return {ScaledProd<A>::of(is_zero || is_infinite ? (value < 0 ? -1 : 1) : value, 0), A(is_zero), A(is_infinite)};
  }

  template <int N, class Each> static void find(Factors (&all)[N], Each each) {
    each([&](int i, A value, u32) { all[i] = all[i] + of(value); });
  }

  Factors operator+(Factors other) const {
    return {rest + other.rest, zeros + other.zeros, infinities + other.infinities};
  }
};

template <class A> constexpr bool is_plain<Factors<A>> = false;

// Each is made from a state, the segment's cotangent and the correction of a variance, and is called on a value.
template <class S> struct Slope;

template <class A, bool GREATEST> struct Slope<Ties<A, GREATEST>> {
  Ties<A, GREATEST> ties;
  A share;

  static Slope of(Ties<A, GREATEST> ties, A cotangent, f64) { return {ties, cotangent / ties.count}; }
  A operator()(A value) const { return ties.has(value) ? share : 0; }
};

template <class A> struct Slope<Exponents<A>> {
  Normalizer<LOGSUMEXP_GRADIENT, A> normalize;

  static Slope of(Exponents<A> row, A cotangent, f64) { return {{row, cotangent}}; }
  A operator()(A value) const { return normalize(value); }
};

template <class A, bool ROOT> struct Slope<Moments<A, ROOT>> {
  A shift, mean, factor;

  static Slope of(Moments<A, ROOT> moments, A cotangent, f64 correction) {
    const A freedom = moments.count > correction ? moments.count - A(correction) : nan_or_zero<A>();
    const A divisor = ROOT ? square_root(moments.squares / freedom) * freedom : freedom / 2;
    return {moments.shift, moments.mean, divisor == 0 ? 0 : cotangent / divisor};
  }

  A operator()(A value) const { return (value - shift - mean) * factor; }
};

template <class A> struct Slope<Factors<A>> {
  Factors<A> all;
  A cotangent;

  static Slope of(Factors<A> all, A cotangent, f64) { return {all, cotangent}; }

  A operator()(A value) const {
    const Factors<A> own = all.of(value);
    const ScaledProd<A> rest{all.rest.mantissa / own.rest.mantissa, all.rest.exponent - own.rest.exponent};
    const bool has_zero = all.zeros > own.zeros, has_infinity = all.infinities > own.infinities;
    const A extreme = rest.mantissa * (has_zero ? 0 : 1) * (has_infinity ? highest<A>() : 1);
    return (has_zero || has_infinity ? extreme : rest.finish({})) * cotangent;
  }
};
