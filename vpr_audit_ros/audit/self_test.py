"""A few very easy pairs that a judge must get right before it may accept anything."""

from vpr_audit_ros.audit import scenes
from vpr_audit_ros.audit.judges.base import Judge, Pair, ask
from vpr_audit_ros.errors import AuditError, JudgeUnavailable
from vpr_audit_ros.types import Outcome


def easy_pairs() -> tuple[dict[str, Pair], dict[str, Pair]]:
    """Pairs of unrelated views and pairs of one view, by description."""
    drawn = {"a street": scenes.street(), "a room": scenes.room(), "mountains": scenes.mountains()}
    plain = {name: scenes.photograph(scene) for name, scene in drawn.items()}
    again = {name: scenes.photograph(scene, crop=0.02, gain=1.1, seed=1) for name, scene in drawn.items()}
    names = list(drawn)
    unrelated = {f"{a} and {b}": Pair(plain[a], again[b]) for a, b in zip(names, names[1:] + names[:1], strict=True)}
    return unrelated, {f"two views of {name}": Pair(plain[name], again[name]) for name in names}


def self_test(judge: Judge) -> None:
    unrelated, matching = easy_pairs()
    refused = f"the judge {judge.name} failed its self-test, so it may accept nothing"
    last_word, rejected = "", 0
    for description, pair in (unrelated | matching).items():
        (ruling,) = ask(judge, [pair])
        if ruling.outcome not in (Outcome.ACCEPT, Outcome.REJECT) and not ruling.invalid_reply:
            raise JudgeUnavailable(f"the judge {judge.name} could not take its self-test: {ruling.reasoning[:500]}")
        if ruling.outcome == Outcome.ACCEPT and description in unrelated:
            raise AuditError(
                f"{refused}: it took {description} for the same place, saying {ruling.finish().reasoning!r}. "
                "The model is too weak for this task, or sees only one of the two images."
            )
        rejected += ruling.outcome == Outcome.REJECT and description in unrelated
        if ruling.outcome == Outcome.ACCEPT:
            if 2 * rejected > len(unrelated):
                return
            # A model that says true or nothing has not shown that it can say false.
            raise AuditError(
                f"{refused}: it rejected only {rejected} of {len(unrelated)} wholly unrelated pairs, and gave "
                "no valid answer on the rest. The model is too weak for this task."
            )
        if description == list(matching)[-1]:
            last_word = ruling.finish().reasoning
    raise AuditError(f"{refused}: it accepted none of {len(matching)} near-identical pairs, last saying {last_word!r}.")
