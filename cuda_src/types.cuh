// Element types, conversions between them, and vector loads and stores.
#pragma once
#include "intrinsics.cuh"

using i8 = signed char;
using i16 = short;
using i32 = int;
using i64 = long long;
using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned;
using u64 = unsigned long long;
using f32 = float;
using f64 = double;
struct b8 {
  u8 bits;
};
struct f16 {
  u16 bits;
};
struct bf16 {
  u16 bits;
};

template <class A, class B> constexpr bool is_same = false;
template <class A> constexpr bool is_same<A, A> = true;
template <class T> constexpr bool is_float = is_same<T, f16> || is_same<T, bf16> || is_same<T, f32> || is_same<T, f64>;

template <bool FIRST, class A, class B> struct Choice {
  using type = A;
};
template <class A, class B> struct Choice<false, A, B> {
  using type = B;
};
template <bool FIRST, class A, class B> using Either = typename Choice<FIRST, A, B>::type;

template <class T> constexpr T lesser(T a, T b) { return b < a ? b : a; }
template <class T> constexpr T greater(T a, T b) { return a < b ? b : a; }

// The low bytes of `from`, as a `To`.
template <class To, class From> To from_bits(const From& from) {
  static_assert(sizeof(To) <= sizeof(From));
  To to;
  memcpy(&to, &from, sizeof(To));
  return to;
}

template <class To, class From> To convert(From x) {
  if constexpr (is_same<To, From>) return x;
  else if constexpr (is_same<From, f16>) return convert<To>(half_to_float(x.bits));
  else if constexpr (is_same<From, bf16>) return convert<To>(__uint_as_float(u32(x.bits) << 16));
  else if constexpr (is_same<From, b8>) return convert<To>(i32(x.bits != 0));
  else if constexpr (is_same<To, f16>) return {float_to_half(f32(x))};
  else if constexpr (is_same<To, bf16>) return {float_to_bfloat(f32(x))};
  else if constexpr (is_same<To, b8>) return {u8(x != 0)};
  else return To(x);
}

template <class T> T highest() {
  if constexpr (is_float<T>) return T(__uint_as_float(0x7f800000));
  else return T(~0ull >> (64 - 8 * sizeof(T) + (T(-1) < T(0))));
}

template <class T> T lowest() {
  if constexpr (is_float<T>) return -highest<T>();
  else return ~highest<T>();
}

// What a cell gets when a fault leaves it with no right value.
template <class T> T nan_or_zero() { return convert<T>(is_float<T> ? __uint_as_float(0x7fc00000) : 0.f); }

template <int BYTES> struct WordOf;
template <> struct WordOf<1> {
  using type = u8;
};
template <> struct WordOf<2> {
  using type = u16;
};
template <> struct WordOf<4> {
  using type = u32;
};
template <> struct WordOf<8> {
  using type = uint2;
};
template <> struct WordOf<16> {
  using type = uint4;
};
template <int BYTES> using Word = typename WordOf<BYTES>::type;

// N elements that move in one access. They stay packed, so that narrow types take few registers.
template <class T, int N> struct Pack {
  Word<N * sizeof(T)> bits;

  // For memory that nothing writes during the kernel.
  static Pack load(const T* from) { return {__ldg(reinterpret_cast<const decltype(bits)*>(from))}; }

  // The same, for memory that is read once and should not push other data out of the cache.
  static Pack stream(const T* from) { return {__ldcs(reinterpret_cast<const decltype(bits)*>(from))}; }

  void forget_unpacked() {
    if constexpr (sizeof(T) < 4 && sizeof(bits) >= 4) {
      u32 words[sizeof(bits) / 4];
      memcpy(words, &bits, sizeof(bits));
#pragma unroll
      for (u32& word : words) forget(word);
      memcpy(&bits, words, sizeof(bits));
    }
  }

  T operator[](int i) const {
    if constexpr (sizeof(T) < 4 && sizeof(bits) >= 4) {
      u32 words[sizeof(bits) / 4];
      memcpy(words, &bits, sizeof(bits));
      return from_bits<T>(words[i * sizeof(T) / 4] >> (8 * (i * sizeof(T) % 4)));
    } else {
      T elements[N];
      memcpy(elements, &bits, sizeof(bits));
      return elements[i];
    }
  }
};

template <class T> T load(const T* from) { return Pack<T, 1>::load(from)[0]; }
template <class T> T stream(const T* from) { return Pack<T, 1>::stream(from)[0]; }

// A STREAMING store goes to global memory, and is the first to leave the cache.
enum Caching { CACHED, STREAMING };

// These two need an address aligned to the largest power of two, up to 16, that divides the size of `values`.
template <Caching CACHING = CACHED, class T, int N> void store(T* to, const T (&values)[N]) {
  constexpr int SIZE = sizeof(values), BYTES = lesser(SIZE & -SIZE, 16);
  Word<BYTES> words[SIZE / BYTES];
  memcpy(words, values, SIZE);
#pragma unroll
  for (int i = 0; i < SIZE / BYTES; ++i) {
    if (CACHING == STREAMING) __stcs(reinterpret_cast<Word<BYTES>*>(to) + i, words[i]);
    else reinterpret_cast<Word<BYTES>*>(to)[i] = words[i];
  }
}

template <class T, int N> void fetch(T (&values)[N], const T* from) {
  constexpr int SIZE = sizeof(values), BYTES = lesser(SIZE & -SIZE, 16);
  Word<BYTES> words[SIZE / BYTES];
#pragma unroll
  for (int i = 0; i < SIZE / BYTES; ++i) words[i] = reinterpret_cast<const Word<BYTES>*>(from)[i];
  memcpy(values, words, SIZE);
}
