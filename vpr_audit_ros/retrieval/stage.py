"""The retrieval stage, as the node and the Python API both run it: frames in, candidates out, closures back in."""

import contextlib
import itertools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace

from vpr_audit_ros.bringup.mission import Mission
from vpr_audit_ros.images.codec import keyframe_picture
from vpr_audit_ros.maps.redundancy import find_copies
from vpr_audit_ros.retrieval.keyframes import KeyframeSelector
from vpr_audit_ros.retrieval.look_ahead import WINDOW
from vpr_audit_ros.retrieval.matches import Matches
from vpr_audit_ros.retrieval.retriever import Retriever
from vpr_audit_ros.retrieval.search import Ranking
from vpr_audit_ros.settings import Settings
from vpr_audit_ros.storage.cache import Cache
from vpr_audit_ros.types import Candidate, Closure, Frame, Keyframe, KeyframeRef, Sighting

_LEAST_WAIT = 30
"""Keyframes for which a copy stays in the map. By then a live gate has had its say, so live and offline runs agree."""


@dataclass(frozen=True)
class Retrieved:
    keyframe: KeyframeRef | None = None
    """None for a frame that adds nothing."""
    candidates: list[Candidate] = field(default_factory=list)
    ranking: Callable[[int], Ranking] = lambda _: []
    """Gives so many of the nearest keyframes by descriptor alone."""
    sightings: Sequence[Sighting] = ()
    """One, in place of candidates, when another recognizer proposes those."""


class Retrieval:
    """It follows the route with any recognizer, so that every pair gets the same evidence."""

    def __init__(self, settings: Settings, mission: Mission, cache: Cache | None = None) -> None:
        self._has_matches = settings.recognizer == "matches"
        self.retriever = Retriever(settings, cache)
        self._store = self.retriever.store
        # A match may name any frame, so each needs a keyframe that shows what it does.
        self.selector = KeyframeSelector(settings.keyframe_interval, self._has_matches, mission.name_run)
        if (latest := self._store.latest()) and mission.owns(latest.run):
            self.selector.resume(latest)
        self.matches = Matches(settings, self._store, self.selector, self.retriever.weigh_stored)
        self._wait = max(settings.recent_keyframes, _LEAST_WAIT)
        self._revisits: set[int] = set()
        """The rows that closures have joined to earlier ones, and that may turn out to be copies."""

    def expect(self, frames: Iterable[Frame]) -> Frame | None:
        """A hint at the frames that wait, the next one first. It gives the last of them on which work may begin."""
        likely = list(itertools.islice(filter(_has_its_picture, self.selector.likely(frames)), WINDOW))
        self.retriever.describer.expect([frame.picture for frame in likely])
        return likely[-1] if likely else None

    def process(self, frame: Frame) -> Retrieved:
        """Raises ImageError for a frame that cannot be used."""
        keyframe, retriever = self.selector.select(frame), self.retriever
        if keyframe is None:
            # Not if the last keyframe could not be stored: the one before it shows another place.
            if self._has_matches and not self.selector.repeats and self.selector.last == self._store.latest():
                self._store.pass_frame(frame.stamp)
            return Retrieved()
        features = retriever.describer.describe(keyframe.image)
        self._drop_copies(self._wait)
        nearest = retriever.search.nearest([features.descriptor])[0]
        query = retriever.locate(keyframe, features, nearest)
        if self._has_matches:
            return Retrieved(keyframe.ref, sightings=[retriever.sight(query)])
        return Retrieved(
            keyframe.ref, retriever.propose(query), lambda count: retriever.ranking(query, nearest)[:count]
        )

    def add_stored(self, keyframe: Keyframe) -> bool:
        """Put a keyframe of another system's stored map into ours, with no proposals. False if it is there already."""
        keyframe = replace(keyframe, image=keyframe_picture(keyframe.image))
        if is_new := not self._store.has(keyframe):
            self.retriever.add(keyframe, self.retriever.describer.describe(keyframe.image))
        return is_new

    def hear_closure(self, closure: Closure) -> None:
        revisits = self.retriever.hear_closure(closure)
        if not self._has_matches:  # a match may name any keyframe, so none is ever dropped
            self._revisits.update(revisits)

    def close(self) -> None:
        with contextlib.closing(self._store):
            self._drop_copies(1)  # the newest always stays, as a restarted node counts on from it

    def _drop_copies(self, newest_kept: int) -> None:
        due = {row for row in self._revisits if row < self._store.next_row - newest_kept}
        self._revisits -= due
        self.retriever.drop(find_copies(self._store, due))


def _has_its_picture(frame: Frame) -> bool:
    try:
        return frame.right is None and bool(frame.picture)  # rectification may yet change a stereo frame's
    except Exception:  # process() will say why, and must not lose an earlier frame to it
        return False
