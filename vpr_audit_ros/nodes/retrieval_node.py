"""Frames in, candidates out."""

import threading
from collections import deque

from vpr_audit_ros import msg
from vpr_audit_ros.errors import AuditError, ImageError
from vpr_audit_ros.nodes.base import ERROR, AuditNode, spin
from vpr_audit_ros.nodes.camera import CameraInput
from vpr_audit_ros.nodes.outlet import CANDIDATE_LISTENERS, Outlet
from vpr_audit_ros.nodes.qos import RELIABLE
from vpr_audit_ros.nodes.to_ros import candidate_message, time_message
from vpr_audit_ros.retrieval.stage import Retrieval
from vpr_audit_ros.sources.from_ros import read_stamp
from vpr_audit_ros.types import Candidate, Frame

_CLOSING_PATIENCE = 3.0


class RetrievalNode(AuditNode):
    def __init__(self) -> None:
        super().__init__("retrieval")
        if self.settings.recognizer == "candidates":
            raise AuditError("with recognizer `candidates` there is no work for the retrieval node")
        self._from_matches = self.settings.recognizer == "matches"
        self.activity = "loading"
        self._frames: deque[Frame] = deque(maxlen=64 if self._from_matches else 8)
        self._matches: deque[msg.Match] = deque()
        self._wake, self._stopping, self._stopped = threading.Event(), threading.Event(), threading.Event()
        self._candidates = Outlet(self, msg.Candidate, "candidates", CANDIDATE_LISTENERS)
        self._reports = self.create_publisher(msg.FrameReport, "frames", RELIABLE)
        self._camera = CameraInput(self, self._hear_frame)
        if self._from_matches:
            self.create_subscription(msg.Match, "matches", self._hear_match, RELIABLE)
        self.in_background(self._work)

    def check(self) -> None:
        if problems := self._camera.problems():
            self.report("input", "; ".join(problems))

    def close(self) -> None:
        self._stopping.set()
        self._wake.set()
        if self.activity == "ready":
            self._stopped.wait(_CLOSING_PATIENCE)

    def _hear_frame(self, frame: Frame) -> None:
        self.counts["frames"] += 1
        if len(self._frames) == self._frames.maxlen:
            self.counts["frames overtaken"] += 1
            if self._from_matches:
                self.report("overload", "images come faster than they can be stored; send keyframes only")
        self._frames.append(frame)
        self._wake.set()

    def _hear_match(self, match: msg.Match) -> None:
        self._matches.append(match)
        self._wake.set()

    def _work(self) -> None:
        retrieval = Retrieval(self.settings, self.mission)
        self.activity = "ready"
        while not self._stopping.is_set():
            if not self._frames:
                self._wake.wait(0.5)
                self._wake.clear()
            if self._frames:
                self.guarded(self._process)(self._frames.popleft(), retrieval)
            self.guarded(self._resolve_matches)(retrieval)
        retrieval.close()
        self._stopped.set()

    def _process(self, frame: Frame, retrieval: Retrieval) -> None:
        report = msg.FrameReport(stamp=time_message(frame.stamp))
        try:
            found = retrieval.process(frame)
            self._publish(found.candidates)
            if found.keyframe:
                self.counts["keyframes"] += 1
                report.run, report.keyframe_id = found.keyframe.run, found.keyframe.id
                report.candidate_ids = [candidate.id for candidate in found.candidates]
            elif retrieval.selector.repeats > 30:
                self.report("stamps", "the camera's stamps do not advance, so its frames are ignored")
        except ImageError as error:
            report.problem = str(error)
            self.counts["unusable frames"] += 1
            self.report("image", f"a frame cannot be used: {error}")
        except Exception as error:  # most likely a full disk, or a full GPU
            report.problem = f"the keyframe could not be described or stored: {error!r}"
            self.counts["keyframes lost"] += 1
            self.report("resources", report.problem, ERROR)
        self._reports.publish(report)

    def _resolve_matches(self, retrieval: Retrieval) -> None:
        while self._matches:
            match = self._matches.popleft()
            retrieval.matches.propose(read_stamp(match.query_stamp), read_stamp(match.reference_stamp), match.score)
        candidates = retrieval.matches.take()
        for end in (end for each in candidates for end in (each.query, each.reference) if not end.image.data):
            self.report("match", f"a match names a stamp that no usable image had: {end.ref.stamp}")
        self._publish(candidates)

    def _publish(self, candidates: list[Candidate]) -> None:
        for candidate in candidates:
            self._candidates.publish(candidate_message(candidate))
            self.counts["candidates"] += 1


def main() -> int:
    spin(RetrievalNode)
