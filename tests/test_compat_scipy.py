"""The stand-ins for scipy.special, against SciPy."""

import numpy as np
import pytest

from segarray.compat import scipy as ours

special = pytest.importorskip("scipy.special")

X = np.array([[1.0, -2.0, 1000.0], [0.5, 0.5, -np.inf]])


def assert_same(result, expected):
    assert type(result) is type(expected)
    np.testing.assert_allclose(result, expected, rtol=1e-12, atol=1e-12, strict=True)


@pytest.mark.parametrize("name", ["softmax", "log_softmax", "logsumexp"])
@pytest.mark.parametrize(("x", "axis"), [(X, None), (X, -1), (X.tolist(), (0, 1)), (2.0, None), (2.0, 0)])
def test_matches_scipy(name, x, axis):
    assert_same(getattr(ours, name)(x, axis), getattr(special, name)(x, axis))


@pytest.mark.parametrize("return_sign", [False, True])
@pytest.mark.parametrize(
    ("a", "axis", "b"),
    [
        (X, 1, None),
        ([[np.nan, 0], [np.inf, 0], [-np.inf, -np.inf]], 1, None),
        (X, None, 2),
        (X, 1, [1, -3, 0]),
        (X, 0, [[1.0], [-1.0]]),
        ([1, 1, 1], None, [1, 2, -3]),
        ([np.inf, np.nan, 1], None, [0, 0, 2]),
        ([np.inf, 1], None, [-1, 1]),
        (1.0, None, [1, 2]),
        (np.empty((2, 0)), 1, None),
        (np.empty((2, 0)), 1, 2.0),
    ],
)
def test_weights_and_signs(a, axis, b, return_sign):
    for keepdims in False, True:
        assert_same(*(module.logsumexp(a, axis, b, keepdims, return_sign) for module in (ours, special)))


def test_a_number_keeps_the_dtype_of_the_array():
    assert ours.logsumexp(np.ones(3, np.float16), b=2.0).dtype == np.float16


def test_complex_input_is_an_error():
    with pytest.raises(TypeError, match="complex"):
        ours.logsumexp([1.0], b=[1j])


@pytest.mark.targets("torch-cpu", "jax-cpu", "strict", "cupy", "torch-cuda", "jax-cuda")
def test_weights_on_other_libraries(target):
    result, sign = ours.logsumexp(target.floats(X), 1, [1, -3, 0], return_sign=True)
    expected = special.logsumexp(X, 1, [1, -3, 0], return_sign=True)
    np.testing.assert_allclose([target.read(result), target.read(sign)], expected, rtol=1e-5)
