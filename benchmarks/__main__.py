"""Check segarray's results, time it beside every installed peer and the copy floor, and write the tables."""

import argparse
import re
import sys
import warnings
from pathlib import Path

import torch

from . import report, results
from .libraries import PEERS
from .pages import DOCS, write_page
from .plan import Plan
from .run import hardware, run_suite
from .suites import SUITES
from .summary import failures


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add("--suite", nargs="+", choices=SUITES, default=list(SUITES), help="default: all")
    add("--device", choices=("cuda", "cpu"), help="default: cuda if there is a GPU")
    add("--rows", choices=("gpu", "cpu"), help="the set of rows and peers; default: the device's own")
    add("--scale", type=float, default=1.0, help="shrink or grow the inputs by this factor")
    add("--only", type=re.compile, metavar="REGEX", help='rows whose "case/column" matches, or "first-call"')
    add("--peers", nargs="+", choices=PEERS, default=list(PEERS), help="default: all that are installed")
    add("--no-peers", dest="peers", action="store_const", const=[], help="time only segarray and the floor")
    add("--peers-from", type=Path, nargs="+", metavar="PATH", help="time only segarray, beside these saved peers")
    add("--seed", type=int, default=Plan.seed, help="the seed of the sweep's cases")
    add("--cases", type=int, default=Plan.count, help="the number of the sweep's cases")
    add("--graph", type=Path, metavar="PATH", help="add rows for a graph: an .npz with dst, src and num_nodes")
    add("--profile", action="store_true", help="also list the device time of each segarray kernel")
    add("--json", type=Path, metavar="PATH", help="save the results here after every row")
    add("--from-json", type=Path, nargs="+", metavar="PATH", help="write the tables from saved results")
    add("--docs", type=Path, metavar="DIR", help="write the tables here, even those of a partial run")
    return parser


def _plans(options: argparse.Namespace) -> list[Plan]:
    device = options.device or ("cuda" if torch.cuda.is_available() else "cpu")
    kind = options.rows or ("gpu" if device == "cuda" else "cpu")
    only = options.only.pattern if options.only else ""
    peers = () if options.peers_from else tuple(options.peers)
    rest = kind, device, options.scale, options.graph, options.seed, options.cases, only, peers
    plans = [Plan(suite, *rest) for suite in options.suite]
    return [plan for plan in plans if plan.cases() or plan.wants_first_call()]


def _borrowed(plan: Plan, paths: list[Path] | None) -> dict[str, dict]:
    if not paths:
        return {}
    for run in results.load(paths):
        if (run["suite"], run["kind"], run["hardware"]) == (plan.suite, plan.kind, hardware(plan.device)):
            return {row["key"]: row for row in run["rows"]}
    raise SystemExit(f"--peers-from has no run of {plan.suite} on {hardware(plan.device)}")


def main(arguments: list[str] | None = None) -> int:
    parser = _parser()
    options = parser.parse_args(arguments)
    for path in filter(None, [options.graph, *(options.from_json or ()), *(options.peers_from or ())]):
        if not path.is_file():
            parser.error(f"no such file: {path}")
    if options.from_json:
        runs, full = results.load(options.from_json), True
        for run in runs:
            print(report.closing(run))
    else:
        runs, plans = [], _plans(options)
        if not plans:
            parser.error("--only matches no row")
        full = not (options.only or options.rows) and options.scale == 1 and options.peers == list(PEERS)
        full = full and options.cases >= Plan.count
        for plan in plans:
            runs.append({})
            borrowed = _borrowed(plan, options.peers_from)
            run_suite(plan, options.profile, borrowed, runs[-1], lambda: results.save(runs, options.json))
            print(report.closing(runs[-1]), flush=True)
    for run in runs:
        if (full or options.docs) and not failures(run) and not run.get("borrowed"):
            print("Wrote", write_page(run, options.docs or DOCS))
    return int(any(map(failures, runs)))


if __name__ == "__main__":
    # Peers warn of their beta features at length.
    warnings.simplefilter("ignore")
    sys.exit(main())
