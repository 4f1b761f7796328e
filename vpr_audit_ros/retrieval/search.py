"""Finding a query's short list in the map, by descriptors."""

from collections.abc import Sequence

import numpy as np

from vpr_audit_ros.maps.store import KeyframeStore
from vpr_audit_ros.retrieval.index import DescriptorIndex
from vpr_audit_ros.retrieval.shortlist import LENGTH, Shortlist
from vpr_audit_ros.retrieval.view import View
from vpr_audit_ros.settings import Settings
from vpr_audit_ros.types import Features, KeyframeRef

Ranking = list[tuple[float, KeyframeRef]]
_CONTRAST_SHARE = 3
"""So many keyframes are listed by their contrast for each one by its plain descriptor."""
_RECENT_A_VIEW = 6
"""A robot that creeps still sees what it saw many keyframes ago. So `recent_keyframes` also counts in new views, at so
many keyframes a view."""


class Search:
    def __init__(self, store: KeyframeStore, settings: Settings) -> None:
        self._store, self._recent = store, settings.recent_keyframes
        self._descriptors, self._contrasts = DescriptorIndex(), DescriptorIndex()
        for block in store.descriptors():
            self._descriptors.add(*block)
        for block in store.contrasts():
            self._contrasts.add(*block)

    def add(self, row: int, features: Features, view: View) -> None:
        self._descriptors.add(features.descriptor[None], np.array([row]))
        if features.patches is not None:
            self._contrasts.add(view.contrast[None], np.array([row]))

    def remove(self, rows: list[int]) -> None:
        self._descriptors.remove(rows)
        self._contrasts.remove(rows)

    def nearest(self, descriptors: Sequence[np.ndarray]) -> np.ndarray:
        """Enough rows for a full short list, whichever of them are recent."""
        return self._descriptors.search(np.stack(descriptors), LENGTH + min(self._recent, self._store.next_row))

    def shortlist(self, query: KeyframeRef, view: View, expected: list[int], nearest: np.ndarray) -> Shortlist:
        """It starts with the rows that the route expects."""
        by_contrast = self._contrasts.search(view.contrast[None], 3 * LENGTH + len(nearest))[0]
        found = (self.listing(query, view.position, each) for each in (by_contrast, nearest))
        lists = [each.rows[each.eligible] for each in found]
        turns = np.concatenate([(1 + np.arange(len(lists[0]))) / _CONTRAST_SHARE, 1 + np.arange(len(lists[1]))])
        in_turn = np.concatenate(lists)[turns.argsort(kind="stable")]
        rows = dict.fromkeys([*self._store.existing(expected), *in_turn.tolist(), *nearest.tolist()])
        return self.listing(query, view.position, np.array(list(rows), int)).narrowed(view.position)

    def listing(self, query: KeyframeRef, position: float, rows: np.ndarray) -> Shortlist:
        """What the map knows of these rows, for a query at this position."""
        first_recent = query.id - self._recent, position - self._recent / _RECENT_A_VIEW
        places, looks, positions, recent = self._store.survey(rows, query.run, *first_recent)
        # A live gate may not have ruled on the recent ones yet, and the result must not depend on how quick it is.
        return Shortlist(rows, np.where(recent, rows, places), looks, positions, ~recent)

    def ranking(self, query: KeyframeRef, position: float, descriptor: np.ndarray, nearest: np.ndarray) -> Ranking:
        """Those of the nearest keyframes that could be proposed, with the distances of their descriptors."""
        rows = nearest[self.listing(query, position, nearest).eligible]
        found = zip(self._store.descriptors_of(rows), self._store.refs(rows), strict=True)
        return [(float(np.linalg.norm(each - descriptor)), ref) for each, ref in found]
