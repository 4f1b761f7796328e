"""What a stored map holds."""

import contextlib
from collections import Counter
from pathlib import Path
from typing import Any

from vpr_audit_ros.maps.store import FORMAT, KeyframeStore
from vpr_audit_ros.types import KeyframeRef


def describe_map(folder: Path) -> dict[str, Any]:
    with contextlib.closing(KeyframeStore(str(folder), None, read_only=True)) as store:
        entries, closures = store.entries(), Counter(closure.query.run for closure in store.closures)
    runs: dict[str, list[KeyframeRef]] = {}
    for entry in entries:
        runs.setdefault(entry.ref.run, []).append(entry.ref)
    return {
        "format": int(store.made_with.get("format version", FORMAT)),
        "describer": store.made_with.get("describer", "none"),
        "bytes": size_of_map(folder),
        "keyframes": len(entries),
        "closures": closures.total(),
        "has_odometry": (folder / "odometry.sqlite").exists(),
        "runs": [
            {
                "run": run,
                "keyframes": len(refs),
                "closures": closures[run],
                "first_stamp": refs[0].stamp,
                "last_stamp": refs[-1].stamp,
            }
            for run, refs in runs.items()
        ],
    }


def size_of_map(folder: Path) -> int:
    return sum(file.stat().st_size for file in folder.glob("*.sqlite*"))
