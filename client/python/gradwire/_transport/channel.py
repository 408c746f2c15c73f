"""The gRPC channel: its encryption, and the token and deadline that go with every call."""

import os
import re
import secrets
import ssl
import threading
from collections.abc import Callable
from functools import cache, partial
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
from gradwire._transport.open_calls import OpenCall, job_queue
from gradwire._transport.waiting import seconds_left
from gradwire.v1 import service_pb2

_SERVICE = "/gradwire.v1.EvaluationService"

# How a call is made. A stream that carries one message is cheaper to send as a unary call's.
Shape: TypeAlias = Literal["unary_unary", "unary_stream", "stream_stream"]

_OPTIONS = [
    ("grpc.max_receive_message_length", -1),
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 500),
    # $https_proxy is set for the web, and a replica's address cannot be matched to $no_proxy.
    ("grpc.enable_http_proxy", 0),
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


class _Line:
    """A gRPC channel, with the unary calls that wait for their answers."""

    def __init__(self, channel: grpc.Channel) -> None:
        self.channel = channel
        self.method: Callable[[str], Any] = cache(
            lambda name: channel.unary_unary(f"{_SERVICE}/{name}", *_codecs(name))
        )


def _codecs(name: str) -> tuple[Any, Any]:
    request, response = (getattr(service_pb2, name + end) for end in ("Request", "Response"))
    return request.SerializeToString, response.FromString


class Channel:
    """One connection to a server. Thread-safe.

    An interrupt inside grpcio can spoil a gRPC channel, so the main thread has others make its
    calls: see open_calls.py. That would slow each step of a fit on a server on this machine. There
    it makes unary calls itself, on a second gRPC channel that it replaces after an interrupt. The
    two share the connection, which they could not under TLS.
    """

    def __init__(self, settings: ConnectionSettings, target: Target) -> None:
        global _grpc_process
        check_not_forked()
        self._settings, self._address = settings, target.address
        self._metadata: tuple[tuple[str, str], ...] | None = None
        self.read_token()
        pems = None if settings.tls is None else _read_pems(settings.tls)
        options: list[tuple[str, int | str]] = [*_OPTIONS]
        if target.address != target.name:  # Its certificate is for the name.
            options.append(("grpc.default_authority", target.name))
            options.append(("grpc.ssl_target_name_override", target.name))
        _grpc_process = os.getpid()
        self._options = options
        self._credentials = None if pems is None else grpc.ssl_channel_credentials(*pems)
        self._connection_name = secrets.token_hex(8)
        self._closed = False
        self._shared = _Line(self._open(self._connection_name))
        self._main: _Line | None = None
        self._is_near = pems is None and stays_on_this_machine(target.address)
        job_queue()  # Now, since no thread can be started at exit.

    def _open(self, connection_name: str) -> grpc.Channel:
        """gRPC shares a connection, and its failures, among channels whose options are equal."""
        options = [*self._options, ("gradwire.connection", connection_name)]
        if self._credentials is None:
            return grpc.insecure_channel(self._address, options)
        return grpc.secure_channel(self._address, self._credentials, options)

    def read_token(self) -> None:
        if (token := self._settings.read_token()) is not None:
            self._metadata = (("authorization", f"Bearer {token}"),)

    def method(
        self, name: str, shape: Shape = "unary_unary", *, wait: bool = True
    ) -> Callable[..., Any]:
        """One attempt at a call. It returns an OpenCall, unless it is unary and waits."""
        if wait and shape == "unary_unary":
            return partial(self._ask, name)
        return self._opener(name, shape)

    def _opener(self, name: str, shape: Shape) -> Callable[..., OpenCall]:
        encode, decode = _codecs(name)
        streams, streams_requests = shape != "unary_unary", shape == "stream_stream"
        send: Any = getattr(self._shared.channel, shape)(
            f"{_SERVICE}/{name}", encode if streams_requests else None, decode
        )
        send = send if streams else send.future

        def attempt(request: Any, timeout: float | None = None) -> OpenCall:
            sent = request if streams_requests else encode(request)  # Before it can be changed.
            return OpenCall(partial(send, sent, seconds_left(timeout), self._metadata), streams)

        return attempt

    def _ask(self, name: str, request: Any, timeout: float | None = None) -> Any:
        timeout = seconds_left(timeout)
        if threading.current_thread() is not threading.main_thread():
            return self._shared.method(name)(request, timeout, self._metadata)
        if not self._is_near:
            return self._opener(name, "unary_unary")(request, timeout).result()
        if (line := self._main) is None:
            line = self._main = _Line(self._open(self._connection_name))
            if self._closed:
                line.channel.close()
        try:
            return line.method(name)(request, timeout, self._metadata)
        except grpc.RpcError:
            raise
        except BaseException:
            self._main = None
            line.channel.close()  # Which cancels the call. No other thread could take its lock.
            raise

    def instance_aside(self, timeout: float) -> str:
        """That of the server that answers a new connection, even with a refusal, if any does."""
        with self._open(secrets.token_hex(8)) as channel:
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
        self._closed = True
        for line in self._shared, self._main:
            if line is not None:
                line.channel.close()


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
