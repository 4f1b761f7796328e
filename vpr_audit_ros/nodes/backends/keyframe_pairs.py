"""Candidates from another system's numbered keyframes and the closures that it claims between them."""

import itertools
import sqlite3
import time
from collections import deque

from vpr_audit_ros import msg
from vpr_audit_ros.errors import ImageError
from vpr_audit_ros.images import Picture
from vpr_audit_ros.nodes.base import AuditNode
from vpr_audit_ros.nodes.outlet import CANDIDATE_LISTENERS, Outlet
from vpr_audit_ros.nodes.to_ros import candidate_message
from vpr_audit_ros.retrieval.keyframes import make_keyframe, new_run_name
from vpr_audit_ros.retrieval.store import KeyframeStore
from vpr_audit_ros.types import Candidate, Frame, Keyframe, KeyframeRef

_PATIENCE = 3.0
"""Seconds for which a claim may be ahead of its keyframes."""


class KeyframePairs:
    def __init__(self, node: AuditNode) -> None:
        self._node, self._store = node, KeyframeStore()
        self._run, self._serial = new_run_name(), itertools.count()
        self._claims: deque[tuple[str, int, int, float]] = deque()
        self._candidates = Outlet(node, msg.Candidate, "candidates", CANDIDATE_LISTENERS)
        node.every(0.1, self._publish_ready)

    def add_keyframe(self, keyframe_id: int, frame: Frame) -> None:
        if self._store.find_id(self._run, keyframe_id) is not None:  # the other system has started again
            self._run = new_run_name()
        try:
            self._store.add(make_keyframe(frame, KeyframeRef(self._run, keyframe_id, frame.stamp)))
            self._node.counts["keyframes"] += 1
        except (ImageError, sqlite3.Error) as error:
            self._node.report("keyframe", f"keyframe {keyframe_id} cannot be kept: {error}")

    def propose(self, query_id: int, reference_id: int) -> str:
        """Returns the candidate's id."""
        name = f"{self._run}/{query_id}-{reference_id}/{next(self._serial)}"
        self._claims.append((name, query_id, reference_id, time.monotonic()))
        self._publish_ready()
        return name

    def _publish_ready(self) -> None:
        while self._claims:
            name, query_id, reference_id, since = self._claims[0]
            query, reference = self._keyframe(query_id), self._keyframe(reference_id)
            if not (query.image.data and reference.image.data) and time.monotonic() - since < _PATIENCE:
                return
            self._claims.popleft()
            self._candidates.publish(candidate_message(Candidate(name, query, reference)))

    def _keyframe(self, keyframe_id: int) -> Keyframe:
        """An unknown one has an empty image, so that its claim ends as an ERROR."""
        row = self._store.find_id(self._run, keyframe_id)
        return (
            Keyframe(KeyframeRef(self._run, keyframe_id, 0), Picture(b"")) if row is None else self._store.keyframe(row)
        )
