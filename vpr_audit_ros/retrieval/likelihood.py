"""How far one frame's patch matches with each reference stand out from chance."""

from dataclasses import dataclass, replace

import numpy as np

from vpr_audit_ros.types import COLUMNS, PATCHES, ROWS, Evidence, PatchMatches

NEARLY_IDENTICAL = 0.5 * PATCHES
"""Matched patches."""
_OUTSHONE_SHARE, _OUTSHONE = 0.25, -3.0
THING = 11, 9
"""Rows and columns of patches that one truck, person or poster may fill."""
_THING_ALLOWANCE = 1.2
"""The surplus that a true place may lose with its best part."""
_LONE_EVEN, _LONE_SLOPE = 60, 0.33
"""A lone pair has even odds at so many weighted matches, which look-alike corridors nearly reach."""


@dataclass(frozen=True, eq=False)
class Standing:
    """Each array has an entry a reference."""

    surplus: np.ndarray
    """By how much the square root of its weighted matches exceeds its rivals' mean."""
    deviations: np.ndarray
    """The same, in the rivals' standard deviations."""
    lone: np.ndarray
    """The log odds of the pair by itself."""
    has_rivals: np.ndarray
    """Without, the first two mean nothing."""


@dataclass(frozen=True, eq=False)
class Comparison:
    """Of a query with its short list. Each array but `ignored` has a row an entry."""

    standing: Standing
    partners: np.ndarray
    ignored: np.ndarray
    counts: np.ndarray
    rivals: np.ndarray

    def lone_evidence(self, entry: int) -> Evidence:
        patches = PatchMatches.of(self.partners[entry], self.ignored)
        return Evidence("", float(self.standing.lone[entry]), int(self.counts[entry]), patches=patches)

    def evidence(self, entry: int, log_odds: float, elsewhere: float, keyframes: int) -> Evidence:
        rivals = self.counts[self.rivals[entry]]
        chance = float(rivals.sum() / max(len(rivals), 1))
        found = replace(self.lone_evidence(entry), rivals=len(rivals), chance=chance)
        return replace(found, log_odds=log_odds, elsewhere=elsewhere, keyframes=int(keyframes))


def stand_out(coherent: np.ndarray, weights: np.ndarray, rivals: np.ndarray) -> Standing:
    """`rivals` has a row a reference, which marks the other references that show what chance gives."""
    count = rivals.sum(1).clip(1)
    average = (rivals / count[:, None]).astype(np.float32)
    matches = 0.75 * coherent * weights * rarity(average @ coherent)
    scores = np.sqrt([matches.sum(1), without_best_thing(matches)])
    chance = scores @ average.T
    spread = np.sqrt((scores**2 @ average.T - chance**2).clip(0))
    whole, rest = surplus = scores - chance
    return Standing(
        np.minimum(whole, rest + _THING_ALLOWANCE),
        (surplus / (spread + 0.3 + 2 / count)).min(0),  # the spread of a few rivals is often too low
        lone_log_odds(coherent, weights),
        count >= 2,
    )


def ceilings_beside_a_copy(counts: np.ndarray, eligible: np.ndarray) -> np.ndarray:
    """Where the map holds nearly this very picture, the route cannot vouch for a reference that hardly matches."""
    best = counts[eligible].max()
    return np.where((best >= NEARLY_IDENTICAL) & (counts < _OUTSHONE_SHARE * best), _OUTSHONE, np.inf)


def rarity(share_of_rivals: np.ndarray) -> np.ndarray:
    """A patch that every rival matches too, such as the road or a caption, says nothing of the place."""
    return -np.log(np.minimum(0.1 + 0.9 * share_of_rivals, 1))


def without_best_thing(matches: np.ndarray) -> np.ndarray:
    """Each row's sum, less its best window. One thing may have moved, so a place must match beside it too."""
    rows, columns = THING
    sums = np.pad(matches.reshape(-1, ROWS, COLUMNS).cumsum(1).cumsum(2), ((0, 0), (1, 0), (1, 0)))
    bands = sums[:, rows:] - sums[:, :-rows]
    return (sums[:, -1, -1] - (bands[..., columns:] - bands[..., :-columns]).max((1, 2))).clip(0)


def lone_log_odds(coherent: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """With no rivals the surroundings are unknown, so this assumes the most repetitive."""
    return _LONE_SLOPE * (without_best_thing(coherent * weights) - _LONE_EVEN)
