"""How a check stops a closure."""

from collections.abc import Iterator
from contextlib import contextmanager

from vpr_audit_ros.types import Code, GateEvent, GateState


class Blocked(Exception):
    """A check failed, or could not be made."""

    def __init__(self, code: Code, reason: str) -> None:
        super().__init__(reason)
        self.code = code

    def event(self, candidate_id: str) -> GateEvent:
        return GateEvent(candidate_id, GateState.BLOCKED, self.code, str(self))


@contextmanager
def blocking_on_faults() -> Iterator[None]:
    """A fault in GTSAM, a full disk or a strange input costs one closure, and never the gate."""
    try:
        yield
    except Blocked:
        raise
    except Exception as error:
        raise Blocked(Code.GATE_ERROR, f"a check could not be made: {error!r}") from None
