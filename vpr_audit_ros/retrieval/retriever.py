"""The built-in place recognizer, which also weighs the pairs of any other."""

import itertools
import logging
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from vpr_audit_ros.errors import AuditError, ImageError
from vpr_audit_ros.images.codec import pair_digest
from vpr_audit_ros.models.matching import distinctness, partners_of
from vpr_audit_ros.retrieval.depth_chain import Query, Surveyor
from vpr_audit_ros.retrieval.describers import Describer
from vpr_audit_ros.retrieval.index import DescriptorIndex
from vpr_audit_ros.retrieval.likelihood import Comparison, Standing, ceilings_beside_a_copy, stand_out
from vpr_audit_ros.retrieval.proposed_pairs import route_log_odds
from vpr_audit_ros.retrieval.route import Route
from vpr_audit_ros.retrieval.shortlist import LENGTH, NEIGHBOURS, Findings, Shortlist
from vpr_audit_ros.retrieval.store import ChainPose, KeyframeStore
from vpr_audit_ros.retrieval.view import Stream, View
from vpr_audit_ros.settings import Settings
from vpr_audit_ros.sources.masks import read_mask
from vpr_audit_ros.storage.cache import Cache
from vpr_audit_ros.types import Candidate, Evidence, Features, Keyframe, KeyframeRef

log = logging.getLogger(__name__)

Ranking = list[tuple[float, KeyframeRef]]
_EXPECTED, _CONTRAST_SHARE = 8, 3
"""The short list starts with the rows that the route expects. Then come three by contrast for each by descriptor."""
_REVISIT = 2.6
"""Log odds from which a keyframe is stored as a revisit, so that it is no rival of the first visit."""
_KEYFRAMES_A_VIEW = 6
_RUN_GAP = 100.0
"""New views assumed between the end of one run and the start of the next."""


