"""What `vpr-audit map` does."""

import json
from argparse import Namespace
from datetime import datetime, timezone

from vpr_audit_ros.maps.export import export_map
from vpr_audit_ros.maps.info import describe_map, size_of_map
from vpr_audit_ros.settings import Settings
from vpr_audit_ros.types import SECOND


def run(arguments: Namespace, settings: Settings) -> None:
    {"info": info, "export": export, "prune": prune}[arguments.action](arguments, settings)


def info(arguments: Namespace, _: Settings) -> None:
    found = describe_map(arguments.map)
    if arguments.json:
        print(json.dumps(found))
        return
    print(f"format: {found['format']}", f"describer: {found['describer']}", sep="\n")
    print(f"size: {found['bytes'] / 1e6:.1f} MB", f"odometry: {'yes' if found['has_odometry'] else 'no'}", sep="\n")
    print(f"keyframes: {found['keyframes']}", f"closures: {found['closures']}", f"runs: {len(found['runs'])}", sep="\n")
    for each in found["runs"]:
        start = datetime.fromtimestamp(each["first_stamp"] // SECOND, timezone.utc)
        seconds = (each["last_stamp"] - each["first_stamp"]) / SECOND
        print(
            f"  {each['run']}: {each['keyframes']} keyframes, {each['closures']} closures, "
            f"{seconds:.0f} s from {start:%Y-%m-%d %H:%M:%S} UTC"
        )


def export(arguments: Namespace, settings: Settings) -> None:
    print(f"Wrote {export_map(arguments.map, arguments.out, settings)} keyframes to {arguments.out}.")


def prune(arguments: Namespace, settings: Settings) -> None:
    from vpr_audit_ros.maps.prune import prune_map  # late, as the other two need not wait for torch

    done = prune_map(arguments.map, settings, arguments.run, arguments.redundant, arguments.force, arguments.dry_run)
    if arguments.dry_run:
        print(f"Would drop {done.dropped} keyframes, and leave {done.left}.")
    else:
        print(f"Dropped {done.dropped} keyframes. {done.left} are left, in {size_of_map(arguments.map) / 1e6:.1f} MB.")
    if done.spared:
        print(
            f"{done.spared} keyframes of the named runs stay, as other runs kept no copy of those places. "
            "--force drops them too."
        )
