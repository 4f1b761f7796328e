"""Computing the next images' features while the last image is matched, which would otherwise leave a core idle."""

import itertools
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

from vpr_audit_ros.images.codec import Picture
from vpr_audit_ros.models.onnx_graphs import take_share_of_cores, thread_count
from vpr_audit_ros.types import Features

T = TypeVar("T")
_WORKERS = 2
"""Threads that each compute one image's features."""
WINDOW = _WORKERS + 1
"""How many upcoming images to pass to `LookAhead.expect`."""


class LookAhead:
    """What is expected is only a hint: it changes no result, and an error still comes when its image is asked for."""

    def __init__(self) -> None:
        self._pool = ThreadPoolExecutor(_WORKERS, "describer", take_share_of_cores, (_WORKERS,))
        self._started: dict[Picture, Future[Features]] = {}

    def expect(self, images: Iterable[Picture], describe: Callable[[Picture], Features]) -> None:
        """The images that will be asked for next, in order. Earlier guesses that are not among them are given up."""
        before, wanted = self._started, dict.fromkeys(images)
        is_worth_it = len(wanted) > 1 and thread_count() > 1  # a lone image is done soonest by all the cores
        self._started = {
            image: before.pop(image) if image in before else self._pool.submit(describe, image)
            for image in wanted
            if is_worth_it or image in before
        }
        for future in before.values():
            future.cancel()

    def take(self, image: Picture) -> Features | None:
        future = self._started.pop(image, None)
        return None if future is None else future.result()


def with_upcoming(items: Iterable[T], count: int = WINDOW) -> Iterator[list[T]]:
    """For each item, a list of `count` that starts with it. The last lists are shorter."""
    rest = iter(items)
    window = deque(itertools.islice(rest, count))
    while window:
        yield list(window)
        window.popleft()
        window.extend(itertools.islice(rest, 1))
