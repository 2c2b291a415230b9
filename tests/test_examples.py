"""The examples, run as a user runs them."""

import runpy
import subprocess
import sys
from functools import partial

import numpy as np
import pytest
import torch

EXPECTED = {
    "flights": ("336,776 flights in 6,936 hours; 9,430 have no arrival delay", "Matches pandas"),
    "force_field": ("The second derivatives match torch's", "The force error fell"),
    "graph": ("50,000 nodes, 1,000,000 edges", "Matches the float64 reference"),
    "graph_attention": ("The loss fell", "A second run gave identical bits"),
    "log_probabilities": ("temperature 0.7: token", "Matches the float64 reference"),
    "voxels": ("Un-pooled to (200000, 35)", "Matches NumPy"),
}


@pytest.fixture
def run_example(pytestconfig, run_python, capsys, request):
    def run(name, *arguments):
        path = pytestconfig.rootpath / "examples" / f"{name}.py"
        if "import torch" in path.read_text():  # In this process, which has paid for that import already.
            request.addfinalizer(partial(torch.set_num_threads, torch.get_num_threads()))
            torch.set_num_threads(1)  # On busy cores, torch's waiting threads would take most of the time.
            runpy.run_path(str(path), run_name="__main__")
            return capsys.readouterr().out
        script = "import runpy, sys; del sys.argv[0]; runpy.run_path(sys.argv[0], run_name='__main__')"
        return run_python(script, path, *arguments).stdout

    return run


def test_every_example_is_run(pytestconfig):
    assert {path.stem for path in pytestconfig.rootpath.glob("examples/*.py")} == set(EXPECTED)


@pytest.mark.parametrize("name", EXPECTED)
def test_example(name, run_example):
    output = run_example(name)
    for line in EXPECTED[name]:
        assert line in output


def test_a_graph_from_a_file(run_example, tmp_path):
    np.savez(tmp_path / "graph.npz", dst=np.int32([2, 0, 2, 2]), src=np.int32([0, 1, 3, 4]), num_nodes=5)
    output = run_example("graph", tmp_path / "graph.npz")
    assert "5 nodes, 4 edges, largest degree 3" in output
    assert "Matches the float64 reference" in output


def test_run_without_a_command_shows_its_usage(pytestconfig):
    done = subprocess.run([sys.executable, pytestconfig.rootpath / "run"], capture_output=True, text=True)
    assert done.returncode == 1
    assert "./run example" in done.stderr
