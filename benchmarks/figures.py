"""The figures of one measured row."""

LARGE_FLOOR_US = 25


def number(value: float) -> str:
    return f"{value:,.0f}" if value >= 99.95 else f"{value:.1f}"


def mebibytes(found: dict) -> str:
    return number(found["peak"] / 2**20) if "peak" in found else ""


def is_large(row: dict) -> bool:
    return row["floor"] > LARGE_FLOOR_US


def fastest_peer(row: dict) -> tuple[str, dict] | None:
    timed = [(name, peer) for name, peer in row["peers"].items() if "us" in peer]
    return min(timed, key=lambda item: item[1]["us"], default=None)


def speedup(row: dict) -> float | None:
    peer = fastest_peer(row)
    return peer[1]["us"] / row["us"] if peer and "us" in row else None


def goal(value: float, wanted: float | None, most: bool = False) -> str:
    if wanted is None:
        return ""
    return f" [goal {wanted:.3g}: {'met' if (value <= wanted if most else value >= wanted) else 'MISSED'}]"
