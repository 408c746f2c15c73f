"""TLS, mutual TLS and tokens: by argument, by environment and on the command line."""

import os
import pickle
import time
import traceback
from pathlib import Path

import grpc
import pytest
from command_line import CommandLine

import gradwire as gw
from gradwire._transport.cluster import Cluster
from gradwire._transport.connection_settings import ConnectionSettings, stays_on_this_machine
from gradwire._transport.waiting import Backoff

x = gw.column("x")
SECRET = "0f3a-secret-9b1c"
FAR = "server.invalid:50051"


@pytest.fixture(autouse=True)
def no_variables(monkeypatch):
    for name in list(os.environ):
        if name.startswith(("GRADWIRE_TOKEN", "GRADWIRE_TLS", "GRADWIRE_ALLOW")):
            monkeypatch.delenv(name)


@pytest.fixture
def no_retries(monkeypatch):
    monkeypatch.setattr(Backoff, "pause", lambda _: pytest.fail("the client waited"))


@pytest.fixture
def no_connections(monkeypatch):
    for name in "insecure_channel", "secure_channel":
        monkeypatch.setattr(grpc, name, lambda *_: pytest.fail("the client tried to connect"))


def tenant_after_every_call(client):
    with client:
        data, kernel = client.upload({"x": [1.0, 2.0]}), client.compile(x)
        assert kernel.sum(data.where(x > 1)).value == 2
        assert list(kernel.evaluate({"x": [3.0]}).values) == [3]
        assert kernel.explain().listing
        data.release()
        assert client.status().memory.dataset_count == 0
        return client.status().tenant


def set_variables(monkeypatch, **values):
    for name, value in values.items():
        monkeypatch.setenv(f"GRADWIRE_{name.upper()}", str(value))


def test_token_over_tls(start_server, certificates, tokens, monkeypatch, tmp_path):
    address = start_server(*certificates.tls_flags, tokens.flag).address
    ca, file = certificates.authority.cert, tmp_path / "token"
    file.write_text(tokens.of["bob"] + "\n")
    assert tenant_after_every_call(gw.connect(address, token_file=file, tls_ca=ca)) == "bob"

    set_variables(monkeypatch, token=tokens.of["alice"], tls_ca=ca)
    assert tenant_after_every_call(gw.connect(address)) == "alice"
    for argument in {"token": tokens.of["bob"]}, {"token_file": file}:
        with gw.connect(address, **argument) as client:
            assert client.status().tenant == "bob"
    set_variables(monkeypatch, token="", token_file=file)
    with gw.connect(address) as client:
        assert client.status().tenant == "bob"


def test_mutual_tls(start_server, certificates, monkeypatch, no_retries):
    address = start_server(*certificates.mutual_tls_flags).address
    ca, ours = certificates.authority.cert, certificates.client
    client = gw.connect(address, tls_ca=ca, tls_cert=ours.cert, tls_key=ours.key)
    assert tenant_after_every_call(client) == "alice"

    with pytest.raises(gw.UnavailableError, match="needs a client certificate"):
        gw.connect(address, tls_ca=ca)
    stranger = certificates.stranger.client()
    with pytest.raises(gw.UnavailableError, match="distrusts our certificate"):
        gw.connect(address, tls_ca=ca, tls_cert=stranger.cert, tls_key=stranger.key)
    set_variables(monkeypatch, tls_ca=ca, tls_cert=ours.cert, tls_key=ours.key)
    with gw.connect(address) as client:
        assert client.status().tenant == "alice"


