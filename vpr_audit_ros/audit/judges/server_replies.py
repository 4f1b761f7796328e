"""A server's reply, whole or as it streams in."""

import math
import re
from typing import Any

from vpr_audit_ros.audit.judges.prompt import InvalidReply, parse_reply, read_reasoning
from vpr_audit_ros.audit.judges.server_dialect import PROOF

_VERDICT = re.compile(r'"is_same_place"\s*:\s*"?(true|false)', re.IGNORECASE)
_OPENING = re.compile(r'\s*\{\s*"is_same_place"\s*:\s*(true|false)')
_THOUGHTS = re.compile(r"\s*(?:<think>.*?(?:</think>|$)|[^{`\s].*?</think>)", re.DOTALL)
"""A reply's leading <think> block. Some chat templates open the tag in the prompt, so the reply only closes it."""


class Reply:
    def __init__(self) -> None:
        self.text = self.finish_reason = self._refusal = ""
        self._has_thought = False
        self._tokens: list[Any] = []

    def add(self, choice: Any, message: Any) -> None:
        """A whole completion's choice and its message, or a chunk's choice and its delta."""
        self._has_thought |= any(getattr(message, name, None) for name in ("reasoning", "reasoning_content"))
        self._refusal += message.refusal or ""
        self.finish_reason = choice.finish_reason or self.finish_reason
        if message.content:
            self.text += message.content
            self._tokens += getattr(choice.logprobs, "content", None) or []

    def whole(self) -> tuple[bool, str]:
        """The verdict and the reasoning. What the model thought before it answered does not count."""
        thoughts = _THOUGHTS.match(self.text)
        answer = self.text[thoughts.end() if thoughts else 0 :]
        if self._refusal or not answer:
            raise InvalidReply(f"the model gave no answer: {self._refusal or self.finish_reason}")
        return parse_reply(answer)

    def opening_verdict(self) -> bool | None:
        found = _OPENING.match(self.text)
        return None if found is None else found[1] == "true"

    def reasoning_so_far(self) -> str:
        found = re.search(r'"reasoning"\s*:\s*"', self.text)
        return read_reasoning(self.text[found.end() :])[0] if found else ""

    def shows_thinking(self, tokens_allowed: int) -> bool:
        """Gemini hides its thoughts, which then show only as a reply that is cut off long before its limit."""
        is_cut_early = self.finish_reason == "length" and len(self.text) < tokens_allowed
        return self._has_thought or is_cut_early or bool(_THOUGHTS.match(self.text))

    def proves_the_schema(self) -> bool:
        return self.opening_verdict() is not None and bool(re.search(r'"{}"\s*:\s*"{}"'.format(*PROOF), self.text))

    def confidence(self, same: bool) -> float:
        """P(true) / (P(true) + P(false)) at the verdict's token, which a grammar's mask leaves unchanged.

        Ollama's tokens include the model's thoughts, so the last verdict after </think> is used. NaN if there is none.
        """
        written = "".join(token.token for token in self._tokens)
        mentions = list(_VERDICT.finditer(written, written.find("</think>") + 1))
        if not mentions or (mentions[-1][1].lower() == "true") != same:
            return math.nan
        end = 0
        for token in self._tokens:
            if (end := end + len(token.token)) > mentions[-1].start(1):
                break
        mass = {"true": 0.0, "false": 0.0}
        for word, logprob in {each.token: each.logprob for each in [token, *(token.top_logprobs or [])]}.items():
            if (word := word.strip(' \n":').lower()) in mass:
                mass[word] += math.exp(logprob)
        return mass["true"] / total if (total := sum(mass.values())) else math.nan
