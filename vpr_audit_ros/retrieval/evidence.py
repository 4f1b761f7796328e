"""A query's nearest keyframes, each one's evidence against the others, and how likely that is to arise by chance."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from vpr_audit_ros.types import Evidence

if TYPE_CHECKING:  # the auditor reads evidence, and needs no torch for that
    from vpr_audit_ros.models.dino import PatchMatches

NEIGHBOURS = 3
"""Keyframes at most this far apart along the route are one place."""
_CELL = 9
"""Neighbouring patches overlap in what they see, so a 3x3 cell is the smallest independent event."""
_LONE_SCALE = 31
"""With no rivals the surroundings are unknown, so this assumes the most repetitive: look-alike corridors."""


def standardise(values: np.ndarray) -> np.ndarray:
    return (values - np.median(values)) / (values.std() + 1e-6)


def same_place_table(rows: np.ndarray, places: np.ndarray) -> np.ndarray:
    """Which keyframes are neighbours on the route, or revisits of each other's neighbours."""
    names = np.stack([rows, places], 1)
    return (np.abs(names[:, None, :, None] - names[None, :, None, :]) <= NEIGHBOURS).any((2, 3))


@dataclass(frozen=True, eq=False)
class Shortlist:
    matches: "PatchMatches"
    same_place: np.ndarray
    distinctness: np.ndarray
    """Of the query's patches."""

    def scores(self) -> np.ndarray:
        count, similarity = self.matches.coherent.sum(1), self.matches.similarity.astype(np.float32).mean(1)
        return (standardise(count) + standardise(similarity)) / 2

    def evidence(self, entry: int, images_digest: str, expected: bool) -> Evidence:
        """Sky, road and plain walls match everywhere. Only what no other place matches better counts for this one."""
        similarity, coherent = self.matches.similarity.astype(np.float32), self.matches.coherent
        rivals = ~self.same_place[entry]

        def unique(one: int, others: np.ndarray) -> np.ndarray:
            return coherent[one] & (similarity[one] > similarity[others].max(0, initial=-1))

        among_rivals = [(rival, rivals & ~self.same_place[rival]) for rival in np.flatnonzero(rivals)]
        by_chance = [unique(rival, others).sum() for rival, others in among_rivals if others.sum() >= 2]
        own = unique(entry, rivals)
        return Evidence(
            images_digest,
            coherent=int(coherent[entry].sum()),
            unique=int(own.sum()),
            rivals=int(rivals.sum()),
            chance=float(np.mean(by_chance)) if by_chance else 0.0,
            distinct=float(self.distinctness[own].sum()),
            expected=expected,
        )


def has_rivals(evidence: Evidence) -> bool:
    return evidence.rivals >= 2


def chance_of(evidence: Evidence) -> float:
    """The larger of two exponential tails. A sky alike gives many matches, and a car alike a few distinct ones."""
    if not has_rivals(evidence):
        return math.exp(-evidence.coherent / _LONE_SCALE)
    return math.exp(-min(evidence.unique / max(evidence.chance, _CELL), evidence.distinct))


def is_hopeless(evidence: Evidence) -> bool:
    return evidence.coherent < _CELL or (has_rivals(evidence) and evidence.unique == 0)
