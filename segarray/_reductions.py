"""Each reduction as data. The back ends hold its arithmetic under the same name."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ._types import (
    BOOL,
    COMPLEX_PARTS,
    FLOAT32,
    FLOAT64,
    FLOATS,
    INT32,
    INT64,
    INTEGERS,
    Defaults,
    DType,
    at_least_float32,
)


def _own_dtype(data: DType, defaults: Defaults) -> DType:
    return data


def _sum_dtype(data: DType, defaults: Defaults) -> DType:
    if data != BOOL and data not in INTEGERS:
        return data
    default = defaults.unsigned_sum if data.kind == "u" else defaults.integer
    return data if data.itemsize > default.itemsize else default


def float_dtype(data: DType, defaults: Defaults) -> DType:
    return defaults.floating if data == BOOL or data in INTEGERS else data


def logarithm_dtype(data: DType, defaults: Defaults) -> DType:
    return at_least_float32(float_dtype(data, defaults))


def _position_dtype(data: DType, defaults: Defaults) -> DType:
    return defaults.integer


def _highest(dtype: DType) -> float:
    return np.inf if dtype in FLOATS else True if dtype == BOOL else np.iinfo(dtype).max


def _lowest(dtype: DType) -> float:
    return -np.inf if dtype in FLOATS else False if dtype == BOOL else np.iinfo(dtype).min


@dataclass(frozen=True, eq=False)
class Reduction:
    name: str
    #: The result's dtype when the caller names none.
    result_dtype: Callable[[DType, Defaults], DType]
    #: What an empty segment gives when the caller names no `fill_value`.
    empty: Callable[[DType], float]
    #: Real and imaginary parts reduce apart, so complex data works.
    linear: bool = False
    #: The result is one of the inputs, so nothing rounds.
    selects: bool = False
    #: The result is no integer, even for integer data.
    fractional: bool = False
    #: The result is the position of the row that is selected.
    locates: bool = False
    #: The numbers in the state of a run of rows.
    fields: int = 1

    def accumulator(self, data: DType, result: DType) -> DType:
        """The narrowest type in which a short run of `data` can be reduced. For complex, that of a part."""
        data, result = COMPLEX_PARTS.get(data, data), COMPLEX_PARTS.get(result, result)
        if self.selects:
            return data if data.itemsize >= 4 else FLOAT32 if data in FLOATS else INT32
        if result not in FLOATS:
            return INT64 if result.itemsize == 8 else INT32
        return FLOAT32 if data in FLOATS and self is not PROD and FLOAT64 not in (data, result) else FLOAT64

    def total(self, accumulator: DType) -> DType:
        """The type into which short runs are folded, so that a long segment stays accurate."""
        return FLOAT64 if accumulator == FLOAT32 and not self.selects else accumulator


SUM = Reduction("sum", _sum_dtype, lambda dtype: 0, linear=True)
MEAN = Reduction("mean", float_dtype, lambda dtype: 0, linear=True, fractional=True)
PROD = Reduction("prod", _sum_dtype, lambda dtype: 1)
MIN = Reduction("min", _own_dtype, _highest, selects=True)
MAX = Reduction("max", _own_dtype, _lowest, selects=True)
LOGSUMEXP = Reduction("logsumexp", logarithm_dtype, lambda dtype: -np.inf, fractional=True, fields=2)
VAR = Reduction("var", float_dtype, lambda dtype: 0, fractional=True, fields=4)
STD = Reduction("std", float_dtype, lambda dtype: 0, fractional=True, fields=4)
ARGMIN = Reduction("argmin", _position_dtype, lambda dtype: -1, selects=True, locates=True, fields=2)
ARGMAX = Reduction("argmax", _position_dtype, lambda dtype: -1, selects=True, locates=True, fields=2)

BY_NAME = {each.name: each for each in (SUM, MEAN, PROD, MIN, MAX, LOGSUMEXP, VAR, STD, ARGMIN, ARGMAX)}
