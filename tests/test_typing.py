"""The types that a user's checker sees."""

import pytest

import segarray as sa

#: What each function takes after its first array.
ARGUMENTS = {name: "[0], 1" for name in sa.__all__ if "segment_" in name} | {
    **dict.fromkeys(["softmax", "log_softmax", "softmin", "logsumexp"], "axis=None"),
    **dict.fromkeys(["take", "take_along_axis", "gather_reduce", "segment_broadcast"], "[0]"),
    "segment_count": "1",
    "affine": "2, 3",
    "gather": "[0], 0",
    "scatter": "[0], 1, 0",
}
RESULTS = {
    "torch.Tensor": "torch.Tensor",
    "Parameter": "torch.Tensor",
    "jax.Array": "jax.Array",
    "DaskArray": "DaskArray",
    "StrictArray": "StrictArray",
    "NDArray[np.int8]": "NDArray[Any]",
    "list[list[float]]": "NDArray[Any]",
    "float": "NDArray[Any]",
    "Any": "Any",
}
IMPORTS = """
from typing import Any, assert_type
import jax, numpy as np, torch
from array_api_strict._array_object import Array as StrictArray
from dask.array.core import Array as DaskArray
from numpy.typing import NDArray
from torch.nn.parameter import Parameter
import segarray as sa
"""
# Strict mypy reports an `ignore` that nothing needs, so these lines must be errors.
SPECIAL_CASES = """
def special_cases(x: torch.Tensor, ids: NDArray[np.int64], segments: sa.Segments) -> None:
    assert_type(sa.segment_sum(x, ids), torch.Tensor)
    assert_type(sa.segment_var(x, segments, correction=1), torch.Tensor)
    assert_type(sa.segment_count(segments), Any)
    assert_type(sa.segment_sum(data=x, segment_ids=ids), Any)
    sa.segment_sum(x)  # type: ignore[call-overload]
    sa.segment_sum(x, ids, correction=1)  # type: ignore[call-overload]
    sa.gather_reduce(x, ids, reduce="prod")  # type: ignore[call-overload]
    sa.softmax(None)  # type: ignore[call-overload]
"""
# All of torch and JAX would take minutes, so mypy reads only the modules that define the arrays.
# `disallow_any_unimported` fails the test if one of those moves.
CONFIGURATION = """
[mypy]
strict = True
disallow_any_unimported = True
follow_imports = silent
cache_dir = /dev/null
[mypy-torch.*,jax.*,dask.*,array_api_strict.*,segarray._libraries.*,segarray._operations.*]
follow_imports = skip
follow_imports_for_stubs = True
[mypy-{}]
follow_imports = silent
"""
READ = (
    "torch,torch._C,torch._tensor,torch.nn.parameter,jax,jax._src.basearray,dask.array.core,dask.base,"
    "array_api_strict._array_object,segarray._libraries,segarray._libraries.compilers"
)


def test_every_function_is_checked():
    assert set(sa.__all__) - set(ARGUMENTS) == {"Segments", "show_config", "synchronize", "use_backend"}


def test_a_result_has_the_type_of_its_first_array(tmp_path, monkeypatch, pytestconfig):
    api = pytest.importorskip("mypy.api")
    lines = [IMPORTS, SPECIAL_CASES]
    for number, (given, result) in enumerate(RESULTS.items()):
        lines.append(f"def check_{number}(x: {given}) -> None:")
        lines += [f"    assert_type(sa.{name}(x, {rest}), {result})" for name, rest in ARGUMENTS.items()]
    (tmp_path / "user.py").write_text("\n".join(lines))
    (tmp_path / "mypy.ini").write_text(CONFIGURATION.format(READ))
    monkeypatch.chdir(pytestconfig.rootpath)
    report, errors, status = api.run(["--config-file", str(tmp_path / "mypy.ini"), str(tmp_path / "user.py")])
    assert status == 0, report + errors