def test_server_that_is_not_trusted_is_named_at_once(start_server, certificates, no_retries):
    elsewhere = certificates.authority.server("DNS:elsewhere.invalid")
    flags = f"--tls_cert={elsewhere.cert}", f"--tls_key={elsewhere.key}"
    address = start_server(*certificates.tls_flags, *flags).address
    for options in {"tls": True}, {"tls_ca": certificates.stranger.cert}:
        with pytest.raises(gw.AuthenticationError, match="not from an authority"):
            gw.connect(address, **options)
    with pytest.raises(gw.AuthenticationError, match="for another host name"):
        gw.connect(address, tls_ca=certificates.authority.cert)
    with pytest.raises(gw.UnavailableError, match="needs TLS"):
        gw.connect(address)


def test_tls_to_a_plain_server_is_named_at_once(start_server, monkeypatch, no_retries):
    address = start_server("--listen=127.0.0.1:0").address
    set_variables(monkeypatch, tls="1")
    with pytest.raises(gw.UnavailableError, match=r"does not use TLS|has no TLS"):
        gw.connect(address)
    gw.connect(address, tls=False).close()


def test_server_that_returns_untrusted_ends_the_wait(start_server, certificates):
    server, stranger = start_server(*certificates.tls_flags), certificates.stranger.server()
    with gw.connect(server.address, tls_ca=certificates.authority.cert) as client:
        server.command += [f"--listen={server.address}", f"--tls_cert={stranger.cert}"]
        server.command += [f"--tls_key={stranger.key}"]
        server.restart()
        with pytest.raises(gw.AuthenticationError, match="not from an authority"):
            client.status()


def test_wrong_token_is_refused_at_once_and_not_shown(start_server, tokens, no_retries, capfd):
    address = start_server(tokens.flag).address
    with pytest.raises(gw.AuthenticationError, match="refused this client's token") as caught:
        gw.connect(address, token=SECRET)
    assert caught.value.code == grpc.StatusCode.UNAUTHENTICATED
    assert SECRET not in "".join([*traceback.format_exception(caught.value), *capfd.readouterr()])
    with pytest.raises(gw.AuthenticationError, match="has no token"):
        gw.connect(address)


def test_withdrawn_token_is_replaced_from_its_file(start_server, tokens, tmp_path):
    address, file = start_server(tokens.flag).address, tmp_path / "token"
    file.write_text(tokens.of["alice"])
    with gw.connect(address, token_file=file) as renewing:
        with gw.connect(address, token=tokens.of["alice"]) as fixed:
            data = renewing.upload({"x": [1.0, 2.0]})
            file.write_text(SECRET)
            tokens.write(f"alice {SECRET}\n")
            with pytest.raises(gw.AuthenticationError), gw.deadline(60):
                while fixed.status():
                    time.sleep(0.05)
        assert renewing.compile(x).sum(data).value == 3


def test_settings_survive_pickling_and_hide_the_token(start_server, tokens):
    with gw.connect(start_server(tokens.flag).address, token=tokens.of["bob"]) as client:
        settings = client._cluster.servers[0].settings
        assert (
            tokens.of["bob"] not in f"{client!r} {settings!r} {vars(client._cluster.servers[0])!r}"
        )
    with gw.Client(pickle.loads(pickle.dumps(settings))) as client:
        assert client.status().tenant == "bob"


def test_token_does_not_leave_the_machine_in_the_clear(no_connections, monkeypatch):
    for options in {"token": SECRET}, {"token_file": "token"}, {"token": SECRET, "tls": False}:
        with pytest.raises(gw.InvalidArgumentError, match="allow_plaintext_token"):
            gw.connect(FAR, **options)
    set_variables(monkeypatch, token=SECRET, allow_plaintext_token=0)
    with pytest.raises(gw.InvalidArgumentError, match=f"travel to {FAR} unencrypted"):
        gw.connect(FAR)


def test_plaintext_token_can_be_asked_for(monkeypatch):
    made = []
    monkeypatch.setattr(Cluster, "__init__", lambda _, settings: made.append(settings))
    monkeypatch.setattr(Cluster, "settings", None, raising=False)
    gw.connect(FAR, token=SECRET, allow_plaintext_token=True)
    set_variables(monkeypatch, token=SECRET, allow_plaintext_token=1)
    gw.connect(FAR)
    assert made == 2 * [ConnectionSettings(FAR, SECRET, allow_plaintext_token=True)]


