"""The built-in place recognizer."""

from collections.abc import Sequence

import numpy as np

from vpr_audit_ros.cache import Cache
from vpr_audit_ros.images import pair_digest
from vpr_audit_ros.models.dino import SAME_VIEW, PatchMatches, distinctness, match_patches
from vpr_audit_ros.retrieval.describers import Describer
from vpr_audit_ros.retrieval.evidence import NEIGHBOURS, Shortlist, chance_of, same_place_table, standardise
from vpr_audit_ros.retrieval.index import DescriptorIndex
from vpr_audit_ros.retrieval.route import Route
from vpr_audit_ros.retrieval.store import KeyframeStore
from vpr_audit_ros.settings import Settings
from vpr_audit_ros.types import Candidate, Features, Keyframe, KeyframeRef

SHORTLIST = 32
_WIDEST_PLACE = 16
Ranking = list[tuple[float, KeyframeRef]]


class Retriever:
    def __init__(self, settings: Settings, cache: Cache | None = None) -> None:
        self._settings = settings
        self._cache = cache or Cache()
        self.describer = Describer(settings, self._cache)
        self.store = KeyframeStore(settings.map_path, self.describer.name)
        self.index = DescriptorIndex()
        for block in self.store.descriptors():
            self.index.add(block)
        self._route, self._run = Route(), ""
        self._sure_row: int | None = None
        """Where the last query was, if that is beyond doubt."""

    def process(
        self, keyframe: Keyframe, features: Features | None = None, nearest: np.ndarray | None = None
    ) -> list[Candidate]:
        """Propose earlier places for a keyframe, then add it to the map."""
        features = features or self.describer.describe(keyframe.image)
        nearest = self.nearest([features.descriptor])[0] if nearest is None else nearest
        candidates, place = self._propose(keyframe, features, nearest)
        self.add(keyframe, features, place)
        return candidates

    def add(self, keyframe: Keyframe, features: Features, place: int | None = None) -> None:
        self.store.add(keyframe, features, place)
        self.index.add(features.descriptor[None])

    def nearest(self, descriptors: Sequence[np.ndarray]) -> np.ndarray:
        """Enough rows for a full short list, whichever of them are recent."""
        return self.index.search(
            np.stack(descriptors), SHORTLIST + min(self._settings.recent_keyframes, len(self.store))
        )

    def propose(self, query: Keyframe, features: Features, nearest: np.ndarray) -> list[Candidate]:
        """Propose places for a query that stays out of the map."""
        return self._propose(query, features, nearest)[0]

    def ranking(self, query: Keyframe, features: Features, nearest: np.ndarray, count: int) -> Ranking:
        """The nearest keyframes that could be proposed, with the distances of their descriptors."""
        rows = nearest[self._keyframes_ago(query, nearest) > self._settings.recent_keyframes][:count]
        descriptor = features.descriptor.astype(np.float32)
        return [(float(np.linalg.norm(self.store.descriptor(row) - descriptor)), self.store.ref(row)) for row in rows]

    def _keyframes_ago(self, query: Keyframe, rows: np.ndarray) -> np.ndarray:
        """Infinite for the keyframes of other runs."""
        refs = map(self.store.ref, rows)
        return np.array([query.ref.id - ref.id if ref.run == query.ref.run else np.inf for ref in refs])

    def _propose(self, query: Keyframe, features: Features, nearest: np.ndarray) -> tuple[list[Candidate], int | None]:
        """The candidates, and the place that the query seems to revisit."""
        settings = self._settings
        if query.ref.run != self._run:
            self._route, self._run, self._sure_row = Route(), query.ref.run, None
        last_row, self._sure_row = self._sure_row, None
        on_route = self._route.observe(features.descriptor)
        rows, eligible = self._shortlist_rows(query, nearest)
        if not eligible.any():
            return [], None

        similarity = np.stack([self.store.descriptor(row) for row in rows]).astype("f") @ features.descriptor.astype(
            "f"
        )
        places = np.array([self.store.place(row) for row in rows])
        same_place = same_place_table(rows, places)
        shortlist = None
        if features.patches is not None:
            matches = self._match(query.image.digest, features.patches, rows)
            shortlist = Shortlist(matches, same_place, distinctness(features.patches))
        scores = shortlist.scores() if shortlist else standardise(similarity)
        if settings.follow_route:
            scores = self._route.accumulate(rows, scores)

        candidates: list[Candidate] = []
        place = None
        while eligible.any() and len(candidates) < settings.max_candidates:
            entry, rank = int(np.argmax(np.where(eligible, scores, -np.inf))), len(candidates) + 1
            reference, evidence = self.store.keyframe(rows[entry]), None
            if shortlist:
                if rank == 1:
                    self._widen_place(entry, rows, same_place)
                expected = last_row is not None and abs(int(rows[entry]) - last_row) <= NEIGHBOURS
                evidence = shortlist.evidence(entry, pair_digest(query.image, reference.image), expected)
                if rank == 1 and chance_of(evidence) <= settings.false_acceptance**0.5:
                    place = int(places[entry])
                if rank == 1 and chance_of(evidence) <= settings.false_acceptance:
                    self._sure_row = int(rows[entry])
            name = f"{query.ref.run}/{query.ref.id}/{rank}"
            corroborate = on_route and settings.corroborate
            candidates.append(Candidate(name, query, reference, float(similarity[entry]), rank, corroborate, evidence))
            # An earlier visit of a seemingly equal place stays eligible: it may be a look-alike's true twin.
            eligible &= ~(same_place[entry] & (np.abs(rows - rows[entry]) <= _WIDEST_PLACE))
        return candidates, place

    def _shortlist_rows(self, query: Keyframe, nearest: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The rows to compare, and which may be proposed. Recent ones may not, but they are the hardest rivals."""
        expected = [row for row in self._route.expected_rows() if row < len(self.store)]
        rows = np.array(list(dict.fromkeys([*expected, *nearest.tolist()])), dtype=int)
        age = self._keyframes_ago(query, rows)
        eligible = age > self._settings.recent_keyframes
        rival_only = ~eligible & (age > 2 * NEIGHBOURS)
        keep = eligible | (rival_only & (np.cumsum(rival_only) <= SHORTLIST // 2))
        return rows[keep][:SHORTLIST], eligible[keep][:SHORTLIST]

    def _match(self, digest: str, patches: np.ndarray, rows: Sequence[int] | np.ndarray) -> PatchMatches:
        key = ("matches", self.describer.name, digest, [self.store.digest(row) for row in rows])
        return self._cache(key, lambda: match_patches(patches, [self.store.patches(row) for row in rows]))

    def _widen_place(self, entry: int, rows: np.ndarray, same_place: np.ndarray) -> None:
        """Where the robot crept, many keyframes in a row show one view. They are no rivals of each other."""
        digest, patches = self.store.digest(rows[entry]), self.store.patches(rows[entry])
        for direction in (1, -1):
            offsets = direction * (rows - rows[entry])
            for other in np.argsort(offsets):
                if NEIGHBOURS < offsets[other] <= _WIDEST_PLACE:
                    if self._match(digest, patches, [rows[other]]).coherent.sum() < SAME_VIEW:
                        break
                    same_place[entry, other] = same_place[other, entry] = True
