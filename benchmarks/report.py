"""What a run prints. It is terse so that a whole suite fits in a short log; the JSON has everything."""

from . import ranking
from .figures import fastest_peer, is_large, mebibytes, number, speedup
from .suites import SUITES
from .summary import failures, peer_errors, summary

_MOST_PROBLEMS = 6
_WORST_LARGE, _WORST_SMALL = 25, 8


def heading(run: dict) -> str:
    return (
        f"== {run['suite']} on {run['hardware']}: copy {run['bandwidth'] / 1e3:,.0f} GB/s, "
        f"warm-up {run['warm_up_seconds']:.0f} s\n"
        "row, us, floors (f), speed-up (x) over the fastest peer and its us, scratch MB (! if over its bound)"
    )


def row_line(row: dict) -> str:
    parts = [row["key"]]
    if "us" in row:
        parts += [number(row["us"]), f"{row['us'] / row['floor']:.2f}f"]
    if speedup(row):
        name, peer = fastest_peer(row)
        parts += [f"{speedup(row):.2f}x", name.split()[0], number(peer["us"])]
    if row.get("scratch", 0) >= 1e6:
        over = row["scratch_bound"] and row["scratch"] > row["scratch_bound"]
        parts.append(f"{row['scratch'] / 1e6:.0f}MB{'!' if over else ''}")
    if row["section"] == "layers":
        forms = ({"segarray": row} | row["peers"]).items()
        parts += [f"[{name} {number(x['us'])} us {mebibytes(x) or '?'} MiB]" for name, x in forms if "us" in x]
    parts += [f"{name}={number(found['us'])}" for name, found in row["arrays"].items() if "us" in found]
    return " ".join([*parts, "FAILED", row["failure"][:48]] if row["failure"] else parts)


def profile_line(row: dict) -> str:
    if row["section"] == "layers":
        kernels = (f"{us:6.1f} {name.removeprefix('void ')[:70]}" for name, us in row["kernels"].items())
        return "\n".join([f"{row['key']}: {sum(row['kernels'].values()):.0f} us in kernels", *kernels])
    kernels = (f"{name.removeprefix('void ')[:20]}={us:.0f}" for name, us in row["kernels"].items())
    return f"{row['key']}: {' '.join(kernels)}"


def _capped(prefix: str, lines: list[str], width: int) -> list[str]:
    more = [f"and {len(lines) - _MOST_PROBLEMS} more"] if len(lines) > _MOST_PROBLEMS else []
    return [f"{prefix} {line[:width]}" for line in lines[:_MOST_PROBLEMS] + more]


def _ranking(run: dict) -> list[str]:
    rows, lines = ranking.ranked(run["rows"]), []
    for tag in ranking.TAGS:
        groups = (f"{name} {mean} ({count})" for name, count, mean, *_ in ranking.by_tag(run, tag) if mean)
        lines.append(f"Large, by {tag}: {', '.join(groups)}")
    large, small = list(filter(is_large, rows)), [row for row in rows if not is_large(row)]
    lines += ["Worst large cases:", *map(row_line, large[:_WORST_LARGE])]
    return [*lines, "Worst small cases:", *map(row_line, small[:_WORST_SMALL])]


def closing(run: dict) -> str:
    lines = [f"-- {run['suite']}: {len(run['rows'])} rows in {run.get('seconds', 0):.0f} s", *summary(run)]
    lines += ["The peers' times come from an earlier run."] if run.get("borrowed") else []
    lines += _ranking(run) if SUITES[run["suite"]].ranked else []
    if timed := [row for row in run["rows"] if "first_us" in row]:
        slowest = max(timed, key=lambda row: row["first_us"])
        lines.append(f"Slowest first call in the run: {slowest['first_us'] / 1e6:.2f} s on {slowest['key']}")
    return "\n".join(lines + _capped("Peer", peer_errors(run), 160) + _capped("FAILED", failures(run), 240))
