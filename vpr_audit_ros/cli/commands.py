"""The commands that run on a recording: demo, play and eval."""

import dataclasses
import logging
import shutil
from argparse import Namespace
from pathlib import Path
from typing import Any, TypeVar

from vpr_audit_ros.demo import drive
from vpr_audit_ros.errors import AuditError
from vpr_audit_ros.evaluation import baselines
from vpr_audit_ros.evaluation.datasets import (
    Dataset,
    RecordedCandidates,
    Recording,
    TwoFolders,
    open_recording,
)
from vpr_audit_ros.evaluation.pair_lists import LabelledPairs
from vpr_audit_ros.evaluation.report.sentences import blocked_counts, headline, metres, shares
from vpr_audit_ros.evaluation.results import conclude, write_results
from vpr_audit_ros.evaluation.run_log import RunLog
from vpr_audit_ros.evaluation.runner import Evaluation
from vpr_audit_ros.evaluation.truth import Truth
from vpr_audit_ros.evaluation.truth_files import TruthOptions, load_truth, without_unjudged
from vpr_audit_ros.settings import Settings
from vpr_audit_ros.sources.base import Inputs, Source
from vpr_audit_ros.sources.opening import open_source
from vpr_audit_ros.storage.cache import Cache
from vpr_audit_ros.storage.output_files import make_folder

log = logging.getLogger(__name__)

T = TypeVar("T", Inputs, TruthOptions)


def run(arguments: Namespace, variants: list[Settings]) -> None:
    if arguments.command == "eval":
        evaluate(arguments, variants)
    else:
        {"demo": demo, "play": play}[arguments.command](arguments, variants[0])


def evaluate(arguments: Namespace, variants: list[Settings]) -> None:
    dataset = _open_dataset(arguments, variants[0])
    _take_matches(dataset, arguments, variants[0])
    truth = _truth_of(dataset, _options(TruthOptions, arguments))
    names = (
        None
        if arguments.baselines is None
        else [name for name in arguments.baselines.lower().split(",") if name != "none"]
    )
    if unknown := set(names or ()) - set(baselines.NAMES):
        raise AuditError(f"unknown baseline '{unknown.pop()}'; there are {', '.join(baselines.NAMES)}")
    make_folder(arguments.out)
    cache = Cache(arguments.cache or arguments.out / "cache")
    scorers = baselines.Baselines(names if truth else [], arguments.superpoint_model, cache)
    if not isinstance(dataset, RecordedCandidates):  # those carry their own depth
        variants = [_fit_to_source(settings, dataset.source) for settings in variants]
    elif dataset.source.odometry:
        variants = [settings.changed(use_odom=True) for settings in variants]
    results = Evaluation(dataset, truth, scorers, cache, arguments.paper_protocol).compare(variants, arguments.out)
    _print_results(results, arguments.out)


def play(arguments: Namespace, settings: Settings) -> None:
    recording = Recording(open_source(arguments.source, _options(Inputs, arguments), settings), settings.map_path)
    _take_matches(recording, arguments, settings)
    truth = _truth_of(recording, _options(TruthOptions, arguments))
    if arguments.out:
        make_folder(arguments.out)
    run_log = _play_live(recording, settings, show_verdicts=True, real_time=arguments.real_time)
    results, maps = conclude(run_log, truth, recording.queries, recording.source)
    if arguments.out:
        write_results(arguments.out, run_log, results, maps)
    _print_results(results, arguments.out)
    if run_log.interrupted:
        raise KeyboardInterrupt


def demo(arguments: Namespace, settings: Settings) -> None:
    bag = arguments.out / "simulated_building"
    make_folder(arguments.out)
    shutil.rmtree(bag, ignore_errors=True)
    drive.write_bag(bag, arguments.seed)
    recording = Recording(open_source(bag, drive.INPUTS, settings))
    truth = _truth_of(recording, drive.TRUTH)
    assert truth is not None
    log.info("The first lap passes look-alike corridors, so the gate will warn that it blocks everything there.")
    run_log = _play_live(recording, settings.changed(map_path="", map_read_only=False), show_verdicts=False)
    run_log.notes.append("The building is simulated: a robot drives round it twice, the second time in other light.")
    results, maps = conclude(run_log, truth, recording.queries, recording.source)
    results["look_alikes"] = drive.look_alike_counts(run_log, truth)
    for kind, count in results["look_alikes"].items():
        corridors = f"the two {kind.replace('_', ' ')} corridors"
        run_log.notes.append(
            f"Between {corridors}, retrieval proposed {count['proposed']} false closures "
            f"and {count['forwarded']} got through."
        )
    write_results(arguments.out, run_log, results, maps)
    _print_results(results, arguments.out)
    if run_log.interrupted:
        raise KeyboardInterrupt


