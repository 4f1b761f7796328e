"""What every judge is given and must return."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from vpr_audit_ros.images import Picture
from vpr_audit_ros.settings import Settings
from vpr_audit_ros.types import Evidence, Outcome


@dataclass(frozen=True)
class Pair:
    query: Picture
    reference: Picture
    evidence: Evidence | None = None
    on_route: bool = False


@dataclass
class Ruling:
    outcome: Outcome
    confidence: float = math.nan
    reasoning: str = ""
    rest: Iterator[str] | None = None
    """Reasoning still to be written. Each step is short, and yields the whole text so far."""
    invalid_reply: bool = False
    """The model answered, but with no verdict. The paper's protocol accepts these."""
    interrupted: bool = False

    def advance(self) -> bool:
        """Write a little more reasoning, and say whether it is finished."""
        try:
            if self.rest is not None:
                self.reasoning = next(self.rest)
        except StopIteration:
            self.rest = None
        except Exception as error:  # the decision has gone out already, and stands
            self.cut(f"{type(error).__name__}: {error}")
        return self.rest is None

    def finish(self) -> "Ruling":
        while not self.advance():
            pass
        return self

    def cut(self, why: str) -> None:
        self.reasoning, self.rest = f"{self.reasoning} [reasoning cut: {why}]".strip(), None
        self.interrupted = True


class Judge(ABC):
    name: str
    """The judge and its model, as verdicts show them."""
    version: str = ""
    """Whatever else the rulings depend on."""
    batch_size = 1
    concurrency = 1
    costly = True
    """Whether a call is worth saving."""
    reads_context = False
    """Whether it uses more of a pair than the two images."""

    @abstractmethod
    def decide(self, pairs: Sequence[Pair]) -> list[Ruling]: ...


def judge_name(settings: Settings) -> str:
    return f"{settings.judge} ({settings.patch_model if settings.judge == 'geometric' else settings.model})"
