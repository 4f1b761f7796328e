"""Learning from forwarded closures how much the stated covariances overstate the real errors."""

import math
from collections import defaultdict, deque

from scipy.special import fdtri

_MOST_TIGHTENING = 400
"""In variance. One spell of good odometry does not promise that the wheels will never slip."""
_HISTORY = 20
_FREEDOM = 3
"""A ground robot errs in three of its six axes."""


class NoiseScale:
    """Drift over a long loop is not that over a short one, so only loops of like uncertainty inform each other."""

    def __init__(self, level: float) -> None:
        self._level = level
        self._chi2s: dict[int, deque[float]] = defaultdict(lambda: deque(maxlen=_HISTORY))

    def observe(self, variance: float, chi2: float) -> None:
        self._chi2s[_size_class(variance)].append(chi2)

    def tighten(self, stated: float, variance: float) -> float:
        """The F test for a variance that is itself estimated, and never looser than the stated limit."""
        size = _size_class(variance)
        seen = [chi2 for near in range(size - 2, size + 3) for chi2 in self._chi2s.get(near, ())]
        if not seen:
            return stated
        learned = max(seen) * float(fdtri(_FREEDOM, _FREEDOM * len(seen), self._level))
        return min(stated, max(learned, stated / _MOST_TIGHTENING))


def _size_class(variance: float) -> int:
    return round(math.log(variance, 4))
