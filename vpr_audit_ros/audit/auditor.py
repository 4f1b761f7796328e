"""The audit stage: a judge that has passed its self-test, and the checks round it."""

import math
from collections.abc import Sequence
from functools import lru_cache

from vpr_audit_ros.audit.judges.base import Judge, Pair, Ruling
from vpr_audit_ros.audit.judges.prompt import printable
from vpr_audit_ros.audit.self_test import self_test
from vpr_audit_ros.cache import Cache
from vpr_audit_ros.errors import ImageError
from vpr_audit_ros.images import Picture, decode_usable, pair_digest
from vpr_audit_ros.retrieval.evidence import is_hopeless
from vpr_audit_ros.settings import Settings
from vpr_audit_ros.types import Candidate, Outcome, Verdict

SIBLING_FORWARDED = "another candidate of this query was forwarded"
HOPELESS = "next to no patches match, so the judge was not asked"


def verdict_of(candidate: Candidate, ruling: Ruling, judge: str, latency: float = 0.0) -> Verdict:
    reasoning = printable(ruling.reasoning[:4000])
    query, reference = candidate.query.ref, candidate.reference.ref
    return Verdict(candidate.id, query, reference, ruling.outcome, ruling.confidence, reasoning, judge, latency)


def ruling_key(judge: Judge, pair: Pair) -> tuple:
    context = (pair.evidence, pair.on_route) if judge.reads_context else ()
    return "ruling", judge.name, judge.version, pair.query.digest, pair.reference.digest, context


class Auditor:
    def __init__(self, judge: Judge, settings: Settings) -> None:
        self_test(judge)
        self.judge = judge
        self._skip_hopeless = settings.skip_hopeless and judge.costly

    def audit(self, candidates: Sequence[Candidate]) -> list[Ruling]:
        """One ruling for each, whatever goes wrong."""
        pairs = [_pair_of(candidate) for candidate in candidates]
        early = [self._rule_without_judge(pair) for pair in pairs]
        open_pairs = [pair for pair, ruling in zip(pairs, early, strict=True) if ruling is None]
        try:
            rulings = self.judge.decide(open_pairs) if open_pairs else []
        except Exception as error:  # a fault in one call must block its pairs, not end the auditor
            rulings = [Ruling(Outcome.ERROR, math.nan, f"the judge failed: {error!r}") for _ in open_pairs]
        return [ruling or rulings.pop(0) for ruling in early]

    def audit_whole(self, candidates: Sequence[Candidate], cache: Cache) -> list[Ruling]:
        """With the reasoning finished. Accepts and rejects are remembered; errors are tried again."""
        pairs = [_pair_of(candidate) for candidate in candidates]
        rulings = [None if self._is_skipped(pair) else cache.get(ruling_key(self.judge, pair)) for pair in pairs]
        unknown = [index for index, ruling in enumerate(rulings) if ruling is None]
        for index, ruling in zip(unknown, self.audit([candidates[index] for index in unknown]), strict=True):
            rulings[index] = ruling.finish()
            if ruling.outcome in (Outcome.ACCEPT, Outcome.REJECT) and not ruling.interrupted:
                cache.put(ruling_key(self.judge, pairs[index]), ruling)
        return [ruling for ruling in rulings if ruling is not None]

    def _is_skipped(self, pair: Pair) -> bool:
        return self._skip_hopeless and pair.evidence is not None and is_hopeless(pair.evidence)

    def _rule_without_judge(self, pair: Pair) -> Ruling | None:
        for role, image in (("query", pair.query), ("reference", pair.reference)):
            if problem := _problem_with(image):
                return Ruling(Outcome.ERROR, reasoning=f"{role}: {problem}")
        return Ruling(Outcome.SKIPPED, reasoning=HOPELESS) if self._is_skipped(pair) else None


def _pair_of(candidate: Candidate) -> Pair:
    query, reference, evidence = candidate.query.image, candidate.reference.image, candidate.evidence
    belongs = evidence is not None and evidence.images_digest == pair_digest(query, reference)
    # A second chance is wrong far more often than a first, so it gets no benefit of the doubt.
    return Pair(query, reference, evidence if belongs else None, candidate.on_route and candidate.rank <= 1)


@lru_cache(maxsize=8)
def _problem_with(image: Picture) -> str:
    try:
        decode_usable(image)
    except ImageError as error:
        return str(error)
    return ""