class Retriever:
    def __init__(self, settings: Settings, cache: Cache | None = None) -> None:
        self._settings = settings
        self._cache = cache or Cache()
        self._mask = read_mask(settings.mask)
        self.describer = Describer(settings, self._cache)
        self.store = KeyframeStore(settings.map_path, self.describer.name, settings.map_read_only)
        self._surveyor = Surveyor(self.store, self._cache)
        self._stream: Stream | None = None
        self._route = Route()
        self.index, self._contrasts = DescriptorIndex(), DescriptorIndex()
        self._findings = Findings(self._mask)
        """Of the latest query."""
        self._upgrade_map()
        for block in self.store.descriptors():
            self.index.add(*block)
        if settings.rerank:
            for block in self.store.contrasts():
                self._contrasts.add(*block)

    def process(
        self, keyframe: Keyframe, features: Features | None = None, nearest: np.ndarray | None = None
    ) -> list[Candidate]:
        """Propose earlier places for a keyframe, then add it to the map."""
        features = features or self.describer.describe(keyframe.image)
        nearest = self.nearest([features.descriptor])[0] if nearest is None else nearest
        view = self._see(keyframe.ref, features)
        candidates, place, spot = self._propose(keyframe, features, view, nearest)
        self._store(keyframe, features, view, place)
        if spot is not None:
            self.store.put_spot(self.store.next_row - 1, spot)
        if self._settings.recognizer == "matches" and features.patches is not None:
            self.store.put_findings(self.store.next_row - 1, self._findings)
        return candidates

    def add(self, keyframe: Keyframe, features: Features) -> None:
        self._store(keyframe, features, self._see(keyframe.ref, features), None)

    def remove(self, rows: list[int]) -> None:
        if rows:
            self.store.remove(rows)
            self.index.remove(rows)
            self._contrasts.remove(rows)

    def propose(self, query: Keyframe, features: Features, nearest: np.ndarray) -> list[Candidate]:
        """Propose places for a query that stays out of the map."""
        return self._propose(query, features, self._see(query.ref, features), nearest)[0]

    def measure(self, query_row: int, reference_row: int, has_gaps: bool = False) -> Evidence | None:
        """For another recognizer's pair of stored keyframes, by what was found when the later one came."""
        if not self._settings.rerank:
            return None
        earlier, later = sorted((query_row, reference_row))
        ends = {row: self.store.keyframe(row) for row in (earlier, later)}
        findings = self.store.findings(later) or Findings(self._mask)
        found = self._weigh(ends[later], self.store.patches(later), findings, earlier, later, has_gaps)
        if query_row < reference_row and found.patches:
            found = replace(found, patches=found.patches.swapped())
        return replace(found, images_digest=pair_digest(ends[query_row].image, ends[reference_row].image))

    def weigh_match(self, candidate: Candidate, query_row: int, reference_row: int) -> Candidate:
        """With its evidence, and what its depth adds."""
        candidate = replace(candidate, evidence=self.measure(query_row, reference_row))
        if candidate.evidence is None or candidate.pose or not candidate.query.depth:
            return candidate
        query = Query(candidate.query, self.store.patches(query_row), self._mask, self.store.spot(query_row))
        return self._surveyor.weigh(query, candidate, reference_row)[0]

    def measure_latest(self, query: Keyframe, features: Features, reference_row: int) -> Evidence | None:
        """The same for the query that was last given to propose()."""
        if features.patches is None:
            return None
        found = self._weigh(query, features.patches, self._findings, reference_row, self.store.next_row)
        return replace(found, images_digest=pair_digest(query.image, self.store.keyframe(reference_row).image))

    def nearest(self, descriptors: Sequence[np.ndarray]) -> np.ndarray:
        """Enough rows for a full short list, whichever of them are recent."""
        return self.index.search(
            np.stack(descriptors), LENGTH + min(self._settings.recent_keyframes, self.store.next_row)
        )

    def ranking(self, query: Keyframe, features: Features, nearest: np.ndarray, count: int) -> Ranking:
        """The nearest keyframes that could be proposed, with the distances of their descriptors."""
        rows = nearest[self._list(query.ref, nearest).eligible][:count]
        found = zip(self.store.descriptors_of(rows), rows, strict=True)
        return [(float(np.linalg.norm(each - features.descriptor)), self.store.ref(row)) for each, row in found]

    def _see(self, ref: KeyframeRef, features: Features) -> View:
        if self._stream is None or self._stream.run != ref.run:
            self._stream = Stream(ref.run, self.store.last_position() + _RUN_GAP, self._mask)
            self._route.forget()
        return self._stream.see(features)

    def _store(self, keyframe: Keyframe, features: Features, view: View, place: int | None) -> None:
        rows = np.array([self.store.add(keyframe, features, view, place)])
        self.index.add(features.descriptor[None], rows)
        if features.patches is not None:
            self._contrasts.add(view.contrast[None], rows)

    def _propose(
        self, query: Keyframe, features: Features, view: View, nearest: np.ndarray
    ) -> tuple[list[Candidate], int | None, ChainPose | None]:
        """The candidates, the place that the query seems to revisit, and where its depth puts it."""
        surveyed = None
        if query.depth and features.patches is not None:
            surveyed = self._surveyor.follow(Query(query, features.patches, view.body))
        if not (view.ordered and self._settings.follow_route):
            self._route.forget()
        shortlist = self._shortlist(query.ref, view, nearest)
        self._findings = Findings(view.ignored)
        if not shortlist.eligible.any():
            return [], None, surveyed.spot if surveyed else None
        similarity = self.store.descriptors_of(shortlist.rows) @ features.descriptor.astype(np.float32)
        compared = None
        if features.patches is not None:
            compared = self._compare(query.image.digest, features.patches, shortlist, view.ignored)
        standing = compared.standing if compared else _by_descriptor(similarity)
        odds = self._route.update(shortlist.rows, shortlist.eligible, standing, view.progress)
        self._findings = Findings(view.ignored, view.position, shortlist.rows, odds, self._route.lengths)
        # Where a lap's next keyframe was dropped as a repeat, the route goes on along the first visit.
        self._route.carry_on_from(np.where(self.store.dead_ends(shortlist.rows), shortlist.places, shortlist.rows))

        ceilings = self._route.ceilings(standing, view.is_cut)
        if compared:
            ceilings = np.minimum(ceilings, ceilings_beside_a_copy(compared.counts, shortlist.eligible))
        best = list(itertools.islice(shortlist.best_places(odds, ceilings), self._settings.max_candidates))
        if surveyed and (closest := self._surveyor.nearest(surveyed, shortlist)) is not None:
            best.append((closest, *shortlist.odds_of(closest, odds, ceilings)))

        found: dict[int, Candidate] = {}
        for entry, log_odds, elsewhere in best:
            reference, evidence = self.store.keyframe(shortlist.rows[entry]), None
            if compared:
                evidence = compared.evidence(entry, log_odds, elsewhere, self._route.lengths[entry])
                evidence = replace(evidence, images_digest=pair_digest(query.image, reference.image))
            found.setdefault(
                entry, Candidate("", query, reference, float(similarity[entry]), 0, view.ordered, evidence)
            )
        spot = None
        if surveyed:
            found, spot = self._surveyor.rerank(surveyed, found, shortlist, closest)

        candidates = [
            replace(candidate, id=f"{query.ref.run}/{query.ref.id}/{rank}", rank=rank)
            for rank, candidate in enumerate(list(found.values())[: self._settings.max_candidates], 1)
        ]
        is_revisit = candidates[0].evidence is not None and candidates[0].evidence.log_odds >= _REVISIT
        return candidates, int(shortlist.places[next(iter(found))]) if is_revisit else None, spot

    def _weigh(
        self, query: Keyframe, patches: np.ndarray, findings: Findings, row: int, end: int, has_gaps: bool = False
    ) -> Evidence:
        """The row and its neighbours before `end` join the query's short list."""
        beside = self.store.existing(range(row - NEIGHBOURS, min(row + NEIGHBOURS + 1, end)))
        rows = np.array(list(dict.fromkeys([*findings.rows.tolist(), row, *beside])), int)
        entry, padding = rows.tolist().index(row), (0, len(rows) - len(findings.rows))
        shortlist = self._list(query.ref, rows, findings.position)
        is_lone = not (len(findings.rows) and shortlist.eligible[entry])  # the route has no odds for a recent keyframe
        # What stayed put since the last keyframe is ignored, which would be all that a pair with that one shares.
        ignored = self._mask if is_lone and row == end - 1 else findings.ignored
        compared = self._compare(query.image.digest, patches, shortlist, ignored)
        if is_lone:
            return compared.lone_evidence(entry)
        odds = np.pad(findings.odds, padding)
        log_odds, elsewhere = route_log_odds(shortlist, entry, odds, compared.counts, has_gaps)
        log_odds = min(log_odds, float(self._route.ceilings(compared.standing)[entry]))
        length = np.pad(findings.lengths, padding, constant_values=1)[entry]
        return compared.evidence(entry, log_odds, elsewhere, length)

    def _compare(self, digest: str, patches: np.ndarray, shortlist: Shortlist, ignored: np.ndarray) -> Comparison:
        partners = self._match(digest, patches, shortlist.rows)
        coherent = (partners >= 0) & ~ignored
        rivals = shortlist.rivals(self.store.descriptors_of(shortlist.rows))
        standing = stand_out(coherent, distinctness(patches), rivals)
        return Comparison(standing, partners, ignored, coherent.sum(1), rivals)

    def _shortlist(self, query: KeyframeRef, view: View, nearest: np.ndarray) -> Shortlist:
        rows = nearest
        if self._settings.rerank:
            by_contrast = self._contrasts.search(view.contrast[None], 3 * LENGTH + len(nearest))[0]
            found = [self._list(query, each) for each in (by_contrast, nearest)]
            lists = [each.rows[each.eligible] for each in found]
            turns = np.concatenate([(1 + np.arange(len(lists[0]))) / _CONTRAST_SHARE, 1 + np.arange(len(lists[1]))])
            rows = np.concatenate([np.concatenate(lists)[turns.argsort(kind="stable")], nearest])
        expected = self.store.existing(self._route.expected_rows(_EXPECTED))
        rows = np.array(list(dict.fromkeys([*expected, *rows.tolist()])), int)
        return self._list(query, rows).narrowed(view.position)

    def _list(self, query: KeyframeRef, rows: np.ndarray, position: float | None = None) -> Shortlist:
        """A robot that creeps still sees what it saw many keyframes ago, so those count as recent too."""
        count = self._settings.recent_keyframes
        if position is None:
            position = self._stream.position if self._stream else np.inf
        first_recent = query.id - count, position - count / _KEYFRAMES_A_VIEW
        places, positions, recent = self.store.survey(rows, query.run, *first_recent)
        return Shortlist(rows, places, positions, ~recent)

    def _match(self, digest: str, patches: np.ndarray, rows: np.ndarray) -> np.ndarray:
        key = ("matches", self.describer.name, digest, self.store.digests(rows))
        return self._cache(key, lambda: partners_of(patches, [self.store.patches(row) for row in rows]))

    def _upgrade_map(self) -> None:
        """A map of format 1 holds other features, or none. Each keyframe is done alone, so this can be interrupted."""
        rows = self.store.rows_to_upgrade(self._settings.rerank)
        for done, row in enumerate(rows):
            if done % 500 == 0:
                log.warning("upgrading the map, once: %d keyframes are left to describe", len(rows) - done)
            keyframe = self.store.keyframe(row)
            try:
                features = self.describer.describe(keyframe.image)
            except ImageError as error:
                raise AuditError(
                    f"keyframe {row} of the map in {self._settings.map_path} is damaged: {error}"
                ) from None
            self.store.upgrade(row, features, self._see(keyframe.ref, features))


def _by_descriptor(similarity: np.ndarray) -> Standing:
    """Enough to rank places along the route. It is never given out as evidence."""
    surplus = (similarity - np.median(similarity)) / (similarity.std() + 1e-6)
    return Standing(surplus, surplus, np.full(len(surplus), -np.inf), np.ones(len(surplus), bool))
