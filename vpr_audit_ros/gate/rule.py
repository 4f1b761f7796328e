"""The gate's rule: a closure goes out when it is sure, and no closure goes out on a model's word alone.

The odds of an accepted pair are those of its evidence, times what an accept from a judge of known error rates is worth.
The confidence that the judge states plays no part.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from scipy.special import logit

from vpr_audit_ros.settings import Settings
from vpr_audit_ros.types import Evidence

_LEAST_EVIDENCE = -6.0
"""Under these log odds the images do not support a pair at all, however good the judge is said to be."""
_HINDSIGHT = 0.15
"""The share of a later keyframe's log odds that counts for a held pair. Neighbours share most of their errors."""
_LEAST_FALSE_RATE = 1e-9
"""Stands in for a judge_false_rate of 0."""


def belief(log_odds: float) -> float:
    return (1 + math.tanh(log_odds / 2)) / 2


def is_sure(log_odds: float, settings: Settings) -> bool:
    """The only meaning of the word."""
    return belief(-log_odds) <= settings.false_acceptance


@dataclass(frozen=True)
class Odds:
    """Of an accepted pair, as logarithms."""

    evidence: float
    accept: float = 0.0
    """What the judge's accept adds."""
    against_twins: float = math.inf
    """The odds against the map's other places alone. The judge would accept those too, so it adds nothing to these."""

    @classmethod
    def of(cls, evidence: Evidence, independent: bool, settings: Settings) -> "Odds":
        """A judge that read the evidence is not `independent`, and adds nothing."""
        worth = settings.judge_true_rate / max(settings.judge_false_rate, _LEAST_FALSE_RATE) if independent else 1
        log_odds = evidence.log_odds if evidence.log_odds >= _LEAST_EVIDENCE else -math.inf
        return cls(log_odds, math.log(worth), -float(logit(evidence.elsewhere)))

    @property
    def total(self) -> float:
        return max(self.evidence, min(self.against_twins, self.evidence + self.accept))

    def can_close(self, on_route: bool, settings: Settings) -> bool:
        """Whether the pair is sure, or is likely and has later keyframes to wait for."""
        return is_sure(self.total, settings) or (on_route and self.total > 0)

    def in_hindsight(self, later: Sequence[float]) -> "Odds":
        """Given the log odds of the sure keyframes further along the same stretch. Each lends the pair part of them,
        so a weak pair needs many, and it never becomes surer than the surest of them."""
        raised = min(self.evidence + _HINDSIGHT * sum(later), max(later, default=-math.inf))
        return replace(self, evidence=max(self.evidence, raised))


UNWEIGHED = Odds(math.inf)
"""For a closure that goes on the judge's word, as with `corroborate` off."""
