"""TLS, client certificates, and the refusal to listen widely without them."""

import subprocess

import pytest

from operated import Operated, eventually, fails, failure_to_start


def test_tls_serves_only_those_who_speak_it_and_trust_the_server(certificates):
    with Operated(*certificates.tls_flags) as server:
        caller = server.caller(trust=certificates.authority)
        assert caller.call("Sum", caller.small_sum()).terms[0].points[0].value == 6
        for other in server.caller(), server.caller(trust=certificates.stranger):
            with fails("UNAVAILABLE"):
                other.status()
        assert caller.is_served()
        eventually(lambda: [line for line in server.log() if "andshake" in line["message"]])


def test_mutual_tls_takes_the_tenant_from_a_trusted_certificate(certificates):
    authority = certificates.authority
    with Operated(*certificates.mutual_tls_flags) as server:
        for name in "alice", "Bob Smith":
            caller = server.caller(trust=authority, identity=authority.client(f"/O=Lab/CN={name}"))
            caller.small_sum()
            assert server.log(method="Upload")[-1]["tenant"] == name
        reflection = "/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo"
        with fails("UNIMPLEMENTED"):
            list(caller.channel.stream_stream(reflection)(iter([]), timeout=60))
        for identity in None, certificates.stranger.client():
            with fails("UNAVAILABLE"):
                server.caller(trust=authority, identity=identity).status()
        with fails("UNAUTHENTICATED", "no common name"):
            server.caller(trust=authority, identity=authority.client("/O=Lab")).status()


def test_with_certificates_and_tokens_both_are_needed_and_the_token_is_the_tenant(
    certificates, tokens
):
    trust, alice = certificates.authority, certificates.client
    with Operated(*certificates.mutual_tls_flags, tokens.flag) as server:
        server.caller(tokens.of["bob"], trust, alice).small_sum()
        assert server.log(method="Upload")[-1]["tenant"] == "bob"
        with fails("UNAUTHENTICATED", "needs a token"):
            server.caller(None, trust, alice).status()
        with fails("UNAVAILABLE"):
            server.caller(tokens.of["bob"], trust).status()


def test_bad_certificate_files_are_named(certificates, tmp_path):
    cert, key = certificates.server.cert, certificates.server.key
    empty, cut, locked, expired = (tmp_path / n for n in ("empty", "cut", "locked", "expired"))
    empty.touch()
    cut.write_text(cert.read_text() + cert.read_text()[:200])
    lock = ["openssl", "pkey", "-in", key, "-aes128", "-passout", "pass:secret", "-out", locked]
    subprocess.run(lock, check=True, capture_output=True)
    # Each version of OpenSSL takes one of these.
    pasts = ["-days", "-1"], ["-not_before", "20200101000000Z", "-not_after", "20200102000000Z"]
    sign = ["openssl", "x509", "-in", cert, "-key", key, "-out", expired]
    assert any(
        subprocess.run([*sign, *past], capture_output=True).returncode == 0 for past in pasts
    )
    for flag, path, complaint in [
        ("cert", tmp_path / "missing", "No such file"),
        ("cert", tmp_path, "not a regular file"),
        ("cert", key, "holds no certificate"),
        ("cert", cut, "damaged certificate"),
        ("cert", expired, "has expired"),
        ("key", cert, "holds no private key"),
        ("key", locked, "without a passphrase"),
        ("key", certificates.client.key, "is not the key of"),
        ("client_ca", empty, "holds no certificate"),
    ]:
        said = failure_to_start(*certificates.tls_flags, f"--tls_{flag}={path}")
        assert f"--tls_{flag}={path}" in said
        assert complaint in said
        assert key.read_text().splitlines()[1] not in said


@pytest.mark.parametrize("flag", ["tls_cert", "tls_key", "tls_client_ca"])
def test_half_of_tls_is_an_error(certificates, flag):
    assert "needs both" in failure_to_start(f"--{flag}={certificates.server.cert}")


@pytest.mark.parametrize("flag", ["tls_cert", "tls_client_ca", "tokens"])
def test_an_empty_path_does_not_turn_a_protection_off(flag):
    assert "must name a file" in failure_to_start(f"--{flag}=")


def test_listening_beyond_loopback_is_refused_without_both_protections(certificates, tokens):
    def refusal(address, *flags):
        # The backend is chosen after this check and before any bind. So the refusal comes first,
        # and even without it this server would never listen.
        said = failure_to_start(*flags, f"--listen={address}", "--backend=abacus")
        assert "--insecure" in said
        return "no TLS" in said, "no authentication" in said

    assert refusal("0.0.0.0:0") == refusal("[::]:0") == (True, True)
    assert refusal("0.0.0.0:0", *certificates.tls_flags) == (False, True)
    assert refusal("0.0.0.0:0", tokens.flag) == (True, False)
