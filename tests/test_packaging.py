"""The source package, the wheel that is built from it, and `python -m segarray`. `.ci/installs` installs them."""

import tarfile
import zipfile
from pathlib import Path
from unittest import mock

import pytest

import segarray as sa
from conformance import targets
from segarray import __main__ as self_check


@pytest.fixture(scope="module")
def source(pytestconfig, tmp_path_factory):
    builder = pytest.importorskip("hatchling.builders.sdist").SdistBuilder(str(pytestconfig.rootpath))
    folder = tmp_path_factory.mktemp("source")
    (path,) = builder.build(directory=str(folder), versions=["standard"])
    with tarfile.open(path) as archive:
        archive.extractall(folder, filter="data")
    return Path(path.removesuffix(".tar.gz"))


@pytest.fixture(scope="module")
def wheel(source, tmp_path_factory):
    builder = pytest.importorskip("hatchling.builders.wheel").WheelBuilder(str(source))
    (path,) = builder.build(directory=str(tmp_path_factory.mktemp("dist")), versions=["standard"])
    with zipfile.ZipFile(path) as archive:
        yield archive


def test_the_source_package_holds_no_stray_folder(source):
    assert {path.name for path in source.iterdir() if path.is_dir()} == {"segarray", "cuda_src"}


def test_the_wheel_is_pure_python(wheel):
    assert wheel.filename.endswith("-py3-none-any.whl")
    files = [Path(name) for name in wheel.namelist() if ".dist-info/" not in name]
    assert {file.parts[0] for file in files} == {"segarray"}
    assert {file.suffix for file in files} <= {".py", ".typed", ".cu", ".cuh"}


def test_the_wheel_holds_every_source(wheel, pytestconfig):
    root = pytestconfig.rootpath
    modules = {path.relative_to(root).as_posix() for path in root.glob("segarray/**/*.py")}
    kernels = {f"segarray/cuda_src/{path.name}" for path in root.glob("cuda_src/*.cu*")}
    assert kernels
    assert set(wheel.namelist()) >= {*modules, *kernels, "segarray/py.typed"}


def test_the_installed_package_finds_its_kernels(wheel, tmp_path, run_python):
    pytest.importorskip("cupy")
    wheel.extractall(tmp_path)
    done = run_python("from segarray._cuda.compiler import SOURCES; print(SOURCES)", cwd=tmp_path)
    assert Path(done.stdout.strip()).samefile(tmp_path / "segarray" / "cuda_src")


def test_the_self_check_passes_on_an_install_that_can_write_nothing(wheel, tmp_path, run_python):
    wheel.extractall(tmp_path)
    # A file in a folder's place stops root too, as permissions would not.
    for module in tmp_path.rglob("__init__.py"):
        (blocked := module.with_name("__pycache__")).touch()
    variables = "NUMBA_CACHE_DIR", "SEGARRAY_CACHE_DIR", "CUPY_CACHE_DIR", "XDG_CACHE_HOME", "HOME"
    files = set(tmp_path.rglob("*"))
    script = "import runpy, segarray; print(segarray.__file__); runpy.run_module('segarray', run_name='__main__')"
    origin, *lines = run_python(script, cwd=tmp_path, **dict.fromkeys(variables, blocked)).stdout.splitlines()
    assert Path(origin).is_relative_to(tmp_path)
    report = [line.split() for line in lines]
    assert ["segarray", Path(wheel.filename).name.split("-")[1]] in report
    assert ["check", "cpu", "passed"] in report
    assert (["check", "cuda:0", "passed"] in report) == ("cupy" in targets.present())
    assert set(tmp_path.rglob("*")) == files


@pytest.mark.parametrize(
    ("fault", "shown"),
    [(lambda x: x, "Mismatched elements"), (RuntimeError("no driver"), "RuntimeError: no driver")],
    ids=["wrong", "raises"],
)
def test_the_self_check_fails_with_its_cause(fault, shown, capsys):
    with mock.patch.object(sa, "softmax", side_effect=fault):
        assert self_check.main() == 1
    printed = capsys.readouterr().out
    assert "check cpu         FAILED" in printed
    assert shown in printed
