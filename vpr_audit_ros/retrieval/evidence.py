"""The odds that a pair shows one place. Every pair gets them from weigh(), whoever proposed it."""

import math
import sys
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from vpr_audit_ros.models.matching import distinctness, partners_of
from vpr_audit_ros.retrieval.depth_chain import DepthCheck
from vpr_audit_ros.retrieval.likelihood import Likelihood
from vpr_audit_ros.retrieval.shortlist import NEIGHBOURS, Shortlist
from vpr_audit_ros.types import Evidence, KeyframeRef, OtherPlace, PatchMatches

_CONFIRMED = 6.6
"""The log odds of a pair whose pose the depth chain confirms."""
_OFF_CENTRE = -3.0
"""The most log odds of a reference that lies beside the robot's place, and not on it."""
_SHARE_NEEDED = 0.15, 0.95
"""The share of the place's best match that a reference needs: where the route puts the robot, and far from there."""
_COUNT_NOISE = 10
"""Patches that are added to both counts for that, as small ones differ much by chance."""
_KEYFRAMES_A_VIEW = 4
"""Where the robot crept, keyframes count as no closer together than this."""
_NEGLIGIBLE_ODDS = 0.01
"""The gate is not told of other places whose odds against a new place are lower."""
_NO_DEPTH = DepthCheck()


@dataclass(frozen=True, eq=False)
class Comparison:
    """Of a query's patches with its short list. Each array but `ignored` has a row an entry."""

    shortlist: Shortlist
    partners: np.ndarray
    ignored: np.ndarray
    rivals: np.ndarray
    counts: np.ndarray
    likelihood: Likelihood

    @classmethod
    def of(
        cls,
        patches: np.ndarray,
        shortlist: Shortlist,
        partners: np.ndarray,
        ignored: np.ndarray,
        rivals: np.ndarray,
        is_cut: bool = False,
    ) -> "Comparison":
        matched = (partners >= 0) & ~ignored
        likelihood = Likelihood.of_patches(matched * distinctness(patches), rivals, is_cut)
        return cls(shortlist, partners, ignored, rivals, matched.sum(1), likelihood)


@dataclass(frozen=True, eq=False)
class Context:
    """All that is known of where a query is: how it compares, and the route's odds for each entry."""

    compared: Comparison
    odds: np.ndarray
    lengths: np.ndarray
    keyframes: Sequence[KeyframeRef] = ()

    @classmethod
    def lone(cls, patches: np.ndarray, reference: np.ndarray, ignored: np.ndarray) -> "Context":
        """A map of one keyframe, so with no rivals and no route."""
        row, partners = np.zeros(1, int), partners_of(patches, [reference])
        shortlist = Shortlist(row, row, row, np.zeros(1), np.ones(1, bool))
        compared = Comparison.of(patches, shortlist, partners, ignored, rivals=np.zeros((1, 1), bool))
        return cls(compared, np.exp(compared.likelihood.alone), np.ones(1, int))


def weigh(context: Context, entry: int, images_digest: str, depth: DepthCheck = _NO_DEPTH) -> Evidence:
    """The odds of the reference's place, against a new place and all the others together."""
    compared = context.compared
    same_place = compared.shortlist.same_place[entry]
    # A registration speaks against a new place. A twin would register too, so every place gains alike.
    odds = context.odds * math.exp(depth.support)
    here, doubt = max(odds[same_place].sum(), sys.float_info.min), 1 + odds[~same_place].sum()
    ceiling = compared.likelihood.ceiling[entry]
    if not _is_central(context, entry):
        ceiling = min(ceiling, _OFF_CENTRE)
    ceiling += depth.support
    log_odds = min(math.log(here) - math.log(doubt), ceiling)
    if depth.is_confirmed:  # the chain says where the robot is, whatever else looks like it
        log_odds = max(log_odds, _CONFIRMED)

    rivals, others = compared.counts[compared.rivals[entry]], np.flatnonzero(~same_place & (odds > _NEGLIGIBLE_ODDS))
    return Evidence(
        images_digest,
        float(log_odds),
        coherent=int(compared.counts[entry]),
        rivals=len(rivals),
        keyframes=int(context.lengths[entry]),
        chance=float(rivals.sum() / max(len(rivals), 1)),
        elsewhere=0.0 if depth.is_confirmed else float((doubt - 1) / (here + doubt)),
        aligned=depth.share,
        patches=PatchMatches.of(compared.partners[entry], compared.ignored),
        headroom=float(max(ceiling - log_odds, 0)),
        other_places=tuple(OtherPlace(context.keyframes[each], float(odds[each] / doubt)) for each in others),
        no_pose=depth.failure,
    )


def _is_central(context: Context, entry: int) -> bool:
    """The further a keyframe is from the robot's place, the nearer it must come to the best match. That place is where
    the route's odds peak, and also where the best match is, as the route can run ahead."""
    shortlist, counts = context.compared.shortlist, context.compared.counts
    place = shortlist.same_place[entry] & shortlist.eligible
    centres, best = [np.argmax(context.odds * place), np.argmax(counts * place)], counts[place].max()
    rows, views = (np.abs(each[centres] - each[entry]) for each in (shortlist.places, shortlist.positions))
    share = np.clip(np.minimum(rows, _KEYFRAMES_A_VIEW * views).max() / NEIGHBOURS, *_SHARE_NEEDED)
    return counts[entry] >= max(_SHARE_NEEDED[0] * best, share * (best + _COUNT_NOISE) - _COUNT_NOISE)
