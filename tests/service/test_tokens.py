"""Bearer tokens, and the file that holds them."""

import secrets
import shutil
import tempfile
from pathlib import Path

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


def warnings(server):
    return [line["message"] for line in server.log() if line["message"].startswith("refusing")]


def test_a_bad_line_keeps_no_token_alive_and_spoils_no_other(server, tokens):
    alice, bob = (server.caller(token) for token in tokens.of.values())
    tokens.write(f"carol {SECRET}\n{tokens.of['bob']} bob\n")
    assert "line 2" in eventually(lambda: warnings(server))[0]
    assert server.caller(SECRET).is_served()
    assert not alice.is_served() and not bob.is_served()
    tokens.write(f"carol {SECRET}\ndave {SECRET}\nbob {tokens.of['bob']}\n")
    eventually(bob.is_served)
    assert not server.caller(SECRET).is_served()
    assert not any(token in server.log_text() for token in (SECRET, *tokens.of.values()))


@pytest.mark.parametrize("harm", ["deleted", "opened to all"])
def test_a_file_that_cannot_be_trusted_refuses_everyone_until_it_can(server, tokens, harm):
    alice = server.caller(tokens.of["alice"])
    tokens.path.unlink() if harm == "deleted" else tokens.path.chmod(0o666)
    assert "every token" in eventually(lambda: warnings(server))[0]
    assert not alice.is_served()
    tokens.keep("alice")
    eventually(alice.is_served)


def test_a_file_that_anyone_can_change_stops_the_start(tokens):
    tokens.path.chmod(0o602)
    assert "any user can write to it" in failure_to_start(tokens.flag)
    tokens.path.chmod(0o600)
    tokens.path.parent.chmod(0o777)
    assert "any user can replace it" in failure_to_start(tokens.flag)


@pytest.mark.parametrize("secret", ["--tokens", "--tls_key"])
def test_a_secret_that_anyone_can_read_stops_the_start(tokens, certificates, secret):
    files = {
        "--tokens": tokens.path,
        "--tls_key": certificates.server.key,
        "--tls_cert": certificates.server.cert,
    }
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        files = {flag: Path(shutil.copy(path, f"{folder}/{flag}")) for flag, path in files.items()}
        flags = [f"{flag}={path}" for flag, path in files.items()]
        for flag, path in files.items():
            path.chmod(0o644 if flag in (secret, "--tls_cert") else 0o640)
        with Operated(*flags):  # Nobody else can enter the folder.
            pass
        Path(folder).chmod(0o711)
        assert f"{secret}={files[secret]}: any user can read it" in failure_to_start(*flags)
        files[secret].chmod(0o640)
        with Operated(*flags):
            pass


@pytest.mark.parametrize(
    "tenant",
    [
        "alice.smith@example.org",
        "higgs-working-group",
        "HiggsWorkingGroup2024",
        "cms_hig_24_001_run3b",
    ],
)
@pytest.mark.parametrize(
    "token",
    ["6f1c0eb83a4709d5e27c41aa90f3d8b2", "q3Zx-Kd81mWp_Lr0TeYb7A", "a+Zk/9Qw3Lm8Rt5Yp1Xc2w=="],
)
def test_columns_are_read_in_order_and_refused_if_swapped(tokens, tenant, token):
    tokens.write(f"{token} {tenant}\n")
    said = failure_to_start(tokens.flag)
    assert "line 1" in said and token[:8] not in said
    tokens.write(f"\ufeff{tenant} {token}\n")
    with Operated(tokens.flag) as server:
        assert server.caller(token).call("Status", {}).tenant == tenant


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        (SECRET, "line 1: write a tenant"),
        (f"#\nalice {SECRET} {SECRET}", "line 2: write a tenant"),
        (f"alice {SECRET[:15]}", "from 16 to"),
        (f"alice {SECRET}é", "visible ASCII"),
        (f"{SECRET}/ {SECRET}", "a tenant's name"),
        (f"{SECRET} the-higgs-working-group", "may be swapped"),
        (f"alice {SECRET}\nbob {SECRET}", "line 2: the token is also on line 1"),
    ],
)
def test_a_bad_file_stops_the_start_without_being_quoted(tokens, text, complaint):
    tokens.write(text)
    said = failure_to_start(tokens.flag)
    assert complaint in said
    assert SECRET[:8] not in said
