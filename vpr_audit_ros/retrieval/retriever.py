"""The built-in place recognizer, which also weighs the pairs of any other.

locate() puts a keyframe in context, weigh() gives any pair its evidence in that context, and propose() weighs the
likeliest places. None of them joins two places or moves a keyframe: only hear_closure() does.
"""

import itertools
import logging
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from vpr_audit_ros.errors import AuditError, ImageError
from vpr_audit_ros.gate.rule import is_sure
from vpr_audit_ros.geometry.poses import reversed_pose
from vpr_audit_ros.images.codec import pair_digest
from vpr_audit_ros.maps.findings import Findings
from vpr_audit_ros.maps.store import ChainPose, KeyframeStore
from vpr_audit_ros.models.matching import partners_of
from vpr_audit_ros.retrieval.depth_chain import DepthChain, DepthQuery
from vpr_audit_ros.retrieval.describers import Describer
from vpr_audit_ros.retrieval.evidence import Comparison, Context, weigh
from vpr_audit_ros.retrieval.likelihood import Likelihood
from vpr_audit_ros.retrieval.route import Route
from vpr_audit_ros.retrieval.search import Ranking, Search
from vpr_audit_ros.retrieval.shortlist import Shortlist
from vpr_audit_ros.retrieval.view import Stream, View
from vpr_audit_ros.settings import Settings
from vpr_audit_ros.sources.masks import read_mask
from vpr_audit_ros.storage.cache import Cache
from vpr_audit_ros.types import Candidate, Closure, Features, Keyframe, KeyframeRef, Sighting

log = logging.getLogger(__name__)

_EXPECTED = 16
"""Rows of the short list that go to where the route expects the robot. It may be following several twins."""
_CLEAR_FIT = 3.0
"""The log likelihood ratio from which a later closure may join a keyframe to a place that it fitted."""
_RUN_GAP = 100.0
"""New views assumed between the end of one run and the start of the next."""


@dataclass(frozen=True, eq=False)
class Query:
    """A keyframe, and what the map and the route say of it."""

    keyframe: Keyframe
    features: Features
    findings: Findings
    chain_pose: ChainPose | None = None
    row: int | None = None
    """None if it stays out of the map."""
    compared: Comparison | None = None
    best_rows: tuple[int, ...] = ()
    """One for each of its likeliest places."""


