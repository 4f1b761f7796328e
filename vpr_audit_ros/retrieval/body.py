"""Learning which patches show the robot's own body, or a fixed overlay."""

import numpy as np

from vpr_audit_ros.types import PATCHES

_STEADY = 0.93
"""A patch always shows the same thing if the mean of its unit features is longer than this."""
_LEAST_VIEWS = 8
"""Nothing is taken for the body before so many different views have been seen."""
_VIEWS_KEPT = 30
"""The running mean forgets views that are older than about this."""
_LEAST_PROGRESS = 0.05
"""Each keyframe counts for at least this share of a view, as a large body hides how much the rest changes."""


class Body:
    """Learns the robot's own body and fixed overlays from one run's keyframes."""

    def __init__(self, marked: np.ndarray) -> None:
        self._marked = self.ignored = marked
        self._views = 0.0
        self._mean = np.zeros((PATCHES, 1), np.float32)

    def learn(self, directions: np.ndarray, progress: float) -> None:
        """`directions` are the patches at unit length. Weighing by progress keeps a stop from teaching much."""
        weight = max(progress, _LEAST_PROGRESS)
        self._views = min(self._views + weight, _VIEWS_KEPT)
        self._mean = self._mean + (directions - self._mean) * (weight / self._views)
        if self._views >= _LEAST_VIEWS:
            self.ignored = self._marked | (np.linalg.norm(self._mean, axis=1) > _STEADY)