def _options(kind: type[T], arguments: Namespace) -> T:
    return kind(**{field.name: getattr(arguments, field.name) for field in dataclasses.fields(kind)})


def _truth_of(dataset: Dataset, options: TruthOptions) -> Truth | None:
    source = dataset.bag or dataset.source
    truth = dataset.truth or load_truth(options, dataset.queries, dataset.references, source, dataset.earlier)
    return without_unjudged(truth, options.unjudged, dataset.queries, dataset.references) if options.unjudged else truth


def _open_dataset(arguments: Namespace, settings: Settings) -> Dataset:
    folders = [arguments.queries, arguments.references]
    if sum([bool(arguments.source), any(folders), bool(arguments.pairs)]) != 1 or any(folders) != all(folders):
        raise AuditError("eval takes one input: a bag or folder, or --queries with --references, or --pairs")
    if arguments.source:
        return open_recording(arguments.source, _options(Inputs, arguments), settings)
    if _options(Inputs, arguments) != Inputs():
        raise AuditError(
            "topics, depth, odometry and a frame rate belong to one bag or folder, not to --queries or --pairs"
        )
    return LabelledPairs(arguments.pairs, arguments.image_root) if arguments.pairs else TwoFolders(*folders)


def _take_matches(dataset: Dataset, arguments: Namespace, settings: Settings) -> None:
    if arguments.matches or settings.recognizer == "matches":
        dataset.use_matches(arguments.matches, settings)


def _fit_to_source(settings: Settings, source: Source) -> Settings:
    if source.matches is not None:
        settings = settings.changed(recognizer="matches")
    elif settings.recognizer != "builtin":
        raise AuditError(f"replaying images needs --matches or the builtin recognizer, not '{settings.recognizer}'")
    if settings.use_depth and not source.has_depth:
        raise AuditError("use_depth is set, so give --depth-topic, --depth-dir, --right-topic or --right-dir")
    if settings.use_odom and not source.odometry:
        raise AuditError("use_odom is set, so give --odom-topic or --odometry")
    settings = settings.changed(odom_frame="", camera_mounting="", depth_scale=0)  # the source has applied these
    return settings.changed(use_depth=source.has_depth, stereo=source.is_stereo, use_odom=bool(source.odometry))


def _play_live(recording: Recording, settings: Settings, show_verdicts: bool, real_time: bool = False) -> RunLog:
    try:
        from vpr_audit_ros.nodes.replay.session import play_recording
    except ImportError as error:
        raise AuditError(f"this command needs ROS 2 and the built package ({error}); use ./run, or eval") from None
    return play_recording(recording, _fit_to_source(settings, recording.source), show_verdicts, real_time)


def _print_results(results: dict[str, Any], out: Path | None) -> None:
    summary = results["summary"]
    print(f"Judge: {results['judge']}", *results["notes"], headline(results), sep="\n")
    if blocked := blocked_counts(summary):
        print(blocked)
    for each in results.get("comparison", [results]):
        run_name, forwarded = f"{each['describer']}, {each['judge']}", each["summary"]["forwarded"]
        print(f"{run_name}: forwarded {forwarded}  {shares(each['summary'])}".rstrip())
    if delay := summary.get("closure_delay"):
        print(f"A closure came {delay['median']:.1f} s after its frame (median), and at worst {delay['worst']:.1f} s.")
    if errors := {name: metres(error) for name, error in summary.get("trajectory_error", {}).items()}:
        print(
            f"Trajectory error: {errors['odometry']} from odometry alone, {errors['ungated']} with every candidate, "
            f"{errors['gated']} with the gate, {errors['true_only']} with the true ones alone."
        )
    if out:
        print(f"Report: {out / 'report.html'}")
