"""Telling a clock that has jumped from one message with a stray stamp."""

import math
from collections.abc import Callable, Iterable, Iterator
from enum import Enum
from typing import Generic, TypeVar

from vpr_audit_ros.types import TIME_JUMP

T = TypeVar("T")


class Jump(Enum):
    NONE = 0
    BACK = 1
    """The clock has started again, as when a bag loops."""
    UNDONE = 2
    """The latest message so far was a stray from the future, and the stream goes on from the one before it."""


class Timeline(Generic[T]):
    """A message whose stamp runs back is held until the next one shows which of the two was right."""

    def __init__(self, on_stray: Callable[[T], object] = lambda _: None, latest: float = -math.inf) -> None:
        self._on_stray = on_stray
        self._latest = self._before = latest
        self._held: tuple[int, T] | None = None

    def admit(self, stamp: int, message: T) -> tuple[Jump, list[T]]:
        """The messages that may now be used, and what happened to the clock before them."""
        if self._held and self._held[0] < stamp <= self._latest:
            (first_stamp, first), self._held = self._held, None
            jump = Jump.UNDONE if first_stamp > self._before else Jump.BACK
            self._before, self._latest = first_stamp, stamp
            return jump, [first, message]
        self.finish()
        if stamp < self._latest - TIME_JUMP:
            self._held = stamp, message
            return Jump.NONE, []
        if stamp > self._latest:
            self._before, self._latest = self._latest, stamp
        return Jump.NONE, [message]

    def finish(self) -> None:
        if self._held:
            (_, stray), self._held = self._held, None
            self._on_stray(stray)


def without_strays(
    messages: Iterable[T], stamp_of: Callable[[T], int], on_stray: Callable[[T], object] = lambda _: None
) -> Iterator[T]:
    """A recording can be read ahead, so here a stray from the future is left out too."""
    timeline, waiting = Timeline(on_stray), list[T]()
    for message in messages:
        jump, admitted = timeline.admit(stamp_of(message), message)
        if jump == Jump.UNDONE:
            on_stray(waiting.pop())
        if admitted:
            yield from waiting
            waiting = admitted
    yield from waiting
    timeline.finish()
