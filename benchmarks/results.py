"""Runs as JSON files."""

import json
from pathlib import Path


def save(runs: list[dict], path: Path | None) -> None:
    if path:
        path.parent.mkdir(parents=True, exist_ok=True)
        # Replaced whole, so that a kill cannot leave half a file.
        draft = path.with_name(f"{path.name}.tmp")
        draft.write_text(json.dumps(runs))
        draft.replace(path)


def load(paths: list[Path]) -> list[dict]:
    """One run for each suite and device. A row measured again in a later file replaces the earlier one."""
    merged = {}
    for run in (run for path in paths for run in json.loads(path.read_text())):
        if earlier := merged.get((run["suite"], run["kind"])):
            if earlier["hardware"] != run["hardware"]:
                raise SystemExit(f"cannot merge runs on {earlier['hardware']} and {run['hardware']}")
            run["rows"] = list({row["key"]: row for row in earlier["rows"] + run["rows"]}.values())
            run["commands"] = list(dict.fromkeys(earlier["commands"] + run["commands"]))
            run["borrowed"] = run.get("borrowed") or earlier.get("borrowed")
            run["first_call"] = run["first_call"] or earlier["first_call"]
        merged[run["suite"], run["kind"]] = run
    return list(merged.values())
