"""The figures drawn from a run's rows, for the terminal and the pages alike."""

import re
from collections import defaultdict
from collections.abc import Iterator
from statistics import geometric_mean

from . import ranking
from .figures import goal, is_large, mebibytes, speedup
from .model import Target
from .suites import SUITES

#: On a GPU: the least speed-ups over PyG's fastest and eager forms, and the most MiB.
LAYER_GOALS = 2, 5, 300


def failures(run: dict) -> list[str]:
    found = [f"{row['key']}: {row['failure']}" for row in run["rows"] if row["failure"]]
    probes = run["first_call"].items()
    return found + [f"first call, {state}: {probe['error']}" for state, probe in probes if "error" in probe]


def _group(target: Target, rows: list[dict], by_key: dict[str, dict]) -> Iterator[str]:
    if speedups := {row["key"]: speedup(row) for row in rows if speedup(row)}:
        mean, worst = geometric_mean(speedups.values()), min(speedups, key=speedups.get)
        yield f"{mean:.2f}x the fastest peer{goal(mean, target.mean_speedup)}"
        yield f"worst {speedups[worst]:.2f}x on {worst}{goal(speedups[worst], target.least_speedup)}"
    if target.large:
        floors = {row["key"]: row["us"] / row["floor"] for row in rows}
        worst = max(floors, key=floors.get)
        yield f"{geometric_mean(floors.values()):.2f} floors"
        yield f"most {floors[worst]:.2f} on {worst}{goal(floors[worst], target.most_floors, most=True)}"
    if target.against:
        template, most = target.against
        ratios = {}
        for row in rows:
            if other := by_key.get(template.format(case=row["key"].partition("/")[0])):
                sizes = other["bytes"] / row["bytes"] if target.per_byte else 1
                ratios[f"{other['key']} on {row['key']}"] = row["us"] / other["us"] * sizes
        if ratios:
            worst = max(ratios, key=ratios.get)
            yield f"at most {ratios[worst]:.2f} times {worst}{goal(ratios[worst], most, most=True)}"


def _groups(run: dict) -> Iterator[str]:
    by_key = {row["key"]: row for row in run["rows"] if "us" in row}
    groups = [("headline", target) for target in SUITES[run["suite"]].targets[run["kind"]]]
    groups += [("held-out", Target("Held-out rows", "")), ("graph", Target("Real graph", ""))]
    for section, target in groups:
        rows = [row for key, row in by_key.items() if row["section"] == section and re.search(target.pattern, key)]
        rows = [row for row in rows if is_large(row) == target.large]
        if rows and (parts := list(_group(target, rows, by_key))):
            yield f"{target.name} ({len(rows)}): {', '.join(parts)}"


def _layers(run: dict) -> Iterator[str]:
    fastest, eager, most = LAYER_GOALS if run["kind"] == "gpu" else (None, None, None)
    for row in filter(lambda row: row["section"] == "layers" and speedup(row), run["rows"]):
        parts = [f"{speedup(row):.2f}x PyG's fastest form{goal(speedup(row), fastest)}"]
        if us := row["peers"].get("pyg eager", {}).get("us"):
            parts.append(f"{us / row['us']:.2f}x its eager form{goal(us / row['us'], eager)}")
        if "peak" in row:
            parts.append(f"{mebibytes(row)} MiB{goal(row['peak'] / 2**20, most, most=True)}")
        yield f"{row['key']}: {', '.join(parts)}"


def _scratch(rows: list[dict]) -> Iterator[str]:
    bounded = [row for row in rows if "scratch" in row and row["scratch_bound"]]
    if shares := {row["key"]: row["scratch"] / row["scratch_bound"] for row in bounded}:
        worst, over = max(shares, key=shares.get), sum(share > 1 for share in shares.values())
        yield f"Scratch: at most {shares[worst]:.0%} of its bound, on {worst}; {over} rows over"


def _first_calls(run: dict) -> Iterator[str]:
    for state, probe in run["first_call"].items():
        if "seconds" in probe:
            imports = ", ".join(f"{module} {seconds:.2f} s" for module, seconds in probe["imports"].items())
            key = SUITES[run["suite"]].first_call
            yield f"First call of {key}, {state} cache: {probe['seconds']:.2f} s, after importing {imports}"


def _other_arrays(rows: list[dict]) -> Iterator[str]:
    ratios = defaultdict(list)
    for row in rows:
        for name, found in row["arrays"].items():
            if "us" in found and "us" in row:
                size = "large" if is_large(row) else "small"
                ratios[f"{name} {size}"].append(found["us"] / row["us"])
    if ratios:
        parts = (f"{name} {geometric_mean(values):.2f}" for name, values in sorted(ratios.items()))
        yield f"Time on other arrays over the time on tensors: {', '.join(parts)}"


def peer_errors(run: dict) -> list[str]:
    """One line for each peer that raised, with its first error."""
    errors = defaultdict(list)
    for row in run["rows"]:
        for name, peer in row["peers"].items():
            if "error" in peer:
                errors[name].append(f"{row['key']}: {peer['error']}")
    return [f"{name} raised on {len(found)} rows, first {found[0]}" for name, found in errors.items()]


def summary(run: dict) -> list[str]:
    if SUITES[run["suite"]].ranked:
        return list(ranking.lines(run))
    return [*_layers(run), *_groups(run), *_scratch(run["rows"]), *_first_calls(run), *_other_arrays(run["rows"])]
