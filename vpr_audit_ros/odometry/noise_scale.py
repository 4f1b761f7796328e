"""Learning from forwarded closures how much the stated covariances overstate the real errors."""

import math
from collections import defaultdict, deque

from scipy.special import fdtri

_MAX_TIGHTENING = 400
"""The chi2 limit shrinks by this factor at most: a spell of good odometry does not rule out a later wheel slip."""
_HISTORY = 20
"""How many of the latest chi2 values are kept for each size class."""
_DEGREES_OF_FREEDOM = 3
"""Of one closure's error. A ground robot errs in three of its six axes."""


class NoiseScale:
    """Long loops drift differently from short ones, so a loop is compared only with those of similar variance."""

    def __init__(self, level: float) -> None:
        self._level = level
        self._chi2s: dict[int, deque[float]] = defaultdict(lambda: deque(maxlen=_HISTORY))

    def observe(self, variance: float, chi2: float) -> None:
        self._chi2s[_size_class(variance)].append(chi2)

    def tighten(self, stated: float, variance: float) -> float:
        """The chi2 limit that earlier closures justify, at most `stated`. An F test, as the scale is estimated."""
        size = _size_class(variance)
        seen = [chi2 for near in range(size - 2, size + 3) for chi2 in self._chi2s.get(near, ())]
        if not seen:
            return stated
        learned = max(seen) * float(fdtri(_DEGREES_OF_FREEDOM, _DEGREES_OF_FREEDOM * len(seen), self._level))
        return min(stated, max(learned, stated / _MAX_TIGHTENING))


def _size_class(variance: float) -> int:
    """One class for each doubling of the sigma."""
    return round(math.log(variance, 4))
