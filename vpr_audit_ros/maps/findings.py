"""What the map and the route made of one keyframe. It is stored, so that a match can be weighed long afterwards."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np


@dataclass(frozen=True, eq=False)
class Findings:
    ignored: np.ndarray
    """The patches that its matches leave out."""
    body: np.ndarray
    """Those of them that are known to show the robot."""
    position: float = 0.0
    on_route: bool = True
    is_cut: bool = False
    rows: np.ndarray = field(default_factory=lambda: np.empty(0, int))
    """Its short list."""
    odds: np.ndarray = field(default_factory=lambda: np.empty(0))
    """The route's, for each of those rows."""
    lengths: np.ndarray = field(default_factory=lambda: np.empty(0, int))
    """How many keyframes in a row had led to each."""

    def only(self, rows: Sequence[int]) -> "Findings":
        kept = np.isin(self.rows, rows)
        return replace(self, rows=self.rows[kept], odds=self.odds[kept], lengths=self.lengths[kept])

    def including(self, row: int) -> "Findings":
        """A row that missed the short list has no odds of its own."""
        if row in self.rows:
            return self
        rows, odds, lengths = np.append(self.rows, row), np.append(self.odds, 0), np.append(self.lengths, 1)
        return replace(self, rows=rows, odds=odds, lengths=lengths)

    def to_json(self) -> str:
        parts = np.packbits(self.ignored), self.position, self.rows, self.odds, self.lengths, np.packbits(self.body)
        lists = [np.asarray(part).tolist() for part in (*parts, self.on_route, self.is_cut)]
        return json.dumps(lists, separators=(",", ":"))

    @classmethod
    def from_json(cls, text: str) -> "Findings":
        ignored, position, rows, odds, lengths, *since_format_3 = json.loads(text)
        body, on_route, is_cut = since_format_3 or (ignored, True, False)
        ignored, body = (np.unpackbits(np.array(bits, np.uint8)).astype(bool) for bits in (ignored, body))
        return cls(
            ignored, body, position, on_route, is_cut, np.array(rows, int), np.array(odds), np.array(lengths, int)
        )
