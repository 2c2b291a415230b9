"""Draw the README's chart from the GPU tables: `python -m benchmarks.chart`."""

import argparse
import re
from pathlib import Path
from statistics import geometric_mean

import matplotlib
from matplotlib.figure import Figure

from .figures import LARGE_FLOOR_US
from .pages import DOCS

#: For each line of the chart: its page, the section of that page, and a pattern for the rows.
_LINES = {
    "Segment sum by offsets": ("segments", "Rows", "/offsets"),
    "Segment sum and max, sorted ids": ("segments", "Rows", "/sorted"),
    "Unsorted sum and max": ("segments", "Rows", "/unsorted"),
    "Repeatable sum, shuffled ids": ("segments", "Rows", "/repeatable"),
    "Segment softmax": ("fused", "Rows", "^(heads|scores)/"),
    "gather_reduce": ("fused", "Rows", "/gather-sum"),
    "Softmax": ("dense", "Rows", "/(log_)?soft"),
    "logsumexp": ("dense", "Rows", "/logsumexp"),
    "take and gather": ("dense", "Rows", "/(take|gather)"),
    "Forward and backward": ("training", "Rows", ""),
    "Random cases": ("sweep", "Large cases", ""),
}
_WIN, _LOSS = "#2a6fb0", "#d1622b"


def speedups(page: str, section: str, pattern: str) -> list[float]:
    """Those of the large rows in one table."""
    table = page.partition(f"\n## {section}")[2].partition("\n## ")[0]
    rows = [line.strip("| ").split(" | ") for line in table.splitlines() if re.search(r"\dx\** \|", line)]
    return [
        float(cells[6].strip("*x"))
        for cells in rows
        if re.search(pattern, cells[0]) and float(cells[1].replace(",", "")) > LARGE_FLOOR_US
    ]


def draw(folder: Path) -> Figure:
    pages = {path.name.removesuffix("-gpu.md"): path.read_text("utf-8") for path in folder.glob("*-gpu.md")}
    lines = {name: found for name, (page, *rows) in _LINES.items() if (found := speedups(pages.get(page, ""), *rows))}
    if not lines:
        raise SystemExit(f"no GPU table in {folder}")
    hardware = {re.search("Hardware: (.*?),", page)[1] for page in pages.values()}

    figure = Figure((7.5, 1 + 0.27 * len(lines)), layout="constrained")
    axes = figure.subplots()
    for place, values in enumerate(lines.values()):
        colours = [_WIN if value >= 1 else _LOSS for value in values]
        axes.scatter(values, [place] * len(values), 22, colours, alpha=0.55, linewidths=0)
        axes.plot(geometric_mean(values), place, "k|", markersize=13, markeredgewidth=2)
    axes.axvline(1, color="0.5", linewidth=1, zorder=0)
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter("{x:g}x")
    axes.set_yticks(range(len(lines)), [f"{name}: {geometric_mean(values):.1f}x" for name, values in lines.items()])
    axes.set(ylim=(len(lines) - 0.5, -0.5), xlabel="A dot for each large case, and a bar at the geometric mean")
    axes.tick_params(left=False)
    axes.spines[["left", "top", "right"]].set_visible(False)
    figure.suptitle(f"Speed-up over the fastest peer of each case, on {' and '.join(sorted(hardware))}", size=11)
    return figure


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.chart", description=__doc__)
    parser.add_argument("--docs", type=Path, default=DOCS, metavar="DIR", help="the tables' folder, and the chart's")
    folder = parser.parse_args(arguments).docs
    # Text stays text, and the same tables give the same file.
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "segarray", "font.size": 9}):
        draw(folder).savefig(folder / "chart.svg", metadata={"Date": None, "Creator": None})
    print("Wrote", folder / "chart.svg")


if __name__ == "__main__":
    main()
