"""The audit stage: a judge that has passed its self-test, and the checks round it."""

import logging
import threading
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING

from cachetools import FIFOCache, LRUCache, cached

from vpr_audit_ros.audit.judges.base import Judge, Pair, Ruling, ask
from vpr_audit_ros.audit.judges.prompt import printable
from vpr_audit_ros.audit.self_test import SelfTest
from vpr_audit_ros.errors import ImageError, JudgeUnavailable
from vpr_audit_ros.gate.rule import Odds
from vpr_audit_ros.images.codec import Picture, decode_usable
from vpr_audit_ros.settings import Settings
from vpr_audit_ros.storage.cache import Cache
from vpr_audit_ros.types import Candidate, KeyframeRef, Outcome, Verdict

if TYPE_CHECKING:
    from vpr_audit_ros.retrieval.lone_pairs import LonePairs

log = logging.getLogger(__name__)


def verdict_of(candidate: Candidate, ruling: Ruling, judge: Judge | str, latency: float = 0.0) -> Verdict:
    """`judge` is only a name while it loads."""
    name, independent = (judge, False) if isinstance(judge, str) else (judge.name, not judge.reads_context)
    ends, said = (candidate.query.ref, candidate.reference.ref), (ruling.outcome, ruling.confidence)
    reasoning = printable(ruling.reasoning[:4000])
    return Verdict(candidate.id, *ends, *said, reasoning, name, latency, independent, candidate.own_evidence)


def _ruling_key(judge: Judge, pair: Pair) -> tuple:
    context = pair.evidence if judge.reads_context else None
    return "ruling", judge.name, judge.version, pair.query.digest, pair.reference.digest, context


class Auditor:
    def __init__(self, judge: Judge, settings: Settings, cache: Cache | None = None) -> None:
        self.self_test = SelfTest(judge)
        self.judge, self._settings, self._cache = judge, settings, cache or Cache()
        self._closed_queries: FIFOCache[KeyframeRef, bool] = FIFOCache(256)
        self._needs_evidence = settings.corroborate or judge.reads_context
        if self._needs_evidence and (settings.recognizer == "candidates" or not settings.rerank):
            _ = self._lone_pairs  # every pair will be lone, so a model that cannot be loaded should say so now

    def hear_closure(self, query: KeyframeRef) -> None:
        self._closed_queries[query] = True

    def measure(self, candidate: Candidate) -> Candidate:
        """With evidence, as the gate forwards nothing without. A pair that cannot be measured is left as it is."""
        if candidate.own_evidence or not self._needs_evidence or _unusable(_pair_of(candidate)):
            return candidate
        try:
            return replace(
                candidate, evidence=self._lone_pairs.measure(candidate.query.image, candidate.reference.image)
            )
        except Exception as error:  # no model and no image may end the thread that judges
            log.error("the candidate %s has no evidence, and none could be measured: %s", candidate.id, error)
            return candidate

    def skip(self, candidate: Candidate) -> Ruling | None:
        """A ruling, if the judge's answer could not matter."""
        settings, evidence = self._settings, candidate.own_evidence
        if settings.skip_hopeless and self.judge.costly and evidence and not settings.report_only:
            at_best = evidence.without(evidence.other_places)  # the gate's odometry may rule those out
            odds = Odds.of(at_best, not self.judge.reads_context, settings)
            if settings.corroborate and not odds.can_close(candidate.on_route, settings):
                why = "the evidence is too weak for even an accept to close it, so the judge was not asked"
                return Ruling(Outcome.SKIPPED, reasoning=why)
        if candidate.query.ref in self._closed_queries:
            return Ruling(Outcome.SKIPPED, reasoning="another candidate of this query was forwarded")
        return None

    def audit(self, candidates: Sequence[Candidate]) -> list[Ruling]:
        """One ruling for each, whatever goes wrong. Only the refusal of a judge that fails its self-test is raised."""
        pairs = [_pair_of(candidate) for candidate in candidates]
        errors = [_unusable(pair) for pair in pairs]
        usable = [pair for pair, error in zip(pairs, errors, strict=True) if error is None]
        rulings = self._ask(usable) if usable else []
        return [error or rulings.pop(0) for error in errors]

    def audit_whole(self, candidates: Sequence[Candidate]) -> list[Ruling]:
        """With the reasoning finished. Accepts and rejects are remembered; errors are tried again."""
        keys = [_ruling_key(self.judge, _pair_of(candidate)) for candidate in candidates]
        rulings = [self._cache.get(key) for key in keys]
        unknown = [index for index, ruling in enumerate(rulings) if ruling is None]
        for index, ruling in zip(unknown, self.audit([candidates[index] for index in unknown]), strict=True):
            rulings[index] = ruling.finish()
            if ruling.outcome in (Outcome.ACCEPT, Outcome.REJECT) and not ruling.interrupted:
                self._cache.put(keys[index], ruling)
        return rulings

    def _ask(self, pairs: Sequence[Pair]) -> list[Ruling]:
        try:
            self.self_test.try_frames((pairs[0].query, pairs[0].reference))
        except JudgeUnavailable as error:
            return [Ruling(Outcome.ERROR, reasoning=str(error)) for _ in pairs]
        if doubt := self.self_test.doubt:
            return [Ruling(Outcome.ERROR, reasoning=f"the judge has not passed its self-test: {doubt}") for _ in pairs]
        return ask(self.judge, pairs)

    @cached_property
    def _lone_pairs(self) -> "LonePairs":
        from vpr_audit_ros.retrieval.lone_pairs import LonePairs  # late, as a server's auditor may never need a model

        return LonePairs(self._settings, self._cache)


def _pair_of(candidate: Candidate) -> Pair:
    return Pair(candidate.query.image, candidate.reference.image, candidate.own_evidence)


def _unusable(pair: Pair) -> Ruling | None:
    for role, image in (("query", pair.query), ("reference", pair.reference)):
        if problem := _problem_with(image):
            return Ruling(Outcome.ERROR, reasoning=f"{role}: {problem}")
    return None


@cached(LRUCache(4096), key=lambda image: (image.digest, image.format), lock=threading.Lock())
def _problem_with(image: Picture) -> str:
    try:
        decode_usable(image)
    except ImageError as error:
        return str(error)
    except Exception as error:  # no image may end the thread that judges
        return f"the image cannot be read: {error!r}"
    return ""
