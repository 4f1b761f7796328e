"""A few very easy pairs that a judge must get right before it may accept anything.

They are drawings. A strict model may reject every drawing, and is then tested on the camera's own frames.
"""

import threading
from collections.abc import Iterable

import numpy as np
from PIL import Image

from vpr_audit_ros.audit import scenes
from vpr_audit_ros.audit.judges.base import Judge, Pair, Ruling, ask
from vpr_audit_ros.errors import AuditError, JudgeUnavailable
from vpr_audit_ros.images.codec import Picture, encode_jpeg
from vpr_audit_ros.types import Outcome

_MAX_FRAMES = 6
"""One frame may show only a bare wall, so a judge gets several."""
_CORNER_SHARE = 0.45
"""A corner crop's share of the frame's width and height. It is under half, so opposite corners do not overlap."""
_TOO_WEAK = "The model is too weak for this task"


def easy_pairs() -> tuple[dict[str, Pair], dict[str, Pair]]:
    """Pairs of unrelated views and pairs of one view, by description."""
    drawn = {"a street": scenes.street(), "a room": scenes.room(), "mountains": scenes.mountains()}
    plain = {name: scenes.photograph(scene) for name, scene in drawn.items()}
    again = {name: scenes.photograph(scene, crop=0.02, gain=1.1, seed=1) for name, scene in drawn.items()}
    names = list(drawn)
    unrelated = {f"{a} and {b}": Pair(plain[a], again[b]) for a, b in zip(names, names[1:] + names[:1], strict=True)}
    return unrelated, {f"two views of {name}": Pair(plain[name], again[name]) for name in names}


def pairs_from(frame: Picture) -> tuple[list[Pair], Pair]:
    """Two pairs that must be rejected (the frame's opposite corners), and one to accept (the frame and a near copy)."""
    image = Image.fromarray(frame.rgb())

    def part(left: float, top: float, side: float, gain: float = 1.0) -> Picture:
        box = np.array([left, top, left + side, top + side]) * np.tile(image.size, 2)
        view = np.asarray(image.resize(image.size, box=tuple(box.clip(0, np.tile(image.size, 2)))))
        return encode_jpeg((view * gain).clip(0, 255).astype(np.uint8))

    far = 1 - _CORNER_SHARE
    corners = [Pair(part(left, 0, _CORNER_SHARE), part(far - left, far, _CORNER_SHARE)) for left in (0, far)]
    return corners, Pair(frame, part(0.02, 0.02, 0.96, gain=1.1))


class SelfTest:
    def __init__(self, judge: Judge) -> None:
        """Raises AuditError for a judge that fails on the drawings."""
        self._judge, self._lock = judge, threading.Lock()
        self._frames: set[str] = set()
        self._lead = 0
        """On unrelated pairs from real frames: the judge's rejects minus its other answers."""
        self._has_accepted = False
        self.doubt = self._try_drawings()
        """Why the judge has not passed yet. Empty once it has."""

    def try_frames(self, frames: Iterable[Picture]) -> None:
        """Raises AuditError once too many have been tried."""
        with self._lock:
            for frame in frames:
                if self.doubt and frame.digest not in self._frames and len(self._frames) < _MAX_FRAMES:
                    self._try_frame(frame)
            if self.doubt and len(self._frames) >= _MAX_FRAMES:
                raise self.refusal(self.doubt)

    def refusal(self, why: str) -> AuditError:
        return AuditError(f"the judge {self._judge.name} failed its self-test, so it may accept nothing: {why}")

    def _try_drawings(self) -> str:
        unrelated, matching = easy_pairs()
        rejected = 0
        for description, pair in unrelated.items():
            ruling = self._ask(pair)
            if ruling.outcome == Outcome.ACCEPT:
                raise self.refusal(
                    f"it took {description} for the same place, saying {ruling.finish().reasoning!r}. "
                    f"{_TOO_WEAK}, or sees only one of the two images."
                )
            rejected += ruling.outcome == Outcome.REJECT
        if 2 * rejected <= len(unrelated):  # a model that says true or nothing has not shown that it can say false
            raise self.refusal(
                f"it rejected only {rejected} of {len(unrelated)} wholly unrelated pairs, and gave no valid answer on "
                f"the rest: {ruling.finish().reasoning[:500]}. {_TOO_WEAK}."
            )
        if any(self._ask(pair).outcome == Outcome.ACCEPT for pair in matching.values()):
            return ""
        return f"it accepted none of {len(matching)} near-identical drawings, and has seen no real frame yet"

    def _try_frame(self, frame: Picture) -> None:
        corners, copy = pairs_from(frame)
        *unrelated, matching = (self._ask(pair) for pair in (*corners, copy))
        self._frames.add(frame.digest)
        self._lead += sum(1 if ruling.outcome == Outcome.REJECT else -1 for ruling in unrelated)
        self._has_accepted |= matching.outcome == Outcome.ACCEPT
        if not self._has_accepted:
            said = matching.finish().reasoning
            self.doubt = f"it accepted none of the near-identical drawings and real frames, last saying {said!r}."
        elif self._lead <= 0:
            self.doubt = (
                f"it did not reject most pairs of a frame's opposite corners, which share nothing. {_TOO_WEAK}."
            )
        else:
            self.doubt = ""

    def _ask(self, pair: Pair) -> Ruling:
        (ruling,) = ask(self._judge, [pair])
        if ruling.outcome in (Outcome.ACCEPT, Outcome.REJECT) or ruling.invalid_reply:
            return ruling
        problem = f"the judge {self._judge.name} could not take its self-test: {ruling.reasoning[:500]}"
        raise (AuditError if ruling.lasting else JudgeUnavailable)(problem)
