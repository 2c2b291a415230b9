// The arithmetic of the softmax family.
#pragma once
#include "reductions.cuh"

// The last three are the forms of `SoftmaxGradient` in segarray/_primitives.py.
enum Form {
  REDUCTION_ALONE,
  REDUCTION_GRADIENT,
  SOFTMAX,
  LOG_SOFTMAX,
  LOGSUMEXP,
  LOGSUMEXP_GRADIENT,
  SOFTMAX_GRADIENT,
  LOG_SOFTMAX_GRADIENT,
  LOG_SOFTMAX_TANGENT_GRADIENT,
};

// Whether the cells are pairs of a result and its cotangent, and not logits.
constexpr bool PAIRS = FORM >= SOFTMAX_GRADIENT;

inline f32 exponential(f32 x) { return fast_exp2(x * 1.44269504f); }
inline f64 exponential(f64 x) { return exp(x); }
inline f32 logarithm(f32 x) { return fast_log(x); }
inline f64 logarithm(f64 x) { return log(x); }

// Never fused with a later subtraction, which would leave a huge logit off its own maximum.
inline f32 rounded_product(f32 a, f32 b) { return __fmul_rn(a, b); }
inline f64 rounded_product(f64 a, f64 b) { return __dmul_rn(a, b); }

template <class C> C max_of(C a, C b) { return (Max<C>{a} + Max<C>{b}).value; }

// Some logits, as their maximum and the sum of exp(logit - peak).
//
// The peak is kept finite, so infinities need no branches: only -inf leaves a sum of 0, and +inf one of +inf.
template <class C> struct Exponents {
  C peak, sum;

  static C largest() { return sizeof(C) == 4 ? 3.40282347e38f : 1.7976931348623157e308; }
  static C finite(C peak) { return lesser(peak, largest()); }
  static Exponents identity() { return {-largest(), 0}; }

  template <int N, class Each> static void find(Exponents (&all)[N], Each each) {
    each([&](int i, C logit, u32) { all[i].peak = max_of(all[i].peak, logit); });
    for_columns<N>([&](int i) { all[i].peak = finite(all[i].peak); });
    each([&](int i, C logit, u32) { all[i].sum += exponential(logit - all[i].peak); });
  }

  C sum_below(C higher_peak) const { return sum * exponential(peak - higher_peak); }

  Exponents operator+(Exponents other) const {
    const C joint = max_of(peak, other.peak);
    return {joint, sum_below(joint) + other.sum_below(joint)};
  }

  C logsumexp() const { return peak + logarithm(sum); }
  C finish(const Ending&) const { return logsumexp(); }
};

template <class C> constexpr bool is_plain<Exponents<C>> = false;
template <class C> using Logsumexp = Exponents<C>;

// Turns a logit into its result, given its whole row. A gradient is multiplied by `factor`.
template <Form KIND, class C> struct Normalizer {
  C peak, term, factor;

  Normalizer() = default;

  Normalizer(Exponents<C> row, C factor = 1) : peak(row.peak), factor(factor) {
    const C sum = row.sum > 0 && row.sum < highest<C>() ? row.sum : nan_or_zero<C>();
    if (PAIRS) term = row.sum;
    else if (KIND == LOGSUMEXP_GRADIENT) term = row.sum == 0 ? 0 : factor / sum;
    else term = KIND == SOFTMAX ? 1 / sum : logarithm(sum);
  }

  C operator()(C logit) const { return KIND == LOG_SOFTMAX ? logit - peak - term : exponential(logit - peak) * term; }
  static C left_out() { return KIND == LOG_SOFTMAX ? lowest<C>() : 0; }

  // What a pair adds to its row's sum, which is kept as `Exponents` with a peak of 0.
  static C summand(C y, C g) {
    return KIND == LOG_SOFTMAX_GRADIENT ? g : g * (KIND == SOFTMAX_GRADIENT ? y : exponential(y));
  }

  C operator()(C y, C g) const {
    return factor *
           (KIND == SOFTMAX_GRADIENT ? y * (g - term) : g - (KIND == LOG_SOFTMAX_GRADIENT ? exponential(y) : 1) * term);
  }
};
