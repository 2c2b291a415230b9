"""The figures of a suite whose rows are ranked by their speed-up."""

from collections import defaultdict
from collections.abc import Iterator
from statistics import geometric_mean

from .figures import goal, is_large, speedup

TAGS = ("door", "pass", "function")
MEAN_GOAL, LEAST_GOAL = 2, 0.85
#: The most that a small eager call on a GPU may take, as a multiple of the fastest peer's time.
SMALL_GOAL = 1.25


def ranked(rows: list[dict]) -> list[dict]:
    """The worst first, and last those with no peer."""
    return sorted((row for row in rows if "us" in row), key=lambda row: speedup(row) or float("inf"))


def _mean(rows: list[dict]) -> float:
    return geometric_mean(map(speedup, rows))


def _worst(rows: list[dict], least: float | None) -> str:
    worst, name = speedup(rows[0]), rows[0]["key"].partition(" ")[0]
    under = f", {sum(speedup(row) < least for row in rows)} under the goal" if least else ""
    return f"worst {worst:.2f}x on {name}{goal(worst, least)}{under}"


def lines(run: dict) -> Iterator[str]:
    rows = [row for row in ranked(run["rows"]) if speedup(row)]
    if large := list(filter(is_large, rows)):
        floors = geometric_mean(row["us"] / row["floor"] for row in large)
        mean = f"{_mean(large):.2f}x the fastest peer{goal(_mean(large), MEAN_GOAL)}"
        yield f"Large cases ({len(large)}): {mean}, {_worst(large, LEAST_GOAL)}, {floors:.2f} floors"
    small = [row for row in rows if not is_large(row)]
    eager = [row for row in small if row["tags"]["door"] in ("torch", "cupy", "numpy")]
    least = 1 / SMALL_GOAL if run["kind"] == "gpu" else None
    for name, chosen, bound in (("eager", eager, least), ("compiled", [x for x in small if x not in eager], None)):
        if chosen:
            yield f"Small {name} calls ({len(chosen)}): {_mean(chosen):.2f}x the fastest peer, {_worst(chosen, bound)}"
    if alone := len(ranked(run["rows"])) - len(rows):
        yield f"Cases with no peer: {alone}"


def by_tag(run: dict, tag: str) -> list[list[str]]:
    """For each value of the tag: the number, mean and worst speed-up of the large cases, and then of the small."""
    groups = defaultdict(lambda: ([], []))
    for row in filter(speedup, ranked(run["rows"])):
        value = row["tags"][tag]
        groups[f"compat.{value.partition('.')[0]}" if "." in value else value][not is_large(row)].append(row)

    def cells(rows: list[dict]) -> list[str]:
        return [str(len(rows)), f"{_mean(rows):.2f}x", f"{speedup(rows[0]):.2f}x"] if rows else ["0", "", ""]

    return [[value, *cells(large), *cells(small)] for value, (large, small) in sorted(groups.items())]
