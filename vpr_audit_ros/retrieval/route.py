"""Evidence accumulated along the route: a place is likelier if the last query matched the place before it."""

from collections import deque

import numpy as np

_STEPS = {-1: 0.7, 0: 0.85, 1: 1.0, 2: 0.85, 3: 0.7}
"""How much evidence carries over when the reference advances by so many keyframes: reversing, stopping, speeding."""
_MEMORY = 0.8


class Route:
    def __init__(self) -> None:
        self._evidence: dict[int, float] = {}
        self._queries: deque[np.ndarray] = deque(maxlen=20)
        self._continuity: deque[float] = deque(maxlen=12)

    def observe(self, descriptor: np.ndarray) -> bool:
        """Whether queries arrive in travel order: then each resembles the last more than it does older ones."""
        descriptor = descriptor.astype(np.float32)
        if len(self._queries) > 1:
            *older, last = np.stack(self._queries) @ descriptor
            self._continuity.append(float(np.mean(last > np.array(older))))
        self._queries.append(descriptor)
        ordered = not self._continuity or float(np.mean(self._continuity)) > 0.7  # shuffled queries give 0.5
        if not ordered:
            self._evidence = {}
        return ordered

    def expected_rows(self) -> list[int]:
        best = max(self._evidence, key=self._evidence.__getitem__, default=None)
        return [] if best is None else [best, best + 1, best + 2]

    def accumulate(self, rows: np.ndarray, evidence: np.ndarray) -> np.ndarray:
        carried = [
            max(0, *(self._evidence.get(row - step, 0) * share for step, share in _STEPS.items())) for row in rows
        ]
        total = evidence + _MEMORY * np.array(carried)
        self._evidence = dict(zip(rows.tolist(), total.tolist(), strict=True))
        return total
