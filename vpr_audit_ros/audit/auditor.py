"""The audit stage: a judge that has passed its self-test, and the checks round it."""

from collections.abc import Sequence
from functools import lru_cache

from cachetools import FIFOCache

from vpr_audit_ros.audit.judges.base import Judge, Pair, Ruling, ask
from vpr_audit_ros.audit.judges.prompt import printable
from vpr_audit_ros.audit.self_test import self_test
from vpr_audit_ros.cache import Cache
from vpr_audit_ros.errors import ImageError
from vpr_audit_ros.images import Picture, decode_usable
from vpr_audit_ros.retrieval.evidence import is_hopeless
from vpr_audit_ros.settings import Settings
from vpr_audit_ros.types import Candidate, KeyframeRef, Outcome, Verdict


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
        self._closed_queries: FIFOCache[KeyframeRef, bool] = FIFOCache(256)

    def hear_closure(self, query: KeyframeRef) -> None:
        self._closed_queries[query] = True

    def skip(self, candidate: Candidate) -> Ruling | None:
        """A ruling, if the judge's answer could not matter."""
        if self._skip_hopeless and (evidence := candidate.own_evidence) and is_hopeless(evidence):
            return Ruling(Outcome.SKIPPED, reasoning="next to no patches match, so the judge was not asked")
        if candidate.query.ref in self._closed_queries:
            return Ruling(Outcome.SKIPPED, reasoning="another candidate of this query was forwarded")
        return None

    def audit(self, candidates: Sequence[Candidate]) -> list[Ruling]:
        """One ruling for each, whatever goes wrong."""
        pairs = [_pair_of(candidate) for candidate in candidates]
        errors = [_unusable(pair) for pair in pairs]
        usable = [pair for pair, error in zip(pairs, errors, strict=True) if error is None]
        rulings = ask(self.judge, usable) if usable else []
        return [error or rulings.pop(0) for error in errors]

    def audit_whole(self, candidates: Sequence[Candidate], cache: Cache) -> list[Ruling]:
        """With the reasoning finished. Accepts and rejects are remembered; errors are tried again."""
        keys = [ruling_key(self.judge, _pair_of(candidate)) for candidate in candidates]
        rulings = [cache.get(key) for key in keys]
        unknown = [index for index, ruling in enumerate(rulings) if ruling is None]
        for index, ruling in zip(unknown, self.audit([candidates[index] for index in unknown]), strict=True):
            rulings[index] = ruling.finish()
            if ruling.outcome in (Outcome.ACCEPT, Outcome.REJECT) and not ruling.interrupted:
                cache.put(keys[index], ruling)
        return rulings


def _pair_of(candidate: Candidate) -> Pair:
    # A second chance is wrong far more often than a first, so it gets no benefit of the doubt.
    on_route = candidate.on_route and candidate.rank <= 1
    return Pair(candidate.query.image, candidate.reference.image, candidate.own_evidence, on_route)


def _unusable(pair: Pair) -> Ruling | None:
    for role, image in (("query", pair.query), ("reference", pair.reference)):
        if problem := _problem_with(image):
            return Ruling(Outcome.ERROR, reasoning=f"{role}: {problem}")
    return None


@lru_cache(maxsize=8)
def _problem_with(image: Picture) -> str:
    try:
        decode_usable(image)
    except ImageError as error:
        return str(error)
    except Exception as error:  # no image may end the thread that judges
        return f"the image cannot be read: {error!r}"
    return ""
