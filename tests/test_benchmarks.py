"""The benchmark command, at a tiny scale on the CPU."""

import json
import shutil

import pytest
import torch

import segarray as sa
from benchmarks.__main__ import main
from benchmarks.check import fault
from benchmarks.libraries import bound
from benchmarks.pages import DOCS
from benchmarks.plan import Plan
from benchmarks.suites.scenarios import Scenario, case, draw_scenarios
from benchmarks.suites.scenarios.functions import FUNCTIONS

TINY = ["--suite", "segments", "--device", "cpu", "--scale", "0.01", "--peers", "torch", "numpy"]
ONE_ROW = [*TINY, "--only", "narrow/sorted-sum"]


def test_writes_the_table_and_the_same_from_json(tmp_path):
    saved = str(tmp_path / "run.json")
    assert main([*TINY, "--only", "narrow/.*sum", "--json", saved, "--docs", str(tmp_path)]) == 0
    page = (tmp_path / "segments-cpu.md").read_text("utf-8")
    for column in ("offsets-sum", "sorted-sum", "unsorted-sum"):
        assert f"| narrow/{column} |" in page
    assert "torch index_add_" in page
    assert "raised" not in page

    assert main(["--from-json", saved, "--docs", str(tmp_path / "again")]) == 0
    assert (tmp_path / "again" / "segments-cpu.md").read_text("utf-8") == page


@pytest.mark.parametrize(
    "spoil",
    [
        lambda x: x * 1.001,
        lambda x: x * float("nan"),
        lambda x: x.double(),
        lambda x: x[1:],
        lambda x: x.missing,
    ],
    ids=["inexact", "nan", "dtype", "shape", "raises"],
)
def test_a_wrong_result_fails_the_run(spoil, tmp_path, monkeypatch, capsys):
    right = sa.segment_sum
    monkeypatch.setattr(sa, "segment_sum", lambda *arguments: spoil(right(*arguments)))
    assert main([*ONE_ROW, "--docs", str(tmp_path)]) == 1
    assert "FAILED narrow/sorted-sum" in capsys.readouterr().out
    assert not list(tmp_path.iterdir())


def test_a_peer_that_raises_is_reported(monkeypatch, capsys):
    monkeypatch.delattr("torch.segment_reduce")
    assert main(ONE_ROW) == 0
    assert "segment_reduce raised on 1 rows" in capsys.readouterr().out


@pytest.mark.parametrize(("kind", "large_bytes"), [("gpu", 25 * 3.1e6), ("cpu", 25 * 1e5)])
def test_the_draw_follows_its_seed_and_leaves_nothing_out(kind, large_bytes):
    scenarios = draw_scenarios(kind, 1, 152)
    assert scenarios[:20] == draw_scenarios(kind, 1, 20) != draw_scenarios(kind, 2, 20)
    assert {s.function for s in scenarios} == set(FUNCTIONS)
    assert {name for name in sa.__all__ if name.islower()} - set(FUNCTIONS) == {
        "use_backend",
        "synchronize",
        "show_config",
    }
    assert sum(s.bytes_read + s.result_bytes > large_bytes for s in scenarios) >= 0.6 * len(scenarios)
    for name, values in {"door": 4, "backward": 2, "dtype": 6, "sizes": 3, "order": 5, "layout": 3}.items():
        assert len({getattr(s, name) for s in scenarios}) == values


@pytest.mark.parametrize("backward", [False, True])
def test_a_sampled_check_sees_the_last_column(backward, monkeypatch):
    monkeypatch.setattr("benchmarks.suites.scenarios.reference._SAMPLE", 1)
    plan = Plan("sweep", "cpu", "cpu")
    scenario = Scenario("segment_sum", "reduce", "sum", 1, 200, 3, 7, order="padded", backward=backward)
    one = case("one", scenario, plan)
    inputs, row = plan.inputs(one), one.rows[0]
    with bound(row.ours, inputs) as run:
        assert fault(run, row.expected(inputs), True) is None
        assert "element" in fault(lambda: run() * torch.tensor([1, 1, 1.01]), row.expected(inputs), True)


def test_the_sweep_ranks_its_cases_and_keeps_borrowed_times_out_of_the_docs(tmp_path):
    scenarios = draw_scenarios("cpu", 3, 150)
    picked = [f"{i:03}" for i, s in enumerate(scenarios) if s.function == "affine" and s.door in ("numpy", "torch")][:2]
    sweep = [
        "--suite",
        "sweep",
        "--device",
        "cpu",
        "--seed",
        "3",
        "--scale",
        "0.001",
        "--only",
        f"^({'|'.join(picked)})/",
    ]
    first, second = tmp_path / "first.json", tmp_path / "second.json"
    assert main([*sweep, "--peers", "torch", "--json", str(first), "--docs", str(tmp_path)]) == 0
    lines = [line for line in (tmp_path / "sweep-cpu.md").read_text("utf-8").splitlines() if "/affine " in line[:14]]
    ratios = [float(line.split("|")[7].strip(" *x")) for line in lines]
    assert len(ratios) == 2
    assert ratios == sorted(ratios)

    assert main([*sweep, "--peers-from", str(first), "--json", str(second), "--docs", str(tmp_path / "no")]) == 0
    assert main(["--from-json", str(first), str(second), "--docs", str(tmp_path / "no")]) == 0
    assert not (tmp_path / "no").exists()
    before, after = ([row["peers"] for row in json.loads(path.read_text())[0]["rows"]] for path in (first, second))
    assert after == before


def test_the_chart_is_drawn_from_the_tables(tmp_path):
    chart = pytest.importorskip("benchmarks.chart", exc_type=ModuleNotFoundError)
    page = "\n## Rows\n| a/sum | 1,000 | 1 | 1 | `x` | 1 | **0.50x** |\n| b/sum | 2.0 | 1 | 1 | `x` | 1 | 9.00x |\n"
    assert chart.speedups(page, "Rows", "sum") == [0.5]
    shutil.copy(DOCS / "segments-gpu.md", tmp_path)
    chart.main(["--docs", str(tmp_path)])
    assert "Segment sum by offsets" in (tmp_path / "chart.svg").read_text("utf-8")