def test_only_loopback_and_unix_sockets_count_as_this_machine():
    near = [
        "unix:/tmp/s",
        "unix-abstract:s",
        "localhost:1",
        "127.0.0.1:1",
        "127.9.9.9:1",
        "[::1]:1",
    ]
    far = ["localhost.invalid:1", "127.0.0.1.invalid:1", "127.0.0.1.1:1", "0.0.0.0:1", "[::]:1"]
    far += ["127.0.0.1:1,192.0.2.1:1", "localhost:1@server.invalid:1", "unix.invalid:1", FAR]
    assert [address for address in near + far if stays_on_this_machine(address)] == near


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"token": f"{SECRET}\n"}, "one word"),
        ({"token": f"{SECRET}é"}, "one word"),
        ({"token": SECRET.encode()}, "one word"),
        ({"token_file": SECRET}, "cannot read the token file: No such file"),
        ({"token_file": "two_words"}, "two_words must be one word"),
        ({"token": SECRET, "token_file": "two_words"}, "only one of"),
        ({"tls": "no"}, "True or False"),
        ({"tls": False, "tls_ca": "two_words"}, "tls is False"),
        ({"tls_ca": "absent"}, "cannot read .*absent"),
        ({"tls_ca": "two_words"}, "holds no certificate"),
        ({"tls_cert": "two_words"}, "needs its key"),
        ({"tls_cert": "two_words", "tls_key": "two_words"}, "not a certificate and its"),
        ({"overload_timeout": -1}, "must be seconds"),
    ],
)
def test_bad_settings_are_refused(no_connections, monkeypatch, tmp_path, options, message):
    monkeypatch.chdir(tmp_path)
    Path("two_words").write_text(f"alice {SECRET}\n")
    with pytest.raises(gw.InvalidArgumentError, match=message) as caught:
        gw.connect(f"unix:{tmp_path}/socket", **options)
    assert SECRET not in "".join(traceback.format_exception(caught.value))


def test_private_server_ignores_the_variables(monkeypatch):
    set_variables(monkeypatch, token="two words", token_file="absent", tls=1, tls_ca="absent")
    with gw.local(backend="reference") as client:
        assert client.status().tenant == ""


def test_command_line(start_server, certificates, tokens, tmp_path, monkeypatch, capfd):
    server = start_server(*certificates.mutual_tls_flags, tokens.flag)
    run, ours = CommandLine(server.address, tmp_path, monkeypatch, capfd), certificates.client
    tls = f"--tls-ca {certificates.authority.cert} --tls-cert {ours.cert} --tls-key {ours.key}"
    Path("token").write_text(tokens.of["bob"])
    lines = run(f"status {tls} --token-file token").out.splitlines()
    assert ["tenant", "bob"] in [line.split() for line in lines]
    assert "has no token" in run(f"status {tls}", code=4).err
    set_variables(monkeypatch, token=tokens.of["alice"])
    assert run(f"status --json {tls}").json["tenant"] == "alice"

    for line in f"status --token {SECRET}", f"status --token={SECRET}":
        refused = run(line, code=2)
        assert "use --token-file" in refused.err and SECRET not in refused.err
    assert "--tls is for a server named by --server" in run.bare("status --tls").err


def test_error_names_the_request_in_the_servers_log(start_server, capfd):
    with gw.connect(start_server("--max_column_parts=1").address) as client:
        with pytest.raises(gw.ResourceExhaustedError) as caught:
            client.upload({"x": [0.0], "y": [0.0]})
        request_id, log = caught.value.request_id, ""
        assert str(caught.value).endswith(f" (request {request_id})")
        with gw.deadline(60):
            while request_id not in (log := log + capfd.readouterr().err):
                client.status()