class Retriever:
    def __init__(self, settings: Settings, cache: Cache | None = None) -> None:
        self._settings = settings
        self._cache = cache or Cache()
        self._mask = read_mask(settings.mask)
        self.describer = Describer(settings, self._cache)
        self.store = KeyframeStore(settings.map_path, self.describer.name, settings.map_read_only)
        self._chain = DepthChain(self.store, self._cache)
        self._stream: Stream | None = None
        self._route = Route()
        self._upgrade_map()
        self.search = Search(self.store, settings)

    def add(self, keyframe: Keyframe, features: Features) -> None:
        """Put a keyframe into the map, and ask nothing about it."""
        self._store(keyframe, features, self._see(keyframe.ref, features))

    def locate(
        self, keyframe: Keyframe, features: Features | None = None, nearest: np.ndarray | None = None, keep: bool = True
    ) -> Query:
        """Compare the next keyframe with the map, and move the route on. With `keep`, it then joins the map."""
        features = features or self.describer.describe(keyframe.image)
        nearest = self.search.nearest([features.descriptor])[0] if nearest is None else nearest
        view = self._see(keyframe.ref, features)
        if not (view.ordered and self._settings.follow_route):
            self._route.forget()
        query = Query(keyframe, features, Findings(view.ignored, view.body, view.position, view.ordered, view.is_cut))
        if keyframe.depth and features.patches is not None:
            query = replace(query, chain_pose=self._chain.extend(DepthQuery(keyframe, features.patches, view.body)))
        shortlist = self.search.shortlist(keyframe.ref, view, self._route.expected_rows(_EXPECTED), nearest)
        if shortlist.eligible.any():
            query = self._follow_route(query, shortlist, view.progress)
        if not keep:
            return query
        row = self._store(keyframe, features, view)
        if query.compared:
            fits = query.compared.shortlist.eligible & (query.compared.likelihood.log_ratio > _CLEAR_FIT)
            self.store.places.note_fits(row, query.findings.rows[fits][np.argsort(-query.findings.odds[fits])].tolist())
        if query.chain_pose:
            self.store.put_chain_pose(row, query.chain_pose)
        if self._settings.recognizer == "matches" and features.patches is not None:
            self.store.put_findings(row, query.findings)
        return replace(query, row=row)

    def weigh(self, query: Query, row: int) -> Candidate:
        """The pair of a query and any keyframe of the map, with its evidence, and with depth its pose."""
        reference, patches = self.store.keyframe(row), query.features.patches
        score = float(self._similarity(query, np.array([row]))[0])
        pair = Candidate("", query.keyframe, reference, score, on_route=query.findings.on_route)
        if patches is None:
            return pair
        context, entry = self._context(query, patches, row)
        digest = pair_digest(query.keyframe.image, reference.image)
        evidence = weigh(context, entry, digest)
        if not query.keyframe.depth:
            return replace(pair, evidence=evidence)
        seen = DepthQuery(query.keyframe, patches, query.findings.body)
        depth = self._chain.check(seen, query.chain_pose, row, evidence.against_a_new_place)
        return replace(pair, evidence=weigh(context, entry, digest, depth), pose=depth.pose)

    def weigh_stored(self, query_row: int, reference_row: int) -> Candidate:
        """The same for two keyframes of the map, by what was found when the later one came."""
        earlier, later = sorted((query_row, reference_row))
        patches = self.store.patches(later) if self._settings.rerank else None
        features = Features(self.store.descriptors_of(np.array([later]))[0], patches)
        findings = self.store.findings(later) or Findings(self._mask, self._mask)
        pair = self.weigh(Query(self.store.keyframe(later), features, findings, self.store.chain_pose(later)), earlier)
        self._note_proposal(later, [pair])
        return pair if query_row == later else _reversed(pair)

    def propose(self, query: Query) -> list[Candidate]:
        """The likeliest places, the best first."""
        ref, pairs = query.keyframe.ref, self._weigh_best(query, self._settings.max_candidates)
        self._note_proposal(query.row, pairs)
        return [replace(pair, id=f"{ref.run}/{ref.id}/{rank}", rank=rank) for rank, pair in enumerate(pairs, 1)]

    def sight(self, query: Query) -> Sighting:
        """In place of propose(), where another recognizer does that."""
        pairs = self._weigh_best(query, 1)
        return Sighting.of(pairs[0], pairs[0].evidence) if pairs else Sighting(query.keyframe.ref)

    def ranking(self, query: Query, nearest: np.ndarray) -> Ranking:
        return self.search.ranking(query.keyframe.ref, query.findings.position, query.features.descriptor, nearest)

    def hear_closure(self, closure: Closure) -> list[int]:
        """Change the map as a forwarded closure says. Gives the rows that are now known to be revisits."""
        if revisits := self.store.add_closure(closure):
            self._chain.anchor(closure)
        return revisits

    def drop(self, copies: Mapping[int, int]) -> None:
        """The rows, each with its original."""
        if copies:
            self.store.remove(copies, copies)
            self.search.remove(list(copies))

    def _follow_route(self, query: Query, shortlist: Shortlist, progress: float) -> Query:
        rows, patches = shortlist.rows, query.features.patches
        compared = None if patches is None else self._compare(query, patches, shortlist)
        likelihood = compared.likelihood if compared else Likelihood.of_descriptors(self._similarity(query, rows))
        odds = self._route.update(shortlist, likelihood, progress)
        # Where a lap's next keyframe was dropped as a copy, the route goes on along the first visit.
        self._route.carry_on_from(np.where(self.store.dead_ends(rows), shortlist.places, rows))
        best = itertools.islice(shortlist.best_places(odds, likelihood.ceiling), self._settings.max_candidates)
        findings = replace(query.findings, rows=rows, odds=odds, lengths=self._route.lengths)
        return replace(query, findings=findings, compared=compared, best_rows=tuple(int(rows[each]) for each in best))

    def _weigh_best(self, query: Query, count: int) -> list[Candidate]:
        """If the keyframe that the depth chain puts nearest is confirmed, no other place is worth a look."""
        rows, pairs = list(query.best_rows[:count]), []
        if query.chain_pose and query.compared:
            listed = query.compared.shortlist
            if (nearest := self._chain.nearest(query.chain_pose, listed.rows[listed.eligible])) is not None:
                pair = self.weigh(query, nearest)
                if pair.evidence and pair.evidence.aligned:
                    rows, pairs = [nearest], [pair]
        pairs = pairs or [self.weigh(query, row) for row in rows]
        if query.row is not None and pairs and pairs[0].evidence and pairs[0].evidence.against_a_new_place > 0:
            self.store.put_look(query.row, rows[0])
        return pairs

    def _note_proposal(self, row: int | None, pairs: list[Candidate]) -> None:
        if row is not None and any(pair.evidence and is_sure(pair.evidence.log_odds, self._settings) for pair in pairs):
            self.store.places.note_sure_proposal(row)

    def _context(self, query: Query, patches: np.ndarray, row: int) -> tuple[Context, int]:
        """And the row's entry in it. The route has no odds for a recent keyframe, so a pair with one is lone."""
        findings, compared = query.findings.including(row), query.compared
        entry = findings.rows.tolist().index(row)
        if compared is None or entry == len(compared.counts):
            shortlist = self.search.listing(query.keyframe.ref, findings.position, findings.rows)
            if not (len(query.findings.rows) and shortlist.eligible[entry]):
                return Context.lone(patches, self.store.patches(row), findings.body), 0
            compared = self._compare(query, patches, shortlist)
        return Context(compared, findings.odds, findings.lengths, self.store.refs(findings.rows)), entry

    def _compare(self, query: Query, patches: np.ndarray, shortlist: Shortlist) -> Comparison:
        partners = self._match(query.keyframe.image.digest, patches, shortlist.rows)
        rivals = shortlist.rivals(self.store.descriptors_of(shortlist.rows))
        return Comparison.of(patches, shortlist, partners, query.findings.ignored, rivals, query.findings.is_cut)

    def _match(self, digest: str, patches: np.ndarray, rows: np.ndarray) -> np.ndarray:
        key = ("matches", self.describer.name, digest, self.store.digests(rows))
        return self._cache(key, lambda: partners_of(patches, [self.store.patches(row) for row in rows]))

    def _similarity(self, query: Query, rows: np.ndarray) -> np.ndarray:
        return self.store.descriptors_of(rows) @ query.features.descriptor.astype(np.float32)

    def _see(self, ref: KeyframeRef, features: Features) -> View:
        if self._stream is None or self._stream.run != ref.run:
            self._stream = Stream(ref.run, self.store.last_position() + _RUN_GAP, self._mask)
            self._route.forget()
            self.store.places.begin_run()
        return self._stream.see(features)

    def _store(self, keyframe: Keyframe, features: Features, view: View) -> int:
        row = self.store.add(keyframe, features, view.position, view.contrast)
        self.search.add(row, features, view)
        return row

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
            view = self._see(keyframe.ref, features)
            self.store.upgrade(row, features, view.position, view.contrast)


def _reversed(pair: Candidate) -> Candidate:
    """The other places are the later keyframe's, so odometry at the earlier one must not rule them out."""
    evidence = pair.evidence and replace(
        pair.evidence,
        images_digest=pair_digest(pair.reference.image, pair.query.image),
        patches=pair.evidence.patches and pair.evidence.patches.swapped(),
        other_places=(),
    )
    pose = pair.pose and reversed_pose(pair.pose)
    return replace(pair, query=pair.reference, reference=pair.query, evidence=evidence, pose=pose)
