"""`play` and `demo`: the three nodes as processes, a player, and a log of what they publish."""

import logging
import sys
import time
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Any

import rclpy
from rclpy.executors import SingleThreadedExecutor
from rclpy.parameter import Parameter
from rclpy.signals import SignalHandlerOptions
from tqdm import tqdm

from vpr_audit_ros import msg
from vpr_audit_ros.audit.judges.base import judge_name
from vpr_audit_ros.errors import AuditError
from vpr_audit_ros.evaluation.datasets import Recording
from vpr_audit_ros.evaluation.run_log import RunLog
from vpr_audit_ros.gate.gate import REFUSALS
from vpr_audit_ros.nodes.base import AuditNode
from vpr_audit_ros.nodes.convert import read_closure, read_event, read_verdict
from vpr_audit_ros.nodes.qos import CLOSURES, EVENTS, RELIABLE
from vpr_audit_ros.nodes.replay.player import Player
from vpr_audit_ros.nodes.replay.processes import NodeProcesses, isolate_ros
from vpr_audit_ros.settings import Settings
from vpr_audit_ros.sources.base import Source
from vpr_audit_ros.sources.from_ros import read_candidate, read_stamp
from vpr_audit_ros.types import Closure, GateEvent, GateState, KeyframeRef, Verdict

log = logging.getLogger(__name__)


class _Recorder:
    """Topics arrive in no fixed order, so a message waits until its candidate and its frame's name are known."""

    def __init__(
        self, node: AuditNode, run_log: RunLog, show_verdicts: bool, on_closure: Callable[[Closure], None]
    ) -> None:
        self._run_log, self._show_verdicts, self._on_closure = run_log, show_verdicts, on_closure
        self._waiting: list[tuple[str, Callable[[], None]]] = []
        self._closures: deque[Closure] = deque()
        """These keep the gate's order."""
        node.create_subscription(
            msg.Candidate, "candidates", lambda message: run_log.add_candidate(read_candidate(message)), RELIABLE
        )
        node.create_subscription(msg.Verdict, "verdicts", self._hear_verdict, RELIABLE)
        node.create_subscription(msg.GateEvent, "gate_events", self._hear_event, EVENTS)
        node.create_subscription(msg.LoopClosure, "loop_closures", self._hear_closure, CLOSURES)

    def catch_up(self) -> bool:
        """Whether nothing is left waiting."""
        waiting, self._waiting = self._waiting, []
        for name, apply in waiting:
            if self._is_known(name):
                apply()
            else:
                self._waiting.append((name, apply))
        while self._closures and self._is_known(self._closures[0].candidate_id):
            self._run_log.add_closure(self._closures.popleft())
        return not (self._waiting or self._closures)

    def is_complete(self) -> bool:
        rows = self._run_log.rows.values()
        return self.catch_up() and all(row.forwarded == (row.state == GateState.FORWARDED) for row in rows)

    def _is_known(self, candidate_id: str) -> bool:
        row, run_log = self._run_log.rows.get(candidate_id), self._run_log
        return row is not None and bool(run_log.frames_at or row.query in run_log.names)

    def _hear_verdict(self, message: msg.Verdict) -> None:
        self._waiting.append((message.candidate_id, partial(self._add_verdict, read_verdict(message))))

    def _hear_event(self, message: msg.GateEvent) -> None:
        event = read_event(message)
        self._waiting.append((event.candidate_id, partial(self._add_event, event)))

    def _hear_closure(self, message: msg.LoopClosure) -> None:
        closure = read_closure(message)
        self._on_closure(closure)
        self._closures.append(closure)

    def _add_verdict(self, verdict: Verdict) -> None:
        self._run_log.add_verdict(verdict)
        self._show(verdict.candidate_id, verdict.outcome.name, verdict.reasoning)

    def _add_event(self, event: GateEvent) -> None:
        self._run_log.add_event(event)
        if event.code not in REFUSALS.values():  # those only repeat the verdict
            self._show(event.candidate_id, f"gate {event.state.name}", event.reason)

    def _show(self, candidate_id: str, what: str, why: str) -> None:
        if self._show_verdicts:
            row, name = self._run_log.rows[candidate_id], self._run_log.name
            query, reference = (name(end).rpartition("/")[2] for end in (row.query, row.reference))
            tqdm.write(f"{query} -> {reference}  {what}: {why}", sys.stdout)
            sys.stdout.flush()


def play_recording(recording: Recording, settings: Settings, show_verdicts: bool, real_time: bool) -> RunLog:
    source = recording.source
    if not real_time:  # the player waits for the judge, so no deadline or queue limit should ever cost a candidate
        settings = settings.changed(deadline=3600, queue_size=max(settings.queue_size, settings.max_candidates))
    parameters: dict[str, Any] = settings.model_dump(exclude_defaults=True)
    run_log = RunLog(settings, str(source.path), source.length)
    run_log.judge, run_log.real_time = judge_name(settings), real_time
    run_log.frames_at, run_log.earlier = recording.frames, recording.earlier
    isolate_ros()
    with NodeProcesses(parameters) as processes:
        log.info("starting the nodes, with the judge %s", run_log.judge)
        for name in ("retrieval_node", "auditor_node", "gate_node"):
            processes.start(name)
        rclpy.init(args=[], signal_handler_options=SignalHandlerOptions.NO)
        overrides = [Parameter(name, value=value) for name, value in parameters.items()]
        node = AuditNode("player", namespace=processes.namespace, parameter_overrides=overrides)
        try:
            _replay(node, processes, source, run_log, show_verdicts)
        except KeyboardInterrupt:
            run_log.interrupted = True
        finally:
            node.destroy_node()
            rclpy.shutdown()
    source.require_a_usable_frame()
    return run_log


def _replay(node: AuditNode, processes: NodeProcesses, source: Source, run_log: RunLog, show_verdicts: bool) -> None:
    def time_closure(closure: Closure) -> None:
        if run_log.real_time and (sent := player.sent.get(closure.query.stamp)):
            run_log.closure_delays.append(time.monotonic() - sent[1])

    executor, recorder = SingleThreadedExecutor(), _Recorder(node, run_log, show_verdicts, time_closure)
    executor.add_node(node)

    def pause(seconds: float) -> None:
        executor.spin_once(seconds)
        recorder.catch_up()
        processes.require_alive()
        if node.counts["faults"]:  # the results would silently lack a candidate
            raise AuditError("a message from the nodes could not be recorded; the cause is above")
        state, message = player.statuses.get("auditor", ("", ""))
        if state == "judge unavailable":
            raise AuditError(message)

    player = Player(node, source, pause)
    frames = player.play_in_real_time(with_retrieval=True) if run_log.real_time else player.play()
    for name, report in tqdm(frames, "playing", source.length, unit="frame", leave=False):
        if report.run:
            run_log.add_keyframe(KeyframeRef(report.run, report.keyframe_id, read_stamp(report.stamp)), name)
    player.wait(lambda: False, 0.3)  # the recorder's copies of the last messages may lag the player's
    player.wait(recorder.is_complete, 10)
    if run_log.real_time:
        share = f"{player.reached} of {source.length}"
        run_log.notes.append(f"Played in real time. Retrieval had time to look at {share} frames.")
