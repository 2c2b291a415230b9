"""The benchmark command, at a tiny scale on the CPU."""

import pytest

import segarray as sa
from benchmarks.__main__ import main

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
