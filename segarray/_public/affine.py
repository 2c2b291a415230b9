"""`a * x + b`."""

from functools import lru_cache
from typing import Any

from .. import _operations as operations
from .._libraries import Library, Term, apply, library_of, traceable
from .._operations.checks import check_real
from .._types import FLOAT64, FLOATS, INT64, Defaults, DType
from .arguments import as_number, describe_named
from .signatures import keeps_library

_NUMBER_TERMS = {int: Term(INT64, True, True), float: Term(FLOAT64, True, True)}


@keeps_library
@traceable()
def affine(x: Any, a: Any, b: Any, *, out: Any = None) -> Any:
    """`a * x + b`, in one pass over memory.

    16-bit floats are computed in float32 and rounded once. Integers stay exact, and wrap.

    Parameters
    ----------
    x : array
        In any layout.
    a, b : number or array
        Arrays broadcast with `x`.
    out : array, optional
        Overwritten with the result and returned. It may overlap an input, `x` itself included.

    Returns
    -------
    array
        Of the library and on the device of `x`, with the dtype that `a * x + b` has in that library.

    Examples
    --------
    >>> import segarray as sa
    >>> sa.affine([1, 2, 3], 10, 5)
    array([15, 25, 35])
    """
    library = library_of(x)
    terms = _term(library, x, "x"), _term(library, a, "a"), _term(library, b, "b")
    product, result = _dtypes(library, library.defaults(x), *terms)
    return apply(operations.affine, (product, result), (x, _operand(a, product), _operand(b, result)), out, 3)[0]


def _term(library: Library, operand: Any, name: str) -> Term:
    if type(operand) in (int, float):
        return _NUMBER_TERMS[type(operand)]
    return library.term(operand, describe_named(operand, name))


@lru_cache(maxsize=1024)
def _dtypes(library: Library, defaults: Defaults, x: Term, a: Term, b: Term) -> tuple[DType, DType]:
    """Those of `a * x` and of the result. `defaults` keys the cache, as promotion follows them."""
    for name, term in ("x", x), ("a", a), ("b", b):
        check_real("affine", name, term.dtype)
    product = library.promote(a, x)
    return product.dtype, library.promote(product, b).dtype


def _operand(operand: Any, dtype: DType) -> Any:
    """An array as it is, and a number as a float64 or int64."""
    if type(operand) is not float:
        operand = as_number(operand, "an operand")
    if not isinstance(operand, int):
        return operand
    return float(operand) if dtype in FLOATS else (operand + 2**63) % 2**64 - 2**63
