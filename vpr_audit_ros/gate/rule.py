"""No closure goes out on a model's word alone.

The odds of a pair are those of its evidence, times what an accept from a judge of known error rates is worth. The
confidence that the judge states plays no part. Sure odds let a closure go. Better than even ones let it wait for a
neighbour that is sure by its evidence alone. The rest are blocked.
"""

import math
from enum import Enum

from vpr_audit_ros.settings import Settings
from vpr_audit_ros.types import Candidate, Evidence

LEAST_EVIDENCE = -6.0
"""Log odds under which the images do not support a pair at all, however good the judge is said to be."""
_LEAST_FALSE_RATE = 1e-9


class Support(Enum):
    NONE = "none"
    DOUBTFUL = "doubtful"
    SURE = "sure"


def log_odds_of_accept(evidence: Evidence | None, independent: bool, settings: Settings) -> float:
    """A judge that read the evidence is no second witness, and adds nothing."""
    if evidence is None or evidence.log_odds < LEAST_EVIDENCE:
        return -math.inf
    worth = settings.judge_true_rate / max(settings.judge_false_rate, _LEAST_FALSE_RATE) if independent else 1
    return evidence.log_odds + math.log(worth)


def support_of(candidate: Candidate, log_odds: float, settings: Settings) -> Support:
    """Our own second chance is wrong far more often than a first, so it may not wait."""
    if not settings.corroborate or is_sure(log_odds, settings):
        return Support.SURE
    may_wait = candidate.on_route and (candidate.rank <= 1 or settings.recognizer == "matches")
    return Support.DOUBTFUL if log_odds > 0 and may_wait else Support.NONE


def can_vouch(evidence: Evidence | None, settings: Settings) -> bool:
    """A judge repeats its errors on neighbouring pairs, so a closure that needed its word vouches for none of them."""
    return evidence is not None and is_sure(evidence.log_odds, settings)


def is_sure(log_odds: float, settings: Settings) -> bool:
    return belief(-log_odds) <= settings.false_acceptance


def belief(log_odds: float) -> float:
    return (1 + math.tanh(log_odds / 2)) / 2
