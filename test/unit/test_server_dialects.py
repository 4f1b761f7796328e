"""Streamed replies, and models that think. The mocks answer as the servers' sources and documents say."""

import json
import math
import threading
from types import SimpleNamespace

import pytest
from helpers import STREET, STREET_AGAIN
from mock_server import completion, enforcing, honest

from vpr_audit_ros.audit.judges import server as server_module
from vpr_audit_ros.audit.judges.base import Pair
from vpr_audit_ros.audit.judges.server import ServerJudge
from vpr_audit_ros.types import Outcome

YES, NO = (json.dumps({"is_same_place": same, "reasoning": "why"}) for same in (True, False))
OPENING, STOP = '{"is_same_place": true', {"finish_reason": "stop"}


def decide(judge):
    return judge.decide([Pair(STREET, STREET_AGAIN)])[0]


def proven(server, pieces, **settings):
    server.reply, judge = enforcing(pieces), ServerJudge(server.settings(**settings))
    assert decide(judge).rest is None
    return judge


def test_under_an_enforced_schema_the_decision_comes_before_the_reasoning(server):
    decided = threading.Event()

    def pieces():
        yield from ('{"is_same', '_place": tr', "ue")
        decided.wait()
        yield from (', "reasoning": "one', ' door"}', STOP)

    ruling = decide(proven(server, pieces()))
    assert (ruling.outcome, ruling.advance(), ruling.reasoning) == (Outcome.ACCEPT, False, "")
    decided.set()
    assert ruling.finish().reasoning == "one door" and not ruling.interrupted


def test_a_server_that_ignores_the_schema_is_never_streamed_from(server):
    judge = ServerJudge(server.settings())
    assert [decide(judge).rest for _ in range(3)] == [None] * 3
    assert not any(request.get("stream") for request in server.requests)


@pytest.mark.parametrize(
    ("pieces", "outcome", "words", "streams_on"),
    [
        (
            [OPENING, ', "reasoning": "on and', {"finish_reason": "length"}],
            Outcome.ACCEPT,
            "on and [reasoning cut",
            True,
        ),
        ([OPENING, ', "reasoning": "on and'], Outcome.ACCEPT, "on and [reasoning cut", True),
        ([YES, NO, STOP], Outcome.ACCEPT, "more than one verdict", False),
        ([f"Either {YES} or ", NO, STOP], Outcome.ERROR, "more than one verdict", False),
        (['{"is_same_place": tr'], Outcome.ERROR, "no whole JSON", False),
    ],
)
def test_a_stream_that_goes_wrong(server, pieces, outcome, words, streams_on):
    judge = proven(server, pieces, server_requests=1)
    ruling = decide(judge).finish()
    assert ruling.outcome == outcome and words in ruling.reasoning
    decide(judge)  # which would hang if the last request had kept its slot
    assert bool(server.requests[-1].get("stream")) == streams_on


def test_a_stream_that_stalls_before_its_verdict_is_a_timeout(server):
    done = threading.Event()

    def pieces():
        yield '{"is_same_place":'
        done.wait()

    judge = proven(server, pieces())
    judge._settings = server.settings(server_timeout=0.1)
    assert decide(judge).outcome == Outcome.TIMEOUT
    done.set()


def openais_reasoning_model(request):
    for name in ("max_tokens", "temperature", "chat_template_kwargs"):
        if name in request:
            return 400, {"error": {"message": f"Unsupported parameter: '{name}'", "param": name}}
    if "logprobs" in request:
        return 403, {"error": {"message": "You are not allowed to request logprobs from this model"}}
    if request.get("reasoning_effort") == "none":
        return 400, {"error": {"message": "Unsupported value: 'reasoning_effort' does not support 'none'"}}
    return honest(request) if request["max_completion_tokens"] > 1000 else cut_off("")


def gemini(request):
    if "logprobs" in request or "chat_template_kwargs" in request or request.get("reasoning_effort") == "none":
        return 400, [{"error": {"message": "Request contains an invalid argument."}}]
    return honest(request) if request["max_tokens"] > 1000 else cut_off('{"is_same_place": tr')


def vllm_with_a_short_context(request):
    if max(request.get("max_tokens", 0), request.get("max_completion_tokens", 0)) > 3000:
        return 400, {"error": {"message": "'max_tokens' or 'max_completion_tokens' is too large"}}
    return honest(request) if request.get("reasoning_effort") == "none" else cut_off(None, reasoning="Let me see")


def llama_cpp_that_shows_its_thoughts(request):
    quiet = request.get("chat_template_kwargs") == {"enable_thinking": False}
    return honest(request) if quiet else cut_off(f"<think>Perhaps {NO}" + " hmm" * 200)


def cut_off(content, **message):
    status, body = completion(content, **message)
    body["choices"][0]["finish_reason"] = "length"
    return status, body


@pytest.mark.parametrize(
    "reply", [openais_reasoning_model, gemini, vllm_with_a_short_context, llama_cpp_that_shows_its_thoughts]
)
def test_a_model_that_thinks_works_at_the_defaults_and_is_learned_once(server, reply):
    server.reply, judge = reply, ServerJudge(server.settings())
    assert decide(judge).outcome == Outcome.ACCEPT
    server.requests.clear()
    assert decide(judge).outcome == Outcome.ACCEPT and len(server.requests) == 1
    assert "response_format" in server.requests[0]


@pytest.mark.parametrize(("effort", "outcome"), [("high", Outcome.ACCEPT), ("none", Outcome.ERROR)])
def test_an_effort_that_the_user_chose_is_never_changed(server, effort, outcome):
    server.reply = openais_reasoning_model
    assert decide(ServerJudge(server.settings(reasoning_effort=effort))).outcome == outcome
    assert {request["reasoning_effort"] for request in server.requests} == {effort}


@pytest.mark.parametrize("in_content", [False, True])
def test_a_verdict_among_the_thoughts_counts_for_nothing(server, in_content):
    def answer(word, other, share):
        top = [{"token": word, "logprob": math.log(share)}, {"token": other, "logprob": math.log(1 - share)}]
        return [{"token": '{"is_same_place":', "logprob": 0.0}, top[0] | {"top_logprobs": top}]

    tokens = [*answer(" false", " true", 0.9999), *answer(" true", " false", 0.55)]
    parts = {"content": f"<think>{NO}</think>{YES}"} if in_content else {"content": YES, "reasoning": NO}
    server.reply = lambda _: completion(logprobs={"content": tokens}, **parts)
    ruling = decide(ServerJudge(server.settings()))
    assert (ruling.outcome, ruling.confidence) == (Outcome.ACCEPT, pytest.approx(0.55))


def test_a_server_that_may_be_loading_its_model_gets_longer(server, monkeypatch):
    now, judge, waits = [0.0], ServerJudge(server.settings()), []
    monkeypatch.setattr(server_module, "time", SimpleNamespace(monotonic=lambda: now[0]))
    request = judge._request
    monkeypatch.setattr(
        judge, "_request", lambda messages, seconds: waits.append(seconds) or request(messages, seconds)
    )
    for now[0] in (0, 10, 400, 410):
        decide(judge)
    assert waits == [300, 20, 300, 20]
