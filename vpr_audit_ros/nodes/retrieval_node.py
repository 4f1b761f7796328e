"""Frames in, candidates out."""

import threading
import time
from collections import deque

from vpr_audit_ros import msg
from vpr_audit_ros.errors import AuditError, ImageError
from vpr_audit_ros.nodes.audit_service import AuditService
from vpr_audit_ros.nodes.base import ERROR, AuditNode, spin
from vpr_audit_ros.nodes.camera import CameraInput
from vpr_audit_ros.nodes.convert import candidate_message, read_closure, time_message
from vpr_audit_ros.nodes.large_images import prefer_udp
from vpr_audit_ros.nodes.outlet import CANDIDATE_LISTENERS, Outlet
from vpr_audit_ros.nodes.qos import CLOSURES, RELIABLE
from vpr_audit_ros.retrieval.backlog import Backlog
from vpr_audit_ros.retrieval.matches import with_id
from vpr_audit_ros.retrieval.stage import Retrieval
from vpr_audit_ros.sources.from_ros import read_keyframe, read_match
from vpr_audit_ros.types import Candidate, Frame, Keyframe, Match

_CLOSING_PATIENCE = 4.0


class RetrievalNode(AuditNode):
    def __init__(self) -> None:
        super().__init__("retrieval")
        if self.settings.recognizer == "candidates":
            raise AuditError("with recognizer `candidates` there is no work for the retrieval node")
        self._from_matches = self.settings.recognizer == "matches"
        self.activity = "loading"
        self._frames = Backlog(self.settings)
        self._matches: deque[tuple[Match, float]] = deque()
        self._stored: deque[Keyframe] = deque()
        self._closures: deque[msg.LoopClosure] = deque()
        self._wake, self._stopping, self._stopped = threading.Event(), threading.Event(), threading.Event()
        self._candidates = Outlet(self, msg.Candidate, "candidates", CANDIDATE_LISTENERS)
        self._reports = self.create_publisher(msg.FrameReport, "frames", RELIABLE)
        self._camera = CameraInput(self, self._hear_frame)
        self.create_subscription(msg.Keyframe, "stored_keyframes", self._hear_stored, RELIABLE)
        self.create_subscription(msg.LoopClosure, "loop_closures", self._closures.append, CLOSURES)
        if self._from_matches:
            self.create_subscription(msg.Match, "matches", lambda match: self._propose(read_match(match)), RELIABLE)
            self._service = AuditService(self, self._propose)
        self.in_background(self._work)

    def check(self) -> None:
        self.counts["frames overtaken"] = self._frames.overtaken
        if problems := self._camera.problems():
            self.report("input", "; ".join(problems))

    def close(self) -> None:
        self._stopping.set()
        self._wake.set()
        if self.activity == "ready":
            self._stopped.wait(_CLOSING_PATIENCE)

    def _hear_frame(self, frame: Frame) -> None:
        self.counts["frames"] += 1
        if not self._frames.add(frame):
            self.report("overload", "images come faster than they can be described, so a match may find none")
        self._wake.set()

    def _hear_stored(self, keyframe: msg.Keyframe) -> None:
        self._stored.append(read_keyframe(keyframe))
        self._wake.set()

    def _propose(self, match: Match) -> None:
        self._matches.append((with_id(match), time.monotonic()))
        self._wake.set()

    def _work(self) -> None:
        retrieval = Retrieval(self.settings, self.mission)
        self.activity = "ready"
        while not self._stopping.is_set():
            if not (self._frames or self._stored):
                self._wake.wait(0.5)
                self._wake.clear()
            self.guarded(self._store_closures)(retrieval)
            if self._stored:
                self.guarded(self._process)(self._stored.popleft(), retrieval)
            elif self._frames:
                self.guarded(self._take)(self._frames.take(), retrieval)
            self.guarded(self._resolve_matches)(retrieval)
        self.guarded(self._store_closures)(retrieval)
        self.guarded(retrieval.close)()
        self._stopped.set()

    def _store_closures(self, retrieval: Retrieval) -> None:
        while self._closures:
            retrieval.hear_closure(read_closure(self._closures.popleft()))

    def _take(self, frame: Frame, retrieval: Retrieval) -> None:
        self._frames.keep_until(retrieval.expect([frame, *self._frames.waiting()]))
        ready = retrieval.selector.in_order(frame)
        if retrieval.selector.strays > self.counts["stray stamps"]:
            self.counts["stray stamps"] = retrieval.selector.strays
            self.report("stray", "a frame's stamp was out of order; the run goes on")
        if not ready:
            self._reports.publish(msg.FrameReport(stamp=time_message(frame.stamp)))
        for each in ready:
            self._process(each, retrieval)

    def _process(self, given: Frame | Keyframe, retrieval: Retrieval) -> None:
        report = msg.FrameReport(stamp=time_message(given.stamp if isinstance(given, Frame) else given.ref.stamp))
        try:
            if isinstance(given, Frame):
                self._retrieve(given, retrieval, report)
            else:
                self.counts["stored keyframes"] += retrieval.add_stored(given)
        except ImageError as error:
            report.problem = str(error)
            self.counts["unusable frames"] += 1
            self.report("image", f"a frame cannot be used: {error}")
        except Exception as error:  # most likely a full disk, or a full GPU
            report.problem = f"the keyframe could not be described or stored: {error!r}"
            self.counts["keyframes lost"] += 1
            self.report("resources", report.problem, ERROR)
        self._reports.publish(report)

    def _retrieve(self, frame: Frame, retrieval: Retrieval, report: msg.FrameReport) -> None:
        found = retrieval.process(frame)
        for candidate in found.candidates:
            self._publish(candidate)
        if found.keyframe:
            self.counts["keyframes"] += 1
            report.run, report.keyframe_id = found.keyframe.run, found.keyframe.id
            report.candidate_ids = [candidate.id for candidate in found.candidates]
        elif retrieval.selector.repeats > 30:
            self.report("stamps", "the camera's stamps do not advance, so its frames are ignored")
        for seen in found.sightings:
            if seen.place:
                report.place_run, report.place_id, report.place_log_odds = seen.place.run, seen.place.id, seen.log_odds

    def _resolve_matches(self, retrieval: Retrieval) -> None:
        while self._matches:
            retrieval.matches.add(*self._matches.popleft())
        for match in retrieval.matches.take(self._frames.done_until()):
            self._service.note_sent(match.id)
            try:
                candidate = retrieval.matches.candidate(match)
            except Exception as error:
                self.report("resources", f"the match {match.id} could not be weighed: {error!r}", ERROR)
                candidate = retrieval.matches.without_images(match)
            for end in (end for end in (candidate.query, candidate.reference) if not end.image.data):
                self.report(
                    "match", f"a match names a stamp with no usable image within match_tolerance: {end.ref.stamp}"
                )
            self._publish(candidate)

    def _publish(self, candidate: Candidate) -> None:
        self._candidates.publish(candidate_message(candidate))
        self.counts["candidates"] += 1


def main() -> int:
    prefer_udp()
    spin(RetrievalNode)
