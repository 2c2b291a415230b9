// An input that may be missing, a number, or an array that does or does not vary along a pack.
#pragma once
#include "types.cuh"

enum Kind { ABSENT, NUMBER, UNIFORM, VARYING };

// N neighbouring elements of an input. `word` is its address, or the bits of a NUMBER.
template <class T, Kind KIND, int N> struct Elements {
  static constexpr int HELD = KIND == VARYING ? N : 1;
  Pack<T, HELD> pack;

  template <class Count> static Elements load(u64 word, Count offset) {
    if constexpr (KIND == ABSENT) return {};
    else if constexpr (KIND == NUMBER) return from_bits<Elements>(word);
    else return {Pack<T, HELD>::load(reinterpret_cast<const T*>(word) + offset)};
  }

  T operator[](int i) const { return pack[i % HELD]; }
};
