"""Bad indices, ids and offsets: an error, or for a caller that cannot raise one, NaN in the cells that they spoil."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from .._primitives import BAD_ID, INVALID, Grouped, GroupIds, GroupRuns, Lookup, Primitive, Scatter, SegmentIds
from .._types import COMPLEX_PARTS, FLOATS, Spec
from .ids import check_indices
from .memory import ask_for_huge_pages


def spoiling(error: Exception, rows: Any = ...) -> Exception:
    """Mark an error that leaves some `rows` of the result with no right value. The others must be written already."""
    error.spoiled_rows = rows  # type: ignore[attr-defined]
    return error


def checking_ids(run: Callable[..., None], primitive: Grouped) -> Callable[..., None]:
    def checked(data: Any, ids: Any, *others: Any) -> None:
        check_indices(primitive.function, ids, 0, primitive.num_segments, BAD_ID)
        run(data, ids, *others)

    return checked


def plan_quietly(
    planner: Callable[..., Callable[..., None]], primitive: Primitive, *specs: Spec | None
) -> Callable[..., None]:
    dtype = primitive.results[0].dtype
    spoiled = dtype.type(complex(math.nan, math.nan) if dtype in COMPLEX_PARTS else math.nan if dtype in FLOATS else 0)
    if isinstance(primitive, Lookup) and primitive.strict:
        primitive = replace(primitive, strict=False, fill=spoiled)
    elif isinstance(primitive, GroupIds | Scatter):
        primitive = replace(primitive, strict=False)
    run = planner(primitive, *specs)

    def quietly(*arrays: Any) -> None:
        ask_for_huge_pages(arrays[-1])
        try:
            run(*arrays)
        except (IndexError, ValueError) as error:
            if (rows := getattr(error, "spoiled_rows", None)) is None:
                raise
            result = arrays[-1] if rows is ... else arrays[-1].reshape(len(rows), -1)
            result[rows] = -1 if isinstance(primitive, SegmentIds) else spoiled
            if isinstance(primitive, GroupRuns):
                result[-1] = INVALID

    return quietly
