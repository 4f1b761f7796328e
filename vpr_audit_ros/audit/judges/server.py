"""The `server` judge: the same prompt, sent to an OpenAI-compatible endpoint."""

import base64
import math
import os
import re
from collections.abc import Sequence
from typing import Any
from urllib.parse import urlsplit

import numpy as np
import openai

from vpr_audit_ros.audit.judges.base import Judge, Pair, Ruling, judge_name
from vpr_audit_ros.audit.judges.prompt import InvalidReply, conversation, fit_to_tokens, load_instructions, parse_reply
from vpr_audit_ros.errors import AuditError
from vpr_audit_ros.images import Picture, decode, encode_jpeg
from vpr_audit_ros.settings import Settings
from vpr_audit_ros.types import Outcome

_SCHEMA = {
    "type": "object",
    "properties": {"is_same_place": {"type": "boolean"}, "reasoning": {"type": "string"}},
    "required": ["is_same_place", "reasoning"],
    "additionalProperties": False,
}
_LOGPROBS = {"logprobs": True, "top_logprobs": 10}
_FORMAT = {
    "response_format": {"type": "json_schema", "json_schema": {"name": "verdict", "strict": True, "schema": _SCHEMA}}
}
_OPTIONS: list[dict[str, Any]] = [_LOGPROBS | _FORMAT, _FORMAT, _LOGPROBS, {}]
"""Tried in order while a server answers that the request is bad."""


class ServerJudge(Judge):
    def __init__(self, settings: Settings) -> None:
        url = urlsplit(settings.url)
        if url.scheme not in ("http", "https") or not url.hostname:
            raise AuditError("the server judge needs `url`, such as http://localhost:8000/v1")
        self._settings = settings
        self._instructions = load_instructions(settings.prompt_file)
        self._key = os.environ.get(settings.api_key_variable, "").strip()
        self._client = openai.OpenAI(
            base_url=settings.url,
            api_key=self._key or "none",
            timeout=settings.server_timeout,
            max_retries=settings.server_retries,
            # Images go to the user's URL and nowhere else: through no proxy, and after no redirect.
            http_client=openai.DefaultHttpxClient(trust_env=False, follow_redirects=False),
        )
        self._first_options = 0
        self.concurrency = settings.server_requests
        self.name = judge_name(settings)
        self.version = repr(
            (settings.url, self._instructions, settings.max_image_tokens, settings.max_reasoning_tokens)
        )

    def decide(self, pairs: Sequence[Pair]) -> list[Ruling]:
        rulings = [self._ask(pair) for pair in pairs]
        if self._key:  # servers quote a wrong key back
            for ruling in rulings:
                ruling.reasoning = ruling.reasoning.replace(self._key, "[key]")
        return rulings

    def _ask(self, pair: Pair) -> Ruling:
        try:
            completion = self._request(
                conversation(self._instructions, self._part(pair.query), self._part(pair.reference))
            )
        except openai.APITimeoutError:
            return Ruling(Outcome.TIMEOUT, reasoning=f"no reply from the server in {self._settings.server_timeout:g} s")
        except openai.APIStatusError as error:
            return Ruling(Outcome.ERROR, reasoning=f"the server answered {error.status_code}: {error.response.text}")
        except openai.APIError as error:
            return Ruling(Outcome.ERROR, reasoning=f"cannot reach the server: {error.__cause__ or error}")
        if not getattr(completion, "choices", None):
            return Ruling(Outcome.ERROR, reasoning="the server's answer is not a chat completion; check `url`")
        choice = completion.choices[0]
        try:
            if choice.message.refusal or not choice.message.content:
                raise InvalidReply(f"the model gave no answer: {choice.message.refusal or choice.finish_reason}")
            same, reasoning = parse_reply(choice.message.content.replace(self._key or "\0", "[key]"))
        except InvalidReply as error:
            hint = "; raise max_reasoning_tokens" if choice.finish_reason == "length" else ""
            return Ruling(Outcome.ERROR, reasoning=f"{error}{hint}", invalid_reply=True)
        return Ruling(Outcome.ACCEPT if same else Outcome.REJECT, _confidence(choice.logprobs), reasoning)

    def _request(self, messages: list[dict[str, Any]]) -> Any:
        attempt = self._first_options
        while True:
            try:
                completion = self._client.chat.completions.create(
                    model=self._settings.model,
                    messages=messages,
                    temperature=0,
                    max_tokens=2 * self._settings.max_reasoning_tokens + 32,  # a reply that is cut off is lost
                    **_OPTIONS[attempt],
                )
            except (openai.BadRequestError, openai.UnprocessableEntityError):
                attempt += 1
                if attempt == len(_OPTIONS):
                    raise
            else:
                self._first_options = attempt
                return completion

    def _part(self, image: Picture) -> dict[str, Any]:
        jpeg = encode_jpeg(np.asarray(fit_to_tokens(decode(image), self._settings.max_image_tokens)))
        return {
            "type": "image_url",
            "image_url": {"url": f"data:image/jpeg;base64,{base64.b64encode(jpeg.data).decode()}"},
        }


def _confidence(logprobs: Any) -> float:
    """P(true) / (P(true) + P(false)) at the verdict's token, which a grammar's mask leaves unchanged."""
    text = ""
    for token in getattr(logprobs, "content", None) or []:
        text += token.token
        if re.search(r'"is_same_place"\s*:\s*"?(true|false)', text, re.IGNORECASE):
            mass = {"true": 0.0, "false": 0.0}
            for word, logprob in {
                option.token: option.logprob for option in [token, *(token.top_logprobs or [])]
            }.items():
                if (word := word.strip(' \n":').lower()) in mass:
                    mass[word] += math.exp(logprob)
            return mass["true"] / total if (total := sum(mass.values())) else math.nan
    return math.nan
