"""The retrieval stage, as the node and the Python API both run it: frames in, candidates out."""

from collections.abc import Callable
from dataclasses import dataclass, field

from vpr_audit_ros.cache import Cache
from vpr_audit_ros.mission import Mission
from vpr_audit_ros.retrieval.external import StampedClaims
from vpr_audit_ros.retrieval.keyframes import KeyframeSelector
from vpr_audit_ros.retrieval.retriever import Ranking, Retriever
from vpr_audit_ros.retrieval.store import KeyframeStore
from vpr_audit_ros.settings import Settings
from vpr_audit_ros.types import Candidate, Frame, KeyframeRef


@dataclass(frozen=True)
class Retrieved:
    keyframe: KeyframeRef | None = None
    """None for a frame that adds nothing."""
    candidates: list[Candidate] = field(default_factory=list)
    ranking: Callable[[int], Ranking] = lambda _: []
    """Gives so many of the nearest keyframes by descriptor alone."""


class Retrieval:
    def __init__(self, settings: Settings, mission: Mission, cache: Cache | None = None) -> None:
        builtin = settings.recognizer == "builtin"
        self.retriever = Retriever(settings, cache) if builtin else None
        self._store = self.retriever.store if self.retriever else KeyframeStore(settings.map_path)
        # A match may name any image, so then all are kept.
        self.selector = KeyframeSelector(settings.keyframe_interval if builtin else 0, not builtin, mission.name_run)
        if (latest := self._store.latest()) and mission.owns(latest.run):
            self.selector.resume(latest)
        self.matches = StampedClaims(self._store, self.selector)

    def process(self, frame: Frame) -> Retrieved:
        """Raises ImageError for a frame that cannot be used."""
        keyframe, retriever = self.selector.select(frame), self.retriever
        if keyframe is None:
            return Retrieved()
        if retriever is None:
            self._store.add(keyframe)
            return Retrieved(keyframe.ref)
        features = retriever.describer.describe(keyframe.image)
        nearest = retriever.nearest([features.descriptor])[0]
        candidates = retriever.process(keyframe, features, nearest)
        return Retrieved(keyframe.ref, candidates, lambda count: retriever.ranking(keyframe, features, nearest, count))

    def close(self) -> None:
        self._store.close()
