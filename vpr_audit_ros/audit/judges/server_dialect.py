"""Which options one server and model take. They are learned from its refusals and its replies."""

import re
from dataclasses import dataclass, replace
from typing import Any

from vpr_audit_ros.settings import Settings

PROOF = "format_check", "k7"
"""A key and a value that only the schema asks for. A reply that holds them shows that the server enforces it."""
_THINKING_TOKENS = 4096
"""Added to the token limit for a model that thinks before it answers."""
_LOWEST_EFFORTS = ("none", "minimal", "low")
"""Values of `reasoning_effort`, tried in this order until the server takes one."""
_REFUSAL_PATTERNS = {
    "chat_template_kwargs": "chat_template_kwargs",
    "max_tokens": "max_tokens",
    "max_completion_tokens": "max_completion_tokens",
    "temperature": "temperature",
    "logprobs": "log.?prob",
    "reasoning_effort": r"reasoning.(effort|value)|thinking",
    "response_format": "response_format|schema|grammar",
    "stream": r"\bstream",
}
"""For each option that can be left out, a regex that finds it in the server's error message."""
_SUSPECTS = ("chat_template_kwargs", "reasoning_effort", "stream", "logprobs", "response_format")
"""The options to give up, in this order, when an error message names none."""


@dataclass(frozen=True)
class Dialect:
    settings: Settings
    refused: frozenset[str] = frozenset()
    efforts: tuple[str, ...] = _LOWEST_EFFORTS
    thinks: bool = False
    enforces: bool | None = None
    """None until a reply has shown whether the server enforces the schema."""

    @property
    def reply_tokens(self) -> int:
        return 2 * self.settings.max_reasoning_tokens + 32  # a whole reply that is cut off is lost

    def options(self) -> dict[str, Any]:
        limit = "max_completion_tokens" if "max_tokens" in self.refused else "max_tokens"
        schema = {"name": "verdict", "strict": True, "schema": _schema(with_proof=self.enforces is None)}
        wanted = {
            limit: self.reply_tokens + _THINKING_TOKENS * self.thinks,
            "temperature": 0,
            "logprobs": True,
            "response_format": {"type": "json_schema", "json_schema": schema},
        }
        if self.enforces and "response_format" not in self.refused:
            wanted["stream"] = True
        if (effort := self.settings.reasoning_effort) != "auto":
            wanted["reasoning_effort"] = effort
        elif self.thinks and self.efforts:
            wanted["reasoning_effort"] = self.efforts[0]
        if self.thinks and effort in ("auto", "none"):
            wanted["chat_template_kwargs"] = {"enable_thinking": False}  # llama.cpp and SGLang go by this
        kept = {name: value for name, value in wanted.items() if name not in self.refused}
        return kept | ({"top_logprobs": 10} if "logprobs" in kept else {})

    def after_refusal(self, complaint: str, may_guess: bool) -> "Dialect | None":
        """With one option less, or None if nothing is left to try. An effort that the user chose is kept."""
        sent = self.options()
        names = [
            name
            for name, sign in _REFUSAL_PATTERNS.items()
            if name in sent and re.search(sign, complaint, re.IGNORECASE)
        ]
        if not names and may_guess:
            names = [name for name in _SUSPECTS if name in sent]
        for name in names:
            if name != "reasoning_effort":
                # Only OpenAI's reasoning models refuse max_tokens by name.
                return replace(self, refused=self.refused | {name}, thinks=self.thinks or name == "max_tokens")
            if self.settings.reasoning_effort == "auto":
                return replace(self, efforts=self.efforts[1:])
        return None


def _schema(with_proof: bool) -> dict[str, Any]:
    keys: dict[str, Any] = {"is_same_place": {"type": "boolean"}, "reasoning": {"type": "string"}}
    if with_proof:
        keys[PROOF[0]] = {"type": "string", "enum": [PROOF[1]]}
    return {"type": "object", "properties": keys, "required": list(keys), "additionalProperties": False}
