"""The wheel that users install."""

import zipfile
from pathlib import Path

import pytest


@pytest.fixture(scope="module")
def wheel(pytestconfig, tmp_path_factory):
    builder = pytest.importorskip("hatchling.builders.wheel").WheelBuilder(str(pytestconfig.rootpath))
    (path,) = builder.build(directory=str(tmp_path_factory.mktemp("dist")), versions=["standard"])
    with zipfile.ZipFile(path) as archive:
        yield archive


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
