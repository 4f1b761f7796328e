"""`play` and `demo`: the three nodes as processes, a player, and a record of what they publish."""

import logging
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import rclpy
from rclpy.executors import SingleThreadedExecutor
from rclpy.parameter import Parameter
from rclpy.signals import SignalHandlerOptions
from tqdm import tqdm

from vpr_audit_ros import msg
from vpr_audit_ros.audit.judge import judge_name
from vpr_audit_ros.errors import AuditError
from vpr_audit_ros.nodes.base import EVENTS, RELIABLE, AuditNode
from vpr_audit_ros.nodes.messages import read_verdict
from vpr_audit_ros.nodes.player import Player
from vpr_audit_ros.nodes.processes import NodeProcesses, isolate_ros
from vpr_audit_ros.offline.record import Record
from vpr_audit_ros.offline.sources import Source
from vpr_audit_ros.settings import Settings
from vpr_audit_ros.values import GateEvent, GateState, KeyframeRef, Outcome, Verdict
from vpr_audit_ros.wire import read_candidate, read_stamp

log = logging.getLogger(__name__)


class _Recorder:
    """Topics arrive in no fixed order, so a message waits until its candidate and its frame's name are known."""

    def __init__(self, node: AuditNode, record: Record, show_verdicts: bool) -> None:
        self._record, self._show_verdicts = record, show_verdicts
        self._waiting: list[tuple[str, Callable[[], None]]] = []
        node.create_subscription(
            msg.Candidate, "candidates", lambda message: record.add_candidate(read_candidate(message)), RELIABLE
        )
        node.create_subscription(msg.Verdict, "verdicts", self._hear_verdict, RELIABLE)
        node.create_subscription(msg.GateEvent, "gate_events", self._hear_event, EVENTS)

    def catch_up(self) -> bool:
        """Whether nothing is left waiting."""
        waiting, self._waiting, record = self._waiting, [], self._record
        for name, apply in waiting:
            if name in record.rows and record.rows[name].query in record.names:
                apply()
            else:
                self._waiting.append((name, apply))
        return not self._waiting

    def _hear_verdict(self, message: msg.Verdict) -> None:
        self._waiting.append((message.candidate_id, partial(self._add_verdict, read_verdict(message))))

    def _hear_event(self, message: msg.GateEvent) -> None:
        event = GateEvent(message.candidate_id, GateState(message.state), message.reason)
        self._waiting.append((event.candidate_id, partial(self._add_event, event)))

    def _add_verdict(self, verdict: Verdict) -> None:
        self._record.add_verdict(verdict)
        self._show(verdict.candidate_id, verdict.outcome.name, verdict.reasoning)

    def _add_event(self, event: GateEvent) -> None:
        self._record.add_event(event)
        if event.state != GateState.BLOCKED or not event.reason.endswith(tuple(Outcome.__members__)):
            self._show(event.candidate_id, f"gate {event.state.name}", event.reason)

    def _show(self, candidate_id: str, what: str, why: str) -> None:
        if self._show_verdicts:
            row, name = self._record.rows[candidate_id], self._record.name
            query, reference = (name(end).rpartition("/")[2] for end in (row.query, row.reference))
            tqdm.write(f"{query} -> {reference}  {what}: {why}", sys.stdout)
            sys.stdout.flush()


def play_source(source: Source, settings: Settings, show_verdicts: bool) -> Record:
    # The player waits for the judge, so no deadline or queue limit should ever cost a candidate.
    settings = settings.changed(deadline=3600, queue_size=max(settings.queue_size, settings.max_candidates))
    parameters: dict[str, Any] = settings.model_dump(exclude_defaults=True)
    record = Record(settings, str(source.path), source.length)
    record.judge = judge_name(settings)
    isolate_ros()
    with NodeProcesses(parameters) as processes:
        log.info("starting the nodes, with the judge %s", record.judge)
        for name in ("retrieval_node", "auditor_node", "gate_node"):
            processes.start(name)
        rclpy.init(args=[], signal_handler_options=SignalHandlerOptions.NO)
        overrides = [Parameter(name, value=value) for name, value in parameters.items()]
        node = AuditNode("player_node", namespace=processes.namespace, parameter_overrides=overrides)
        try:
            _replay(node, processes, source, record, show_verdicts)
        except KeyboardInterrupt:
            record.interrupted = True
        finally:
            node.destroy_node()
            rclpy.shutdown()
    source.require_a_usable_frame()
    return record


def _replay(node: AuditNode, processes: NodeProcesses, source: Source, record: Record, show_verdicts: bool) -> None:
    executor, recorder = SingleThreadedExecutor(), _Recorder(node, record, show_verdicts)
    executor.add_node(node)

    def pause() -> None:
        executor.spin_once(0.05)
        recorder.catch_up()
        processes.require_alive()
        state, message = player.statuses.get("auditor_node", ("", ""))
        if state == "judge unavailable":
            raise AuditError(message)

    player = Player(node, source, pause)
    for name, report in tqdm(player.play(), "playing", source.length, unit="frame", leave=False):
        if report.run:
            record.add_keyframe(KeyframeRef(report.run, report.keyframe_id, read_stamp(report.stamp)), name)
    player.wait(lambda: False, 0.3)  # the recorder's copies of the last messages may lag the player's
    player.wait(recorder.catch_up, 10)
