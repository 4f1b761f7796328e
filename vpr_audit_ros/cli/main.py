"""The vpr-audit command line. Results go to standard output; logs and progress to standard error."""

import argparse
import itertools
import os
import signal
import sqlite3
import sys
from collections.abc import Sequence
from pathlib import Path

from vpr_audit_ros.bringup.startup import show_our_log
from vpr_audit_ros.bringup.topics import INPUT_TOPICS
from vpr_audit_ros.errors import REFUSED, AuditError
from vpr_audit_ros.settings import Settings, read_config

_COMMON = ("judge", "model", "url", "describer")
_RECORDINGS = "a bag, a video, an image folder, or a TUM RGB-D, EuRoC, KITTI odometry or 7-Scenes folder"
_LISTS = ("describer", "judge", "model")


def _path(text: str) -> Path:
    """A shell leaves the ~ of --out=~/results as it is."""
    return Path(os.path.expanduser(text))


def _positive(text: str) -> float:
    if not float(text) > 0:
        raise argparse.ArgumentTypeError("must be above 0")
    return float(text)


def _add_settings(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--config", type=_path, metavar="FILE", help="settings as YAML; options override it")
    others = parser.add_argument_group("other settings")
    for name, field in Settings.model_fields.items():
        switch = (
            {"nargs": "?", "const": "true", "metavar": "true|false"} if field.annotation is bool else {"metavar": "X"}
        )
        text = f"{field.description} (default: {field.default!r})"
        (parser if name in _COMMON else others).add_argument(f"--{name.replace('_', '-')}", help=text, **switch)  # type: ignore[arg-type]


def _add_inputs(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("input").add_argument
    add("--topic", default="", help="a bag's camera, if it has several")
    add("--depth-topic", default="", help="a bag's depth images: gives closures a pose")
    add("--camera-info-topic", default="", help="a bag's CameraInfo, if it has several")
    add("--right-topic", default="", help="a bag's right camera: gives closures a pose, as depth does")
    add("--right-camera-info-topic", default="", help="its CameraInfo; default: the one beside it")
    add("--odom-topic", default="", help="a bag's odometry, or /tf: tests closures against it")
    add("--depth-dir", default="", help="for an image folder: a 16-bit depth PNG for each image; see --depth-scale")
    add("--right-dir", default="", help="for an image folder: the right image for each image")
    add("--intrinsics", default="", metavar="FILE", help="a 3x3 matrix, a KITTI calib.txt, or ROS's or Kalibr's YAML")
    add("--odometry", default="", metavar="FILE", help="for an image folder: a TUM or KITTI pose for each image")
    add("--frame-rate", default="", metavar="HZ", help="for an image folder: its frames a second; default: 1")
    add(
        "--matches",
        default="",
        metavar="FILE",
        help="your own recognizer's: a CSV of query,reference, or a bag's topic",
    )
    add = parser.add_argument_group("ground truth").add_argument
    add("--ground-truth", default="", metavar="FILE", help="a CSV of pairs or positions, or a TUM or KITTI trajectory")
    add("--ground-truth-topic", default="", metavar="TOPIC", help="a bag's true poses, odometry or GPS fixes")
    add("--radius", type=_positive, metavar="METRES", help="frames this close are one place")
    add("--heading", type=_positive, metavar="DEGREES", help="and they must face the same way to within this")
    add("--unjudged-radius", type=_positive, metavar="METRES", help="pairs between --radius and this are left unjudged")
    add(
        "--unjudged",
        default="",
        metavar="FILE",
        help="a CSV of query,reference: pairs that are neither right nor wrong",
    )


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("vpr-audit", description="Audit loop closures before they reach the pose graph.")
    commands = parser.add_subparsers(dest="command", required=True)

    def command(name: str, text: str) -> argparse.ArgumentParser:
        return commands.add_parser(name, help=text, description=text, allow_abbrev=False)

    demo = command("demo", "the live nodes on a simulated building, with the geometric judge unless another is named")
    demo.add_argument("--out", type=_path, default=Path("out/demo"), metavar="DIR", help="default: out/demo")
    demo.add_argument("--seed", type=int, default=0)

    play = command("play", "the live nodes on a recording")
    play.add_argument("source", type=_path, help=_RECORDINGS)
    play.add_argument("--out", type=_path, metavar="DIR", help="write the closures, the verdicts and a report here")
    play.add_argument(
        "--real-time", action="store_true", help="at the recording's pace, as on a robot, without waiting for the judge"
    )
    _add_inputs(play)

    pair = command("pair", "one verdict on two images")
    pair.add_argument("images", type=_path, nargs=2, metavar="IMAGE")
    pair.add_argument("--json", action="store_true")
    pair.add_argument("--picture", type=_path, metavar="FILE", help="draw the pair and its matches, as PNG or JPEG")

    evaluate = command("eval", "offline evaluation; --describer, --judge and --model take comma-separated lists")
    evaluate.add_argument("source", type=_path, nargs="?", help=_RECORDINGS)
    evaluate.add_argument("--out", type=_path, required=True, metavar="DIR")
    evaluate.add_argument("--queries", type=_path, metavar="DIR")
    evaluate.add_argument("--references", type=_path, metavar="DIR")
    evaluate.add_argument("--pairs", type=_path, metavar="FILE", help="lines of 'path0 path1 0|1'")
    evaluate.add_argument("--image-root", type=_path, metavar="DIR", help="where the paths in --pairs start")
    evaluate.add_argument(
        "--paper-protocol", action="store_true", help="top-1, the judge alone, invalid replies accepted"
    )
    evaluate.add_argument(
        "--baselines", metavar="LIST", help="of l2,pa,sue,sift,superpoint, or none; default: all at hand"
    )
    evaluate.add_argument("--superpoint-model", default="magic-leap-community/superpoint", metavar="NAME")
    evaluate.add_argument("--cache", type=_path, metavar="DIR", help="default: the folder `cache` in --out")
    _add_inputs(evaluate)

    bench = command("bench", "audit latency beside the plain transformers recipe")
    bench.add_argument("--random-weights", default="", metavar="CONFIG_DIR", help="time a model built from its config")
    bench.add_argument("--repeats", type=int, default=2, choices=range(1, 101), metavar="N")
    bench.add_argument("--json", action="store_true")

    doctor = command("doctor", "check the machine, the judge and the topics, and say what keyframe rate they sustain")
    doctor.add_argument("images", type=_path, nargs="*", metavar="IMAGE", help="from your camera, for the self-test")
    for name, text in INPUT_TOPICS.items():
        doctor.add_argument(f"--{name.replace('_', '-')}-topic", default="", metavar="TOPIC", help=text)

    for each in commands.choices.values():
        _add_settings(each)
    _add_map_actions(command("map", "look into a stored map, export it, or thin it"))
    return parser


def _add_map_actions(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(dest="action", required=True)

    def action(name: str, text: str) -> argparse.ArgumentParser:
        each = actions.add_parser(name, help=text, description=text, allow_abbrev=False)
        each.add_argument("map", type=_path, metavar="MAP", help="the folder that map_path named")
        each.add_argument("--config", type=_path, metavar="FILE", help="the settings that the map was made with")
        return each

    action("info", "its runs, keyframes, size and format").add_argument("--json", action="store_true")
    export = action("export", "its images, poses and closures as JPEG, PNG, CSV and TUM files")
    export.add_argument("--out", type=_path, required=True, metavar="DIR", help="a new folder")
    add = action("prune", "drop runs, or keyframes that show a place again").add_argument
    add("--run", action="append", default=[], metavar="NAME", help="a run to drop; may be given several times")
    add("--redundant", action="store_true", help="drop each keyframe that closures show to be a copy of another")
    add("--force", action="store_true", help="with --run: also drop the keyframes that other runs rely on")
    add("--dry-run", action="store_true", help="only say what would be dropped")


def _variants(arguments: argparse.Namespace) -> list[Settings]:
    """One Settings, or for eval one for each combination in the lists."""
    values = ({"judge": "geometric"} if arguments.command == "demo" else {}) | (
        read_config(arguments.config) if arguments.config else {}
    )
    values |= {name: value for name in Settings.model_fields if (value := getattr(arguments, name)) is not None}
    lists = {name: str(values[name]).split(",") for name in _LISTS if name in values and arguments.command == "eval"}
    variants = [
        Settings.parse(values | dict(zip(lists, chosen, strict=True))) for chosen in itertools.product(*lists.values())
    ]
    for settings in variants:
        if settings.judge == "geometric" and arguments.model and all(each.judge == "geometric" for each in variants):
            raise AuditError("--model names a VLM, and the judge is geometric; add --judge vlm")
        if arguments.url and all(each.judge in ("vlm", "geometric") for each in variants):
            raise AuditError(f"--url is for the server judge, and the judge is {settings.judge}; add --judge server")
    return list(
        dict.fromkeys(each.changed(model=variants[0].model) if each.judge == "geometric" else each for each in variants)
    )


def _run(arguments: argparse.Namespace) -> None:
    """The imports are late, so that --help and a bad setting need not wait for torch."""
    if arguments.command == "map":
        from vpr_audit_ros.cli import map_commands

        map_commands.run(arguments, Settings.parse(read_config(arguments.config) if arguments.config else {}))
        return
    variants = _variants(arguments)
    if arguments.command == "doctor":
        from vpr_audit_ros.cli.doctor import Doctor

        Doctor(arguments, variants[0]).examine()
    elif arguments.command in ("pair", "bench"):
        from vpr_audit_ros.cli import judge_commands

        getattr(judge_commands, arguments.command)(arguments, variants[0])
    else:
        from vpr_audit_ros.cli import commands

        commands.run(arguments, variants)


def main(argv: Sequence[str] | None = None) -> int:
    arguments = _parser().parse_args(argv)
    show_our_log()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.default_int_handler)
    try:
        _run(arguments)
    except (AuditError, OSError, sqlite3.DatabaseError) as error:
        print(f"error: {error}", file=sys.stderr)
        return REFUSED
    except KeyboardInterrupt:
        print("interrupted", file=sys.stderr)
        return 130
    return 0
