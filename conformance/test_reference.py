"""The oracle gives known values, and rejects results just outside the contract."""

import numpy as np
import pytest

from . import reference
from .cases import BFLOAT16, COMPLEX64, FLOAT16, FLOAT32, FLOAT64, INT64


@pytest.mark.parametrize(
    ("reduction", "values"),
    [
        ("sum", [6, 0, 3]),
        ("mean", [3, 0, 3]),
        ("prod", [8, 1, 3]),
        ("min", [2, np.inf, 3]),
        ("max", [4, -np.inf, 3]),
    ],
)
def test_known_values(reduction, values):
    data, ids = np.array([2, 3, np.nan, 4, np.nan]), np.array([0, 2, -1, 0, 3])
    assert reference.segment_reduce(reduction, data, ids, 3, FLOAT32).exact.tolist() == values


@pytest.mark.parametrize(
    ("reduction", "dtype", "data", "right", "wrong"),
    [
        ("sum", FLOAT32, [1, 1], 2 + 1.9e-5, 2 + 2.1e-5),
        ("sum", FLOAT64, [1, 1], 2 + 2**-51, 2 + 2**-50),
        ("sum", FLOAT16, [2048, 1.5], 2050, 2048),
        ("sum", BFLOAT16, [256, 1.5], 258, 256),
        ("sum", COMPLEX64, [1j, 1j], 2j, 2.001j),
        ("sum", INT64, [2**60, 1], 2**60 + 1, 2**60),
        ("sum", FLOAT32, [np.inf, 1], np.inf, 3e38),
        ("sum", FLOAT32, [1, 1], 2, np.nan),
        ("mean", FLOAT32, [1, 1], 1 + 0.9e-5, 1 + 1.1e-5),
        ("prod", FLOAT32, [1, 1], 1 + 2**-23, 1 + 2**-22),
        ("max", FLOAT32, [1, 0], 1, 1 + 2**-23),
        ("max", FLOAT32, [1, np.nan], np.nan, 1),
    ],
)
def test_bounds_are_tight(reduction, dtype, data, right, wrong):
    expected = reference.segment_reduce(reduction, np.array(data, dtype), np.zeros(2, int), 1, dtype)
    reference.assert_close(np.array([right], dtype), expected)
    with pytest.raises(AssertionError, match="1 of 1 cells are wrong"):
        reference.assert_close(np.array([wrong], dtype), expected)


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("softmax", [0.2, 0, 0.8]),
        ("softmin", [0.8, 0, 0.2]),
        ("log_softmax", [np.log(0.2), -np.inf, np.log(0.8)]),
        ("logsumexp", np.log(5)),
    ],
)
def test_known_values_of_the_softmax_family(name, values):
    expected = reference.softmax(name, np.log([1, np.nan, 2]), FLOAT64, scale=2, where=[True, False, True])
    np.testing.assert_allclose(expected.exact, values, rtol=1e-14)


@pytest.mark.parametrize(("dtype", "tolerance"), [(FLOAT32, 1e-5), (FLOAT64, 1e-12)])
@pytest.mark.parametrize(("name", "unit"), [("softmax", np.exp(-40)), ("log_softmax", 5)])
def test_softmax_bounds_are_tight(name, unit, dtype, tolerance):
    expected = reference.softmax(name, np.array([0, -40]), dtype)
    step = np.array([0, unit * tolerance])
    reference.assert_close((expected.exact + 0.9 * step).astype(dtype), expected)
    with pytest.raises(AssertionError, match="1 of 2 cells are wrong"):
        reference.assert_close((expected.exact + 1.1 * step).astype(dtype), expected)


@pytest.mark.parametrize(
    ("reduction", "options", "values"),
    [
        ("logsumexp", {}, [np.log(np.exp(1) + 2 * np.exp(4)), -np.inf, 3]),
        ("var", {}, [2, 0, 0]),
        ("var", {"correction": 1}, [3, 0, np.nan]),
        ("std", {}, [2**0.5, 0, 0]),
        ("argmin", {}, [4, -1, 1]),
        ("argmax", {}, [0, -1, 1]),
        ("argmax", {"where": np.arange(5) > 1}, [3, -1, -1]),
    ],
)
def test_known_values_of_the_statistics(reduction, options, values):
    data, ids = np.array([4, 3, np.nan, 4, 1]), np.array([0, 2, -1, 0, 0])
    expected = reference.segment_reduce(reduction, data, ids, 3, FLOAT32, **options)
    np.testing.assert_allclose(expected.exact, values, rtol=1e-14)


@pytest.mark.parametrize(("dtype", "tolerance"), [(FLOAT32, 1e-5), (FLOAT64, 1e-11)])
@pytest.mark.parametrize(("reduction", "power"), [("var", 1), ("std", 0.5)])
def test_variance_bounds_are_tight(reduction, power, dtype, tolerance):
    expected = reference.segment_reduce(reduction, np.array([1, 5]), np.zeros(2, int), 1, dtype)
    reference.assert_close(np.array([(4 + 4.5 * tolerance) ** power], dtype), expected)
    with pytest.raises(AssertionError, match="1 of 1 cells are wrong"):
        reference.assert_close(np.array([(4 + 5.5 * tolerance) ** power], dtype), expected)


def test_known_values_of_segment_softmax():
    expected = reference.segment_softmax("softmax", np.log([1, 7, np.nan, 4]), np.array([0, 1, 2, 0]), 2, FLOAT64)
    np.testing.assert_allclose(expected.exact, [0.2, 1, 0, 0.8], rtol=1e-14)


def test_known_values_of_gather_reduce():
    table, bags, weights = np.array([1, 10]), np.array([[0, 1], [1, -1]]), np.array([[2, 1], [3, np.nan]])
    assert reference.gather_reduce(table, bags, None, None, FLOAT32, "mean", weights).exact.tolist() == [6, 30]


def test_known_values_of_scatter():
    arguments = np.full((2, 3), 8), np.array([[2, 0, 2, 3]]), np.array([1, 2, 4, 5]), 1
    assert reference.scatter(*arguments).tolist() == [[2, 8, 4], [8, 8, 8]]
    assert reference.scatter_reduce("sum", *arguments).exact.tolist() == [[10, 8, 13], [8, 8, 8]]
