"""The `geometric` judge: patch correspondences, weighed against what chance gives in the same surroundings."""

from collections.abc import Sequence

import numpy as np
from cachetools import LRUCache

from vpr_audit_ros.audit.judges.base import Judge, Pair, Ruling, judge_name
from vpr_audit_ros.images import Picture, decode
from vpr_audit_ros.models.dino import PATCHES, PatchModel, match_patches
from vpr_audit_ros.retrieval.evidence import chance_of, has_rivals
from vpr_audit_ros.settings import Settings
from vpr_audit_ros.types import Evidence, Outcome


class GeometricJudge(Judge):
    costly = False
    reads_context = True

    def __init__(self, settings: Settings) -> None:
        self._model = PatchModel(settings)
        self._level = settings.false_acceptance
        self._patches: LRUCache[str, np.ndarray] = LRUCache(256)
        self.name = judge_name(settings)
        self.version = f"{self._model.checksum} {self._level}"

    def decide(self, pairs: Sequence[Pair]) -> list[Ruling]:
        return [self._weigh(pair.evidence or self._measure(pair), pair.on_route) for pair in pairs]

    def _weigh(self, evidence: Evidence, on_route: bool) -> Ruling:
        chance, level = chance_of(evidence), self._level
        if on_route and has_rivals(evidence):
            # The gate wants a second accept, so the two share the level. A sure one just before takes most of it.
            level **= 0.25 if evidence.expected else 0.5
        reasoning = f"{evidence.coherent} of {PATCHES} patches match and move with their neighbours"
        if has_rivals(evidence):
            reasoning += (
                f"; {evidence.unique} of them match better than in {evidence.rivals} views of other places, "
                f"which average {evidence.chance:.0f} among themselves. "
                f"Counting look-alike patches once, that is {evidence.distinct:.1f} distinct things."
            )
        else:
            reasoning += ", with no other places to compare."
        reasoning += f" Chance gives that much with probability {chance:.2g}; the limit is {level:.2g}."
        return Ruling(Outcome.ACCEPT if chance <= level else Outcome.REJECT, 1 - chance, reasoning)

    def _measure(self, pair: Pair) -> Evidence:
        coherent = int(match_patches(self._extract(pair.query), [self._extract(pair.reference)]).coherent.sum())
        return Evidence("", coherent, unique=coherent, rivals=0, chance=0.0)

    def _extract(self, image: Picture) -> np.ndarray:
        if image.digest not in self._patches:
            self._patches[image.digest] = self._model.extract(decode(image))
        return self._patches[image.digest]
