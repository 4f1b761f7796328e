"""What a run's own keyframes say of each new one, before the map is asked."""

from collections import deque
from dataclasses import dataclass

import numpy as np

from vpr_audit_ros.models.dino import LENGTH
from vpr_audit_ros.models.matching import match_patches
from vpr_audit_ros.retrieval.body import Body
from vpr_audit_ros.types import Features

_SAME_VIEW = 0.4
"""The share of matched patches under which a view is wholly new."""
_MOVED = 0.5
"""With so much progress, the scene has changed in every patch that shows it."""
_UNMOVED = 0.78
"""A patch that then keeps this cosine to the last keyframe's travels with the robot, as a bonnet does."""
_FOLLOWS = 0.85
"""The share of the older keyframes that the last one must beat in likeness. With less, the camera may have been cut."""
_ORDERED = 0.68
"""How often the last keyframe must be more like this one than an older one is. Shuffled images give a half."""


@dataclass(frozen=True, eq=False)
class View:
    position: float
    """How far along the route, in wholly new views. It needs no odometry, and stands still when the robot does."""
    progress: float
    """Since the last keyframe, from 0 to 1."""
    contrast: np.ndarray
    """The descriptor less those of the keyframes before it, which takes the weather and the camera out."""
    ignored: np.ndarray
    ordered: bool
    """Whether keyframes come in travel order."""
    is_cut: bool
    """Whether this one may not follow the last, as where recordings are joined or the robot was carried."""
    body: np.ndarray
    """The ignored patches that are known to show the robot. The others only stayed put since the last keyframe."""


class Stream:
    """The keyframes of one run, as they come."""

    def __init__(self, run: str, position: float, mask: np.ndarray) -> None:
        self.run, self._body = run, Body(mask)
        self.position, self._since_anchor = position, 0.0
        self._anchor_and_last: list[np.ndarray] = []
        self._descriptors: deque[np.ndarray] = deque(maxlen=30)
        self._continuity: deque[float] = deque(maxlen=24)

    def see(self, features: Features) -> View:
        descriptor = features.descriptor.astype(np.float32)
        earlier = np.reshape(self._descriptors, (-1, len(descriptor)))
        self._descriptors.append(descriptor)
        if len(earlier) > 1:
            likeness = earlier[-20:] @ descriptor
            self._continuity.append(float(np.mean(likeness[-1] > likeness[:-1])))
        ordered = (sum(self._continuity) + 2) / (len(self._continuity) + 2) > _ORDERED
        is_cut = bool(self._continuity) and self._continuity[-1] < _FOLLOWS
        contrast = descriptor - earlier.sum(0) / (len(earlier) + 1)
        contrast /= np.linalg.norm(contrast) + 1e-6

        before = self._anchor_and_last[-1:]
        progress, unmoved = self._advance(features.patches), False
        if features.patches is not None and before and progress >= _MOVED:
            unmoved = (features.patches.astype(np.int32) * before[0]).sum(1) > _UNMOVED * LENGTH**2
        if features.patches is not None:
            self._body.learn(features.patches / np.float32(LENGTH), progress)
        body = self._body.ignored
        return View(self.position, progress, contrast.astype(np.float16), body | unmoved, ordered, is_cut, body)

    def _advance(self, patches: np.ndarray | None) -> float:
        """Small steps are measured from an anchor, the last wholly new keyframe, so that noise does not add up."""
        progress = 1.0
        if patches is not None and self._anchor_and_last:
            seen = ~self._body.ignored
            unmatched = (~match_patches(patches, self._anchor_and_last) & seen).sum(1) / max(seen.sum(), 1)
            from_anchor, from_last = np.minimum(unmatched / (1 - _SAME_VIEW), 1).tolist()
            progress = max(from_anchor - self._since_anchor, 2 * from_last - 1, 0)
        self.position += progress
        self._since_anchor += progress
        if self._since_anchor > 0.999:
            self._anchor_and_last, self._since_anchor = [], 0.0
        if patches is not None:
            self._anchor_and_last = [*(self._anchor_and_last or [patches])[:1], patches]
        return progress
