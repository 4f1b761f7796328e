"""Candidates from another system's numbered keyframes and the closures that it claims between them."""

import sqlite3

from vpr_audit_ros import msg
from vpr_audit_ros.errors import ImageError
from vpr_audit_ros.nodes.base import AuditNode
from vpr_audit_ros.nodes.outlet import CANDIDATE_LISTENERS, Outlet
from vpr_audit_ros.nodes.to_ros import candidate_message
from vpr_audit_ros.retrieval.external import NumberedClaims
from vpr_audit_ros.types import Frame


class KeyframePairs:
    def __init__(self, node: AuditNode) -> None:
        self._node, self._claims = node, NumberedClaims(node.mission)
        self._candidates = Outlet(node, msg.Candidate, "candidates", CANDIDATE_LISTENERS)
        node.every(0.1, self._publish_ready)

    def add_keyframe(self, keyframe_id: int, frame: Frame) -> None:
        try:
            self._claims.add_keyframe(keyframe_id, frame)
            self._node.counts["keyframes"] += 1
        except (ImageError, sqlite3.Error) as error:
            self._node.report("keyframe", f"keyframe {keyframe_id} cannot be kept: {error}")

    def propose(self, query_id: int, reference_id: int) -> str:
        """Returns the candidate's id."""
        name = self._claims.propose(query_id, reference_id)
        self._publish_ready()
        return name

    def _publish_ready(self) -> None:
        for candidate in self._claims.take():
            self._candidates.publish(candidate_message(candidate))
