"""What one run of one suite covers. A plan can be pickled, so other processes can find the same rows."""

import gc
import re
from dataclasses import dataclass, replace
from typing import Any

from .libraries import ARRAYS, PEERS, available, release_memory
from .model import Call, Case, Draw, Row, Selection
from .suites import SUITES
from .timing import BRIEF, Pace


@dataclass(frozen=True)
class Plan(Selection):
    only: str = ""
    peers: tuple[str, ...] = tuple(PEERS)

    @property
    def isolated(self) -> bool:
        return SUITES[self.suite].brief and self.kind == "gpu"

    @property
    def pace(self) -> Pace:
        return BRIEF if SUITES[self.suite].brief else Pace()

    def cases(self) -> list[Case]:
        cases = [
            replace(case, rows=[row for row in case.rows if re.search(self.only, case.key(row))])
            for case in SUITES[self.suite].cases(self)
        ]
        return [case for case in cases if case.rows]

    def inputs(self, case: Case) -> Any:
        release_memory()
        # What is left belongs to the libraries, and scanning it again would land in the timings.
        gc.freeze()
        return case.make(Draw(self.device, self.scale))

    def peers_of(self, row: Row) -> list[Call]:
        return [peer for peer in row.peers if peer.library in self.peers and available(peer.library, self.kind)]

    def arrays(self) -> list[str]:
        names = [name for name in ARRAYS if available(name, "gpu" if self.device == "cuda" else "cpu")]
        return [name for name in names if name != "JAX" or "jax" in self.peers]

    def wants_first_call(self) -> bool:
        wanted = re.search(self.only, "first-call") if self.only else self.peers
        return bool(wanted and SUITES[self.suite].first_call)

    def command(self) -> str:
        words = ["python -m benchmarks --suite", self.suite, "--device", self.device]
        words += ["--rows", self.kind] if (self.kind == "gpu") != (self.device == "cuda") else []
        words += ["--seed", str(self.seed), "--cases", str(self.count)] if SUITES[self.suite].ranked else []
        words += ["--scale", str(self.scale)] if self.scale != 1 else []
        words += ["--only", f"'{self.only}'"] if self.only else []
        words += ["--graph", self.graph.name] if self.graph and not SUITES[self.suite].ranked else []
        if self.peers != tuple(PEERS):
            words += ["--peers", *self.peers] if self.peers else ["--no-peers"]
        return " ".join(words)
