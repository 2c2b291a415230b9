"""The `target` fixture, which runs a test on each array library and device, `run_python` and `--exhaustive`."""

import gc
import os
import subprocess
import sys
import textwrap
from itertools import groupby

# JAX reads this when it starts. Without it, the first of several workers takes most of the GPU's memory.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
# Numba colours thousands of messages that it never shows, in each compilation.
os.environ.setdefault("NUMBA_DISABLE_ERROR_MESSAGE_HIGHLIGHTING", "1")

import numpy as np
import pytest
from hypothesis import HealthCheck, Phase, settings

pytest.register_assert_rewrite("conformance")

import segarray as sa  # noqa: E402
from conformance import targets  # noqa: E402

settings.register_profile(
    "conformance",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=10,
    # A case is a few numbers already, and each step of shrinking it could compile a kernel.
    phases=[Phase.explicit, Phase.generate],
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
settings.load_profile("conformance")

# Most of a cold run is Numba compiling, which makes so many objects that the collector takes a sixth of its time.
gc.set_threshold(100_000, 50, 100)


def pytest_addoption(parser):
    parser.addoption(
        "--targets",
        type=lambda names: names.split(","),
        help=f"run on these, and fail if one is missing (default: all present): {','.join(targets.NAMES)}",
    )
    parser.addoption("--exhaustive", action="store_true", help="also run the CPU cases that are marked exhaustive")


def pytest_configure(config):
    config.addinivalue_line("markers", "targets(*names): run only on these libraries and devices")
    config.addinivalue_line(
        "markers",
        "exhaustive(*parts, but=()): on the CPU, only --exhaustive runs the cases whose ids hold one of these parts, "
        "or else all but those that hold one of `but`. Each such case compiles kernels that no other needs.",
    )
    if unknown := set(config.getoption("targets") or ()) - set(targets.NAMES):
        raise pytest.UsageError(f"unknown targets {sorted(unknown)}; choose from {', '.join(targets.NAMES)}")


# Last, so that the targets of one case run in a row, and one worker compiles the kernels that they share.
@pytest.hookimpl(trylast=True)
def pytest_generate_tests(metafunc):
    if "target" in metafunc.fixturenames:
        marker = metafunc.definition.get_closest_marker("targets")
        names = metafunc.config.getoption("targets") or targets.present()
        metafunc.parametrize("target", [n for n in names if not marker or n in marker.args], indirect=True)


def pytest_make_parametrize_id(val):
    return val.name if isinstance(val, np.dtype) else None


# First, to see every case of a test before -k or --deselect drops some.
@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    # A case that is named on the command line, or run again because it failed, is never left out.
    is_picked = config.getoption("lf", False) or any("[" in argument for argument in config.args)
    runs_all = is_picked or config.getoption("exhaustive")
    tests = groupby(items, lambda item: item.nodeid.partition("[")[0])
    left_out = set() if runs_all else {item for _, cases in tests for item in _exhaustive(list(cases))}
    items[:] = [
        item
        for item in items
        if item not in left_out
        and not any(targets.lacks(_parameters(item).get("target"), dtype) for dtype in _dtypes(item))
    ]


def pytest_collection_finish():
    # The collector then passes over torch, JAX and the tests themselves.
    gc.freeze()


def _exhaustive(cases):
    """Those cases of one test that its marker keeps for --exhaustive. The CUDA kernels always get every case."""
    marker = cases[0].get_closest_marker("exhaustive")
    if not marker:
        return []
    named = set()
    for part in marker.args or marker.kwargs.get("but", ()):
        holders = {item for item in cases if f"-{part}-" in f"-{item.callspec.id}-"}
        if not holders:
            raise pytest.UsageError(f"no case of {cases[0].originalname} has {part!r} between the dashes of its id")
        named |= holders
    on_cpu = {item for item in cases if _parameters(item).get("target", "numpy") in targets.HOST_ARRAYS}
    return on_cpu & named if marker.args else on_cpu - named


def _parameters(item):
    return item.callspec.params if hasattr(item, "callspec") else {}


def _dtypes(item):
    return [value for value in _parameters(item).values() if isinstance(value, np.dtype)]


@pytest.fixture
def target(request):
    """A test that needs 16-bit floats or a 64-bit type must have that `np.dtype` as a parameter."""
    target = targets.load(request.param)
    with target.active(_dtypes(request.node)):
        yield target
        # So that a stray GPU fault fails the test that caused it.
        sa.synchronize()


@pytest.fixture
def run_python(pytestconfig):
    """Runs a script in a fresh interpreter, which must succeed. Keywords are environment variables."""

    def run(script, *arguments, cwd=pytestconfig.rootpath, **variables):
        prelude = f"import gc; gc.set_threshold{gc.get_threshold()}\n"
        command = [sys.executable, "-c", prelude + textwrap.dedent(script), *arguments]
        environment = os.environ | {name: str(value) for name, value in variables.items()}
        done = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True, timeout=300)
        assert done.returncode == 0, done.stderr
        return done

    return run
