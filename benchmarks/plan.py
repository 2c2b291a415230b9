"""What one run of one suite covers. A plan can be pickled, so other processes can find the same rows."""

import gc
import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch

from .libraries import ARRAYS, PEERS, available
from .model import Call, Case, Draw, Row
from .suites import SUITES


@dataclass(frozen=True)
class Plan:
    suite: str
    #: Which rows and peers: those meant for the "gpu" or for the "cpu".
    kind: str
    #: Where the tensors are: "cuda" or "cpu".
    device: str
    scale: float = 1.0
    only: str = ""
    peers: tuple[str, ...] = tuple(PEERS)
    graph: Path | None = None

    def cases(self) -> list[Case]:
        cases = [
            replace(case, rows=[row for row in case.rows if re.search(self.only, case.key(row))])
            for case in SUITES[self.suite].cases(self.kind, self.graph)
        ]
        return [case for case in cases if case.rows]

    def inputs(self, case: Case) -> Any:
        # Hand back the last case's memory, which JAX and CuPy cannot take from torch's pool.
        gc.collect()
        torch.cuda.empty_cache()
        # What is left belongs to the libraries, and scanning it again would land in the timings.
        gc.freeze()
        return case.make(Draw(self.device, self.scale))

    def peers_of(self, row: Row) -> list[Call]:
        return [peer for peer in row.peers if peer.library in self.peers and available(peer.library, self.kind)]

    def arrays(self) -> list[str]:
        names = [name for name in ARRAYS if available(name, "gpu" if self.device == "cuda" else "cpu")]
        return [name for name in names if name != "JAX" or "jax" in self.peers]

    def wants_first_call(self) -> bool:
        return bool(re.search(self.only, "first-call") if self.only else self.peers)

    def command(self) -> str:
        words = ["python -m benchmarks --suite", self.suite, "--device", self.device]
        words += ["--rows", self.kind] if (self.kind == "gpu") != (self.device == "cuda") else []
        words += ["--scale", str(self.scale)] if self.scale != 1 else []
        words += ["--only", f"'{self.only}'"] if self.only else []
        words += ["--graph", self.graph.name] if self.graph else []
        if self.peers != tuple(PEERS):
            words += ["--peers", *self.peers] if self.peers else ["--no-peers"]
        return " ".join(words)
