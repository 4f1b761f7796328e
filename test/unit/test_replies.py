"""The reply parser, and the server judge against a mock."""

import json
import math
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from helpers import ROOM, STREET, STREET_AGAIN, candidate, same_colours
from hypothesis import given
from hypothesis import strategies as st
from mock_server import MockServer, completion, honest, images_of, verdict

from vpr_audit_ros.audit.auditor import Auditor
from vpr_audit_ros.audit.judges.base import Pair
from vpr_audit_ros.audit.judges.prompt import InvalidReply, parse_reply
from vpr_audit_ros.audit.judges.server import ServerJudge
from vpr_audit_ros.errors import AuditError, JudgeUnavailable
from vpr_audit_ros.settings import Settings
from vpr_audit_ros.types import Outcome

YES, NO = (json.dumps({"is_same_place": same, "reasoning": "why"}) for same in (True, False))


def ask(server, **changes):
    return ServerJudge(server.settings(**changes)).decide([Pair(STREET, STREET_AGAIN)])[0]


@pytest.mark.parametrize(
    ("text", "outcome"),
    [
        (f"```json\n{YES}\n```", Outcome.ACCEPT),
        (f"Sure {{thing}}! {YES} Anything else?", Outcome.ACCEPT),
        ('{"is_same_place": "false", "reasoning": "true enough"}', Outcome.REJECT),
        ('{"reasoning": "so', Outcome.ERROR),
        ('{"is_same_place": true, "reasoning": "but on the other ha', Outcome.ERROR),
        (f"{YES} {NO}", Outcome.ERROR),
        (f'{YES} {{"is_same_place": fal', Outcome.ERROR),
        ('{"is_same_place": false, "is_same_place": true}', Outcome.ERROR),
        ('{"is_same_place": 1}', Outcome.ERROR),
        ("!!!!", Outcome.ERROR),
        ("I cannot help with that.", Outcome.ERROR),
    ],
)
def test_replies_are_read_rightly(server, text, outcome):
    server.reply = lambda _: completion(text)
    assert ask(server).outcome == outcome


@given(st.booleans(), st.text(), st.text(st.characters(exclude_characters='{"')))
def test_no_reasoning_or_surrounding_text_changes_the_verdict(same, reasoning, noise):
    reply = json.dumps({"is_same_place": same, "reasoning": reasoning + YES})
    assert parse_reply(noise + reply + noise)[0] is same


@given(st.text(), st.data())
def test_a_reply_cut_anywhere_gives_no_verdict(reasoning, data):
    reply = json.dumps({"is_same_place": True, "reasoning": reasoning})
    with pytest.raises(InvalidReply):
        parse_reply(reply[: data.draw(st.integers(0, len(reply) - 1))])


def test_a_refusal_is_an_error(server):
    server.reply = lambda _: completion(None, refusal="I won't")
    ruling = ask(server)
    assert ruling.outcome == Outcome.ERROR and "I won't" in ruling.reasoning


def test_confidence_comes_from_the_verdict_token(server):
    top = [{"token": word, "logprob": math.log(p)} for word, p in ((" true", 0.6), (" false", 0.2), (" maybe", 0.2))]
    tokens = [{"token": word, "logprob": 0.0} for word in ('{"', "is_same", '_place":')] + [
        top[0] | {"top_logprobs": top}
    ]
    server.reply = lambda _: completion(YES, {"content": tokens})
    assert ask(server).confidence == pytest.approx(0.75)


def test_a_server_that_refuses_log_probabilities_is_asked_once(server):
    server.reply = lambda request: (400, {"error": "no logprobs"}) if "logprobs" in request else honest(request)
    rulings = ServerJudge(server.settings()).decide([Pair(STREET, STREET_AGAIN), Pair(STREET, ROOM)])
    assert [ruling.outcome for ruling in rulings] == [Outcome.ACCEPT, Outcome.REJECT]
    assert math.isnan(rulings[0].confidence) and len(server.requests) == 3


@pytest.mark.parametrize(
    ("status", "body", "requests"), [(429, [{"error": "quota"}], 2), (503, {"error": "quota"}, 2), (400, "quota", 3)]
)
def test_retries_are_bounded_and_the_error_is_readable(server, status, body, requests):
    server.reply = lambda _: (status, body)
    ruling = ask(server, server_retries=1)
    assert ruling.outcome == Outcome.ERROR and f"{status}" in ruling.reasoning and "quota" in ruling.reasoning
    assert len(server.requests) == requests


def test_a_server_that_finishes_loading_is_used(server):
    server.reply = lambda request: honest(request) if len(server.requests) > 1 else (503, {})
    assert ask(server).outcome == Outcome.ACCEPT


def test_a_hang_is_a_timeout(server):
    done = threading.Event()
    server.reply = lambda request: done.wait() and honest(request)
    assert ask(server, server_timeout=0.02, server_retries=0).outcome == Outcome.TIMEOUT
    done.set()


def test_the_key_is_sent_and_never_shown(server, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "meant-for-another-server")
    ask(server)
    monkeypatch.setenv("VPR_AUDIT_API_KEY", "s3cret")
    server.reply = lambda _: (401, {"error": "wrong key s3cret"})
    assert "s3cret" not in ask(server).reasoning
    assert server.keys == ["Bearer none", "Bearer s3cret"]


def test_images_go_to_the_given_url_only(server, monkeypatch):
    with MockServer() as other:
        for name in ("HTTP_PROXY", "http_proxy", "OPENAI_BASE_URL"):
            monkeypatch.setenv(name, other.url)
        for name in ("NO_PROXY", "no_proxy"):
            monkeypatch.delenv(name, raising=False)
        server.reply = lambda _: (307, {}, ("Location", f"{other.url}/chat/completions"))
        assert ask(server).outcome == Outcome.ERROR
        assert len(server.requests) == 1 and not other.requests
    with pytest.raises(AuditError, match="needs `url`"):
        ServerJudge(Settings(judge="server"))


def test_requests_run_at_once(server):
    auditor = Auditor(ServerJudge(server.settings()), Settings())
    server.reply = lambda request: time.sleep(1) or honest(request)
    start = time.monotonic()
    with ThreadPoolExecutor(auditor.judge.concurrency) as pool:
        assert len(list(pool.map(lambda name: auditor.audit([candidate(name)]), "abcd"))) == 4
    assert time.monotonic() - start < 3


@pytest.mark.parametrize(
    ("reply", "error", "words"),
    [
        (lambda request: verdict(images_of(request)[0] == images_of(request)[0]), AuditError, "only one of the two"),
        (lambda request: verdict(same_colours(*images_of(request)) or "unsure"), AuditError, "rejected only 0"),
        (lambda _: completion("!!!!"), AuditError, "rejected only 0.*!!!!"),
        (lambda _: (401, "wrong key"), AuditError, "wrong key"),
        (lambda _: (400, "no images here"), AuditError, "no images here"),
        (lambda _: (404, "no such model"), JudgeUnavailable, "no such model"),
    ],
)
def test_the_self_test_refuses_a_bad_server(server, reply, error, words):
    server.reply = reply
    with pytest.raises(error, match=words) as refusal:
        Auditor(ServerJudge(server.settings()), Settings())
    assert refusal.type is error  # the node keeps trying only after JudgeUnavailable
