"""Frames in, candidates out."""

import sqlite3
import threading
import time
from collections import deque

from vpr_audit_ros import msg
from vpr_audit_ros.errors import AuditError, ImageError
from vpr_audit_ros.nodes.base import ERROR, RELIABLE, AuditNode, spin
from vpr_audit_ros.nodes.camera import CameraInput
from vpr_audit_ros.nodes.outlet import CANDIDATE_LISTENERS, Outlet
from vpr_audit_ros.nodes.to_ros import candidate_message, time_message
from vpr_audit_ros.retrieval.external import MatchResolver
from vpr_audit_ros.retrieval.keyframes import KeyframeSelector
from vpr_audit_ros.retrieval.retriever import Retriever
from vpr_audit_ros.sources.from_ros import read_stamp
from vpr_audit_ros.types import Candidate, Frame

_MATCH_PATIENCE = 3.0
"""Seconds for which a match may be ahead of its images."""


class RetrievalNode(AuditNode):
    def __init__(self) -> None:
        super().__init__("retrieval_node")
        if self.settings.recognizer == "candidates":
            raise AuditError("with recognizer `candidates` there is no work for the retrieval node")
        self._from_matches = self.settings.recognizer == "matches"
        self.activity = "loading"
        self._frames: deque[Frame] = deque(maxlen=64 if self._from_matches else 8)
        self._matches: deque[tuple[msg.Match, float]] = deque()
        self._wake = threading.Event()
        self._candidates = Outlet(self, msg.Candidate, "candidates", CANDIDATE_LISTENERS)
        self._reports = self.create_publisher(msg.FrameReport, "frames", RELIABLE)
        self._camera = CameraInput(self, self._hear_frame)
        if self._from_matches:
            self.create_subscription(msg.Match, "matches", self._hear_match, RELIABLE)
        self.in_background(self._work)

    def check(self) -> None:
        if problems := self._camera.problems():
            self.report("input", "; ".join(problems))

    def _hear_frame(self, frame: Frame) -> None:
        self.counts["frames"] += 1
        if len(self._frames) == self._frames.maxlen:
            self.counts["frames overtaken"] += 1
            if self._from_matches:
                self.report("overload", "images come faster than they can be stored; send keyframes only")
        self._frames.append(frame)
        self._wake.set()

    def _hear_match(self, match: msg.Match) -> None:
        self._matches.append((match, time.monotonic()))
        self._wake.set()

    def _work(self) -> None:
        settings = self.settings
        selector = (
            KeyframeSelector(0, keep_still=True) if self._from_matches else KeyframeSelector(settings.keyframe_interval)
        )
        recognizer = MatchResolver(settings.map_path, selector.run) if self._from_matches else Retriever(settings)
        self.activity = "ready"
        while True:
            if not self._frames:
                self._wake.wait(0.5)
                self._wake.clear()
            if self._frames:
                self._process(self._frames.popleft(), selector, recognizer)
            if isinstance(recognizer, MatchResolver):
                self._resolve_matches(recognizer)

    def _process(self, frame: Frame, selector: KeyframeSelector, recognizer: Retriever | MatchResolver) -> None:
        report = msg.FrameReport(stamp=time_message(frame.stamp))
        try:
            if keyframe := selector.select(frame):
                candidates = recognizer.process(keyframe)
                self._publish(candidates)
                self.counts["keyframes"] += 1
                report.run, report.keyframe_id = keyframe.ref.run, keyframe.ref.id
                report.candidate_ids = [candidate.id for candidate in candidates]
            elif selector.repeats > 30:
                self.report("stamps", "the camera's stamps do not advance, so its frames are ignored")
        except ImageError as error:
            report.problem = str(error)
            self.counts["unusable frames"] += 1
            self.report("image", f"a frame cannot be used: {error}")
        except (sqlite3.Error, RuntimeError) as error:  # a full disk, or a full GPU
            report.problem = f"the keyframe could not be described or stored: {error}"
            self.counts["keyframes lost"] += 1
            self.report("resources", report.problem, ERROR)
        self._reports.publish(report)

    def _resolve_matches(self, resolver: MatchResolver) -> None:
        while self._matches:
            match, since = self._matches[0]
            query, reference = read_stamp(match.query_stamp), read_stamp(match.reference_stamp)
            if not (resolver.knows(query) and resolver.knows(reference)):
                if time.monotonic() - since < _MATCH_PATIENCE:
                    return
                self.report("match", f"a match names a stamp that no usable image had: {query} or {reference}")
            self._matches.popleft()
            self._publish([resolver.resolve(query, reference, match.score)])

    def _publish(self, candidates: list[Candidate]) -> None:
        for candidate in candidates:
            self._candidates.publish(candidate_message(candidate))
            self.counts["candidates"] += 1


def main() -> int:
    spin(RetrievalNode)
