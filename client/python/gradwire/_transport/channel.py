"""The gRPC channel: its encryption, and the token and deadline that go with every call."""

import os
import re
import ssl
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal, TypeAlias

import grpc

from gradwire._base.errors import (
    AuthenticationError,
    Error,
    InvalidArgumentError,
    UnavailableError,
    detail_of,
    from_failure,
)
from gradwire._transport.addresses import Target
from gradwire._transport.connection_settings import ConnectionSettings, Tls, stays_on_this_machine
from gradwire._transport.waiting import seconds_left
from gradwire.v1 import service_pb2

_SERVICE = "/gradwire.v1.EvaluationService"

# How a call is made. A stream that carries one message is cheaper to send as a unary call's.
Shape: TypeAlias = Literal["unary_unary", "unary_stream", "stream_stream"]

_OPTIONS = [
    ("grpc.max_receive_message_length", -1),
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 500),
    # Or a new channel would inherit an old one's failure to connect.
    ("grpc.use_local_subchannel_pool", 1),
    # Notices a server that vanished during a long call without closing its socket.
    ("grpc.keepalive_time_ms", 30_000),
    ("grpc.http2.max_pings_without_data", 0),
]

# gRPC calls them all UNAVAILABLE, so only its words tell these from a server that is down.
_TLS_FAULTS = {
    r"certificate.verify.failed": "its certificate has expired, or is not from an authority that "
    "this client trusts; give that authority's certificate as tls_ca (GRADWIRE_TLS_CA)",
    r"hostname verification|not in peer certificate": "its certificate is for another host name",
    r"wrong.version.number": "it does not use TLS, but this client does",
}
_HUNG_UP = r"socket closed|reset by peer|broken pipe|end of tcp stream|alert|handshake"

_grpc_process: int | None = None  # The process in which gRPC's threads were started.


def check_not_forked() -> None:
    """A child has none of gRPC's threads, but shares its parent's sockets and copies its locks."""
    if _grpc_process not in (None, os.getpid()):
        raise InvalidArgumentError(
            "gRPC cannot be used after a fork from a process that has connected; start workers "
            "with the 'spawn' or 'forkserver' method, or fork before the first client is made, "
            "and connect in each"
        )


class Channel:
    """Thread-safe."""

    def __init__(self, settings: ConnectionSettings, target: Target) -> None:
        global _grpc_process
        check_not_forked()
        self._settings, self._address = settings, target.address
        self._metadata: tuple[tuple[str, str], ...] | None = None
        self.read_token()
        pems = None if settings.tls is None else _read_pems(settings.tls)
        # gRPC would send even a loopback address to $http_proxy.
        proxy = target.address == target.name and not stays_on_this_machine(target.address)
        options: list[tuple[str, int | str]] = [*_OPTIONS, ("grpc.enable_http_proxy", int(proxy))]
        if target.address != target.name:  # Its certificate is for the name.
            options.append(("grpc.default_authority", target.name))
            options.append(("grpc.ssl_target_name_override", target.name))
        _grpc_process = os.getpid()
        self._options = options
        self._credentials = None if pems is None else grpc.ssl_channel_credentials(*pems)
        self._channel = self._open()

    def _open(self) -> grpc.Channel:
        if self._credentials is None:
            return grpc.insecure_channel(self._address, self._options)
        return grpc.secure_channel(self._address, self._credentials, self._options)

    def read_token(self) -> None:
        if (token := self._settings.read_token()) is not None:
            self._metadata = (("authorization", f"Bearer {token}"),)

    def method(
        self, name: str, shape: Shape = "unary_unary", *, wait: bool = True
    ) -> Callable[..., Any]:
        """One attempt at a call. Without `wait`, a unary one returns a future."""
        send: Any = getattr(self._channel, shape)(
            f"{_SERVICE}/{name}",
            getattr(service_pb2, f"{name}Request").SerializeToString,
            getattr(service_pb2, f"{name}Response").FromString,
        )
        send = send if wait or shape != "unary_unary" else send.future

        def attempt(request: Any, timeout: float | None = None) -> Any:
            return send(request, seconds_left(timeout), self._metadata)

        return attempt

    def instance_aside(self, timeout: float) -> str:
        """That of the server that answers a new connection, even with a refusal, if any does."""
        with self._open() as channel:
            ask: Any = channel.unary_unary(f"{_SERVICE}/Status")
            try:
                answer = ask(b"", timeout, self._metadata, wait_for_ready=True)
            except grpc.RpcError as failure:
                return detail_of(failure).server_instance
        return service_pb2.StatusResponse.FromString(answer).server_instance

    def lasting_fault(self, failure: grpc.RpcError) -> Error | None:
        """The error for a failure to connect that no waiting will cure."""
        address, words = self._address, failure.details() or ""
        if self._settings.tls is not None and failure.code() == grpc.StatusCode.UNAVAILABLE:
            for pattern, fault in _TLS_FAULTS.items():
                if re.search(pattern, words, re.IGNORECASE):
                    return AuthenticationError(
                        f"cannot connect to the server at {address}: {fault} ({words})"
                    )
        return None

    def refusal(self, failure: grpc.RpcError) -> Error:
        """The error for UNAUTHENTICATED."""
        context = (
            "refused this client's token"
            if self._metadata
            else "refused this client, which has no token (GRADWIRE_TOKEN, GRADWIRE_TOKEN_FILE)"
        )
        return from_failure(failure, f"the server at {self._address} {context}: ")

    def no_answer(self, failure: grpc.RpcError) -> Error:
        """The error for a first call that did not reach a server, with the likely cause."""
        tls, words = self._settings.tls, failure.details() or "the call failed"
        if not re.search(_HUNG_UP, words, re.IGNORECASE):
            advice = ""
        elif tls is None:
            advice = "it hung up, as one that needs TLS does; see tls and tls_ca (GRADWIRE_TLS): "
        elif tls.cert is None:
            advice = (
                "it hung up, as one does that has no TLS, or that needs a client certificate; see "
                "tls_cert and tls_key (GRADWIRE_TLS_CERT, GRADWIRE_TLS_KEY): "
            )
        else:
            advice = "it hung up, as one does that has no TLS, or distrusts our certificate: "
        return self.lasting_fault(failure) or UnavailableError(
            f"no gradwire server answers at {self._address}: {advice}{words}"
        )

    def close(self) -> None:
        self._channel.close()


def _read_pems(tls: Tls) -> list[bytes | None]:
    """The authority, the key and the certificate. gRPC would not say what is wrong with them."""
    checker = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    try:
        pems = [Path(path).read_bytes() if path else None for path in (tls.ca, tls.key, tls.cert)]
    except OSError as cause:
        raise InvalidArgumentError(f"cannot read {cause.filename}: {cause.strerror}") from None
    try:
        if tls.ca is not None:
            checker.load_verify_locations(tls.ca)
    except ssl.SSLError:
        raise InvalidArgumentError(f"{tls.ca} holds no certificate in PEM form") from None
    try:
        if tls.cert is not None:
            checker.load_cert_chain(tls.cert, tls.key, password="")
    except ssl.SSLError:
        raise InvalidArgumentError(
            f"{tls.cert} and {tls.key} are not a certificate and its unencrypted key, in PEM form"
        ) from None
    return pems
