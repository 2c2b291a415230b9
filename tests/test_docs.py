"""The manual: its code runs and prints what it says, and its site builds. `test_interop.py` runs the docstrings."""

import doctest
import re
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest
import torch

import segarray as sa
from conformance import targets

ROOT = Path(__file__).parent.parent
CODE = {
    page.name: blocks
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    if (blocks := re.findall(r"^```python\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE))
}


@pytest.fixture
def sandbox(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    # Inductor's C++ would take a minute.
    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend="aot_eager"))
    before = set(sys.modules)
    yield
    for name in set(sys.modules) - before:
        if name.partition(".")[0] == "torch_scatter":
            del sys.modules[name]


@pytest.mark.parametrize("page", CODE)
@pytest.mark.usefixtures("sandbox")
def test_code_prints_what_its_comments_say(page, capsys):
    """The blocks of a page run as one script."""
    blocks = [each for each in CODE[page] if not each.startswith("# On a GPU") or "cupy" in targets.present()]
    if not blocks:
        pytest.skip("needs a GPU")
    script = "\n".join(blocks)
    exec(compile(script, page, "exec"), {"__name__": "__main__"})
    expected = re.findall(r"^ *print\(.*  # (.*)$", script, re.MULTILINE)
    assert expected
    assert capsys.readouterr().out.splitlines() == expected


def test_the_examples_of_methods():
    failed, tried = doctest.testmod(sys.modules[sa.Segments.__module__], verbose=False)
    assert tried
    assert not failed


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    pytest.importorskip("mkdocs")
    folder = tmp_path_factory.mktemp("site")
    subprocess.run([sys.executable, "-m", "mkdocs", "build", "--strict", "--site-dir", folder], cwd=ROOT, check=True)
    return folder


def test_the_reference_holds_every_function(site):
    page = (site / "reference" / "index.html").read_text("utf-8")
    assert [name for name in sa.__all__ if f'id="segarray.{name}"' not in page] == []
    # This docstring is made at import time.
    assert "The variance of each segment" in page
    assert 'id="segarray.compat.torch_scatter.scatter_max"' in page


def test_the_site_loads_nothing_from_the_network(site):
    pages = "".join(page.read_text("utf-8") for page in site.rglob("*.html"))
    assert "<script" in pages
    assert re.findall(r'<(?:link|script|img)\b[^>]*"(?:https?:)?//[^>]*>', pages) == []


def test_the_readme_links_to_files_that_exist():
    links = re.findall(r"\]\(([^)#]+)", (ROOT / "README.md").read_text("utf-8"))
    assert "docs/benchmarks/chart.svg" in links
    assert [link for link in links if not (ROOT / link).exists()] == []
