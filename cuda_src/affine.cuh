// The arithmetic of a * x + b.
#pragma once
#include "collectives.cuh"
#include "strided.cuh"

using Product = PRODUCT;
using Compute = COMPUTE;
using Result = RESULT;

inline f32 fused(f32 a, f32 x, f32 b) { return fmaf(a, x, b); }
inline f64 fused(f64 a, f64 x, f64 b) { return fma(a, x, b); }

template <class X, class A, class B> Result evaluate(X x, A a, B b) {
  using Sum = Either<is_float<Compute>, Compute, u64>;
  using Wide = Either<is_same<Compute, f32>, f32, f64>;
  if constexpr (is_float<Product>) return convert<Result>(fused(convert<Wide>(a), convert<Wide>(x), convert<Wide>(b)));
  else return convert<Result>(convert<Sum>(convert<Product>(convert<u64>(a) * convert<u64>(x))) + convert<Sum>(b));
}
