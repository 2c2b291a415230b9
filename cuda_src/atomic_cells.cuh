// Reduction states that many threads update at once.
#pragma once
#include "fixed_point.cuh"
#include "reductions.cuh"

// Shared memory adds 64 bits only by compare-and-swap, which crawls when threads meet. Halves and a carry do not.
inline void add_word(void* word, u64 value) {
  if (!__isShared(word)) return void(atomicAdd(static_cast<u64*>(word), value));
  u32* halves = static_cast<u32*>(word);
  const u32 high = (value + atomicAdd(halves, u32(value))) >> 32;
  if (high) atomicAdd(halves + 1, high);
}

template <class A> void atomic_join(Sum<A>* cell, Sum<A> other) {
  if constexpr (sizeof(A) == 8 && !is_float<A>) add_word(cell, other.value);
  else atomicAdd(&cell->value, other.value);
}
inline void add_words(i64* high, i64* low, Fixed other) {
  if (other.value) add_word(high, other.value);
  if (other.low) add_word(low, other.low);
}
inline void atomic_join(Fixed* cell, Fixed other) { add_words(&cell->value, &cell->low, other); }
template <class A> void atomic_join(Mean<A>* cell, Mean<A> other) { atomicAdd(&cell->value, other.value); }
template <class A> void atomic_join(Min<A>* cell, Min<A> other) { atomicMin(&cell->value, other.value); }
template <class A> void atomic_join(Max<A>* cell, Max<A> other) { atomicMax(&cell->value, other.value); }

// There is no atomic min or max of floats, so those cells hold integers of the same order.
template <class Cell, class Accumulator> struct Coding {
  using Held = decltype(Cell::value);
  static constexpr bool as_integer = is_float<Accumulator> && !is_float<Held>;

  static Held flip_negative(Held bits) { return bits < 0 ? bits ^ highest<Held>() : bits; }

  static Cell encode(Accumulator value) {
    // NaN becomes the integer that beats all others, which decodes to NaN again.
    if constexpr (as_integer) return {value != value ? ~Cell::identity().value : flip_negative(from_bits<Held>(value))};
    else return {Held(value)};
  }

  static auto decode(Held held) {
    if constexpr (as_integer) return from_bits<Accumulator>(flip_negative(held));
    else return held;
  }

  // For a cell that holds the accumulator itself. Negative floats fall as their bits rise.
  static void join_decoded(Cell* cell, Cell other) {
    if constexpr (as_integer) {
      using Bits = Either<sizeof(Held) == 4, u32, u64>;
      using Opposite = Either<is_same<Cell, Max<Held>>, Min<Bits>, Max<Bits>>;
      if (other.value < 0) return atomic_join(reinterpret_cast<Opposite*>(cell), {Bits(flip_negative(other.value))});
    }
    atomic_join(cell, other);
  }
};
