// Scatter with min, max or an integer sum, with an index for each value. Nothing rounds, so any order will do.
// With WRITES, each cell finds the greatest of its rows' numbers, and takes that row's value.
#include "scatter_unit.cuh"

using Cell = REDUCTION<CELL>;
using Code = Coding<Cell, ACCUMULATOR>;

extern "C" __global__ void __launch_bounds__(THREADS) scatter_exact(const Arguments a) {
  const Unit unit{a};
  Cell* cells = reinterpret_cast<Cell*>(unit.memory);
  for (u32 cell = unit.own; cell < unit.cells; cell += unit.threads) cells[cell] = Cell::identity();
  unit.sync();

  Favourite<Cell> favourite{cells};
  unit.for_values(true, [&](u32 cell, Value value, u32 row) {
    favourite.join(cell, Code::encode(WRITES ? ACCUMULATOR(row) : convert<ACCUMULATOR>(value)));
  });
  favourite.flush();
  unit.sync();

#pragma unroll 4
  for (u32 cell = unit.own; cell < unit.cells; cell += unit.threads) {
    const Value held = load(a.x + unit.first_cell + cell);
    const REDUCTION<ACCUMULATOR> start{convert<ACCUMULATOR>(held)}, sent{Code::decode(cells[cell].value)};
    // A cell that got nothing keeps its very bits.
    a.result[unit.first_cell + cell] = cells[cell].value == Cell::identity().value ? held
                                       : WRITES ? load(a.values + u32(sent.value))
                                                : convert<Value>((start + sent).value);
  }
}
