"""The `server` judge: the same prompt, sent to an OpenAI-compatible endpoint."""

import base64
import contextlib
import logging
import math
import os
import threading
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, wait
from dataclasses import replace
from typing import Any
from urllib.parse import urlsplit

import numpy as np
import openai

from vpr_audit_ros.audit.judges.base import Judge, Pair, Ruling, judge_name
from vpr_audit_ros.audit.judges.prompt import InvalidReply, conversation, fit_to_tokens, load_instructions
from vpr_audit_ros.audit.judges.server_dialect import Dialect
from vpr_audit_ros.audit.judges.server_replies import Reply
from vpr_audit_ros.errors import AuditError
from vpr_audit_ros.images.codec import Picture, decode, encode_jpeg
from vpr_audit_ros.settings import Settings
from vpr_audit_ros.types import Outcome

log = logging.getLogger(__name__)

_IDLE_SECONDS = 60.0
"""After this long without an answer, the server may have unloaded its model."""
_LOADING_TIMEOUT_FACTOR = 15
"""One request then gets this many times the time-out, as Ollama stops loading a model when the client hangs up."""
_BAD_REQUEST = (400, 422)
"""HTTP statuses for a request that the server finds invalid."""
_FORBIDDEN = (401, 403)
"""HTTP statuses for a missing key or permission."""
_STEP_SECONDS = 0.02
"""The longest that one step of a streamed reasoning blocks its worker."""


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
            max_retries=settings.server_retries,
            # Images go to the user's URL and nowhere else: through no proxy, and after no redirect.
            http_client=openai.DefaultHttpxClient(trust_env=False, follow_redirects=False),
        )
        self.dialect = Dialect(settings)
        self._slots = threading.Semaphore(settings.server_requests)
        """A request keeps its slot while its reasoning streams in."""
        self._patient, self._answered = threading.Lock(), -math.inf
        self.concurrency = settings.server_requests
        self.name = judge_name(settings)
        limits = settings.max_image_tokens, settings.max_reasoning_tokens, settings.reasoning_effort
        self.version = repr((settings.url, self._instructions, limits))

    def decide(self, pairs: Sequence[Pair]) -> list[Ruling]:
        rulings = [self._ask(pair) for pair in pairs]
        for ruling in rulings:
            ruling.reasoning = self._without_key(ruling.reasoning)
        return rulings

    def _ask(self, pair: Pair) -> Ruling:
        images = (image_part(image, self._settings.max_image_tokens) for image in (pair.query, pair.reference))
        messages = conversation(self._instructions, *images)
        with self._patience() as seconds:
            try:
                return self._converse(messages, seconds)
            except (openai.APITimeoutError, TimeoutError):
                return Ruling(Outcome.TIMEOUT, reasoning=f"no reply from the server in {seconds:g} s")
            except openai.APIStatusError as error:
                reasoning = f"the server answered {error.status_code}: {error.response.text}"
                return Ruling(
                    Outcome.ERROR, reasoning=reasoning, lasting=error.status_code in _BAD_REQUEST + _FORBIDDEN
                )
            except openai.APIError as error:
                return Ruling(Outcome.ERROR, reasoning=f"cannot reach the server: {error.__cause__ or error}")

    @contextlib.contextmanager
    def _patience(self) -> Iterator[float]:
        """Gives a request's time-out in seconds. Only one request at a time gets the long one."""
        is_patient = time.monotonic() - self._answered > _IDLE_SECONDS and self._patient.acquire(blocking=False)
        try:
            yield self._settings.server_timeout * (_LOADING_TIMEOUT_FACTOR if is_patient else 1)
        finally:
            if is_patient:
                self._patient.release()

    def _converse(self, messages: list[dict[str, Any]], seconds: float) -> Ruling:
        """Ask about one pair. If an unusable reply shows that other options are needed, ask again, twice at most."""
        while True:
            with contextlib.ExitStack() as request:
                request.enter_context(self._slots)
                dialect, response = self._request(messages, seconds)
                reply = Reply()
                if "stream" in dialect.options():
                    chunks = _read(request.enter_context(response), reply, time.monotonic() + seconds)
                    for _ in chunks:
                        if (same := reply.opening_verdict()) is not None:
                            self._answered, confidence = time.monotonic(), reply.confidence(same)
                            return _ruling(same, confidence, rest=self._follow(reply, chunks, request.pop_all()))
                elif getattr(response, "choices", None):
                    reply.add(response.choices[0], response.choices[0].message)
                else:
                    return Ruling(Outcome.ERROR, reasoning="the server's answer is not a chat completion; check `url`")
            self._answered, ruling = time.monotonic(), self._rule(reply)
            thinks = dialect.thinks or reply.shows_thinking(dialect.reply_tokens)
            if thinks and not dialect.thinks and ruling.invalid_reply:
                self.dialect = replace(dialect, thinks=True)
                continue
            is_probe = dialect.enforces is None
            is_proven = is_probe and not ruling.invalid_reply and reply.proves_the_schema()
            # A stream gets here only if it did not open with a verdict, so the schema is not enforced then either.
            self.dialect = replace(dialect, thinks=thinks, enforces=is_proven)
            if not (is_probe and ruling.invalid_reply and reply.opening_verdict() is not None):
                return ruling  # otherwise ask again without the PROOF key, which may have spoiled the reply

    def _request(self, messages: list[dict[str, Any]], seconds: float) -> tuple[Dialect, Any]:
        before = dialect = self.dialect
        while True:
            options = dialect.options()
            try:
                response = self._client.chat.completions.create(
                    model=self._settings.model,
                    messages=messages,
                    stream=options.pop("stream", False),
                    extra_body=options,
                    timeout=seconds,
                )
            except openai.APIStatusError as error:
                may_guess = error.status_code in _BAD_REQUEST
                may_change = may_guess or error.status_code == 403  # which is how OpenAI refuses log-probabilities
                if not may_change or not (plainer := dialect.after_refusal(error.response.text, may_guess)):
                    raise
                dialect = plainer
            else:
                if dialect is not before:
                    self.dialect = dialect
                return dialect, response

    def _rule(self, reply: Reply) -> Ruling:
        reply.text = self._without_key(reply.text)  # before a message can quote a part of it
        try:
            same, reasoning = reply.whole()
        except InvalidReply as error:
            hint = "; raise max_reasoning_tokens" if reply.finish_reason == "length" else ""
            return Ruling(Outcome.ERROR, reasoning=f"{error}{hint}", invalid_reply=True)
        return _ruling(same, reply.confidence(same), reasoning=reasoning)

    def _follow(self, reply: Reply, chunks: Iterator[None], request: contextlib.ExitStack) -> Iterator[str]:
        """A thread reads the rest, so that no step of the reasoning waits for the network."""
        outcome: Future[str] = Future()

        def read_on() -> None:
            try:
                with request:
                    list(chunks)
                    outcome.set_result(self._last_word(reply))
            except Exception as error:
                outcome.set_exception(error)

        def steps() -> Iterator[str]:
            while not wait([outcome], _STEP_SECONDS).done:
                yield self._without_key(reply.reasoning_so_far())
            yield self._without_key(reply.reasoning_so_far())  # which stays if the stream broke
            yield self._without_key(outcome.result())

        threading.Thread(target=read_on, daemon=True).start()
        return steps()

    def _last_word(self, reply: Reply) -> str:
        if reply.finish_reason == "length":
            return f"{reply.reasoning_so_far()} [reasoning cut: max_reasoning_tokens]".strip()
        try:
            return reply.whole()[1]
        except InvalidReply:
            if reply.finish_reason:  # else the connection broke, which says nothing of the schema
                self.dialect = replace(self.dialect, enforces=False)
                log.warning("the server did not keep to the schema, so decisions now wait for whole replies")
            raise

    def _without_key(self, text: str) -> str:
        """Servers quote a wrong key back."""
        return text.replace(self._key, "[key]") if self._key else text


def image_part(image: Picture, max_tokens: int) -> dict[str, Any]:
    jpeg = encode_jpeg(np.asarray(fit_to_tokens(decode(image), max_tokens)))
    return {"type": "image_url", "image_url": {"url": f"data:image/jpeg;base64,{base64.b64encode(jpeg.data).decode()}"}}


def _read(stream: Any, reply: Reply, deadline: float) -> Iterator[None]:
    """Add each chunk to `reply`, and yield. The client's time-out is per chunk, so the deadline is checked here."""
    for chunk in stream:
        for choice in chunk.choices or ():
            reply.add(choice, choice.delta)
        yield
        if time.monotonic() > deadline:
            raise TimeoutError("server_timeout has passed")


def _ruling(same: bool, confidence: float, **words: Any) -> Ruling:
    return Ruling(Outcome.ACCEPT if same else Outcome.REJECT, confidence, **words)
