"""What every judge is given and must return."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from vpr_audit_ros.images.codec import Picture
from vpr_audit_ros.settings import Settings
from vpr_audit_ros.types import Evidence, Outcome


@dataclass(frozen=True)
class Pair:
    query: Picture
    reference: Picture
    evidence: Evidence | None = None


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
    lasting: bool = False
    """Of an error: asking again will not help, as with a wrong key."""

    def advance(self) -> bool:
        """Write a little more reasoning, and say whether it is finished."""
        try:
            if self.rest is not None:
                self.reasoning = str(next(self.rest))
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
    """To plug one in, subclass this, write decide(), and set `judge` to `module:Class` or `file.py:Class`."""

    name: str = ""
    """The judge and its model, as verdicts show them."""
    version: str = ""
    """Whatever else the rulings depend on, such as the weights."""
    batch_size = 1
    concurrency = 1
    costly = True
    """Whether a call is worth saving."""
    reads_context = False
    """Whether it uses a pair's evidence. Its accept then adds nothing to that evidence."""

    def __init__(self, settings: Settings | None = None) -> None:  # noqa: B027
        """A judge that the `judge` setting names is made with the settings."""

    @abstractmethod
    def decide(self, pairs: Sequence[Pair]) -> list[Ruling]:
        """One ruling for each pair, in order."""


def ask(judge: Judge, pairs: Sequence[Pair]) -> list[Ruling]:
    """A judge that raises, or breaks the contract, blocks these pairs and no others."""
    try:
        rulings = list(judge.decide(pairs))
        if len(rulings) != len(pairs):
            raise ValueError(f"it gave {len(rulings)} rulings for {len(pairs)} pairs")
        for ruling in rulings:
            if not (isinstance(ruling, Ruling) and isinstance(ruling.outcome, Outcome)):
                raise TypeError(f"it gave {ruling!r}, where a Ruling with an Outcome is needed")
            ruling.confidence, ruling.reasoning = float(ruling.confidence), str(ruling.reasoning)
            if ruling.confidence < 0 or ruling.confidence > 1:
                raise ValueError(f"its confidence is {ruling.confidence}, and must be from 0 to 1, or NaN")
    except (Exception, SystemExit) as error:
        return [Ruling(Outcome.ERROR, reasoning=f"the judge failed: {error!r}") for _ in pairs]
    return rulings


def judge_name(settings: Settings) -> str:
    models = {"geometric": settings.patch_model, "vlm": settings.model, "server": settings.model}
    return f"{settings.judge} ({models[settings.judge]})" if settings.judge in models else settings.judge
