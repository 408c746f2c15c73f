"""Bearer tokens, and the file that holds them."""

import secrets

import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection_pb2

from gradwire.v1 import service_pb2
from operated import OpenStream, Operated, eventually, fails, failure_to_start
from raw_service import Service

METHODS = list(service_pb2.DESCRIPTOR.services_by_name["EvaluationService"].methods_by_name)
SECRET = "correct-horse-battery-staple"


@pytest.fixture
def server(tokens):
    with Operated(tokens.flag) as started:
        yield started


def test_every_method_needs_a_known_token(server, tokens):
    good = tokens.of["alice"]
    bearer = ("authorization", f"Bearer {good}")
    for caller, complaint in [
        (server.caller(), "needs a token"),
        (server.caller(good[:-1]), "does not know"),
        (server.caller(good + "0"), "does not know"),
        (server.caller("alice"), "does not know"),
        (server.caller(metadata=[("authorization", good)]), "Bearer TOKEN"),
        (server.caller(metadata=[bearer, bearer]), "once"),
    ]:
        for method in METHODS:
            with fails("UNAUTHENTICATED", complaint):
                caller.call(method, {})
    assert server.caller(metadata=[("authorization", f"bearer {good}")]).is_served()


def test_a_stranger_is_refused_before_sending_a_request(server):
    for method in METHODS:
        with fails("UNAUTHENTICATED"):
            OpenStream(server.caller(), method).receive()


def test_a_stranger_gets_health_but_no_reflection(server):
    with Service(server.address) as stranger:
        answer = health_pb2_grpc.HealthStub(stranger.channel).Check(health_pb2.HealthCheckRequest())
        assert answer.status == answer.SERVING
        request = reflection_pb2.ServerReflectionRequest(list_services="").SerializeToString()
        for version in "v1", "v1alpha":
            path = f"/grpc.reflection.{version}.ServerReflection/ServerReflectionInfo"
            with fails("UNIMPLEMENTED"):
                next(stranger.channel.stream_stream(path)(iter([request])))


def test_the_file_is_reloaded(server, tokens):
    new = secrets.token_urlsafe(24)
    alice, bob, renewed = (server.caller(token) for token in (*tokens.of.values(), new))
    request = alice.small_sum()
    assert not renewed.is_served()
    tokens.write(f"# Rotating.\r\n\nalice {tokens.of['alice']}\r\n\talice\t{new}  # The new one.")
    eventually(renewed.is_served)
    assert renewed.call("Sum", request).terms[0].points[0].value == 6
    assert alice.is_served()
    assert not bob.is_served()
    tokens.keep()
    eventually(lambda: not alice.is_served())


@pytest.mark.parametrize("given_away", [False, True])
def test_revoking_a_token_ends_its_stream_at_the_next_message(server, tokens, given_away):
    alice, bob = (server.caller(token) for token in tokens.of.values())
    request = alice.small_sum()
    assert bob.small_sum() == request
    revoked, kept = OpenStream(alice), OpenStream(bob)
    assert revoked.step(request) == kept.step(request) == 6
    tokens.write(f"bob {tokens.of['bob']}\n" + given_away * f"bob {tokens.of['alice']}\n")
    eventually(lambda: len(server.log(message="loaded the tokens")) == 2)
    with fails("UNAUTHENTICATED", "revoked"):
        revoked.step(request)
    assert kept.step(request) == 6


def test_a_damaged_or_missing_file_keeps_the_old_tokens(server, tokens):
    def warnings():
        return [line["message"] for line in server.log() if "old tokens" in line["message"]]

    tokens.write(f"carol {SECRET}\n{tokens.of['bob']} bob\n")
    assert "line 2" in eventually(warnings)[0]
    tokens.path.unlink()
    assert "No such file" in eventually(lambda: warnings()[1:])[0]
    assert all(server.caller(token).is_served() for token in tokens.of.values())
    assert not server.caller(SECRET).is_served()
    tokens.write(f"carol {SECRET}\n")
    eventually(server.caller(SECRET).is_served)
    assert len(warnings()) == 2
    assert not any(token in server.log_text() for token in (SECRET, *tokens.of.values()))


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        (SECRET, "line 1: write a tenant"),
        (f"#\nalice {SECRET} {SECRET}", "line 2: write a tenant"),
        (f"alice {SECRET[:15]}", "from 16 to"),
        (f"alice {SECRET}é", "visible ASCII"),
        (f"{SECRET}/ {SECRET}", "a tenant's name"),
        (f"alice {SECRET}\nbob {SECRET}", "line 2: the token is also on line 1"),
    ],
)
def test_a_bad_file_stops_the_start_without_being_quoted(tokens, text, complaint):
    tokens.write(text)
    said = failure_to_start(tokens.flag)
    assert complaint in said
    assert SECRET[:8] not in said
