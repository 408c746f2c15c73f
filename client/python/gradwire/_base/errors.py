"""The package's exceptions, and how a failed call becomes one."""

import difflib
import heapq
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import grpc

from gradwire.v1 import error_pb2


@dataclass(frozen=True)
class Diagnostic:
    """A fault that the server found in a kernel.

    Attributes:
        code: A name from error.proto, such as "KIND_MISMATCH". A newer server may send others.
        value: The index of the value at fault, or None.
        message: What is wrong, in words.

    Examples:
        >>> try:
        ...     client.compile(model)
        ... except gw.Error as error:
        ...     print([fault.message for fault in error.diagnostics])
    """

    code: str
    value: int | None
    message: str


class Error(Exception):
    """The base of all gradwire's errors.

    Attributes:
        code: The gRPC status. An error that the client finds has the one that a server would give.
        diagnostics: The faults in a kernel that was refused.
        request_id: The name of the call in the log of the server that refused it.

    Examples:
        >>> try:
        ...     result = gw.fit(nll)
        ... except gw.Error as error:
        ...     print(error.code, error)
    """

    code: grpc.StatusCode = grpc.StatusCode.INTERNAL
    diagnostics: tuple[Diagnostic, ...] = ()
    request_id: str | None = None


class InvalidArgumentError(Error):
    """A mistake in a model, in data or in a point, or the use of something that was closed.

    Examples:
        >>> try:
        ...     model.fix("sigam")
        ... except gw.InvalidArgumentError as error:
        ...     print(error)  # Lists the nearest names.
    """

    code = grpc.StatusCode.INVALID_ARGUMENT


class ResourceExhaustedError(Error):
    """A request is past one of the server's limits, or the server stayed too busy or too full.

    Attributes:
        waiting_may_help: Whether the request would fit once others have ended or let go.

    Examples:
        >>> try:
        ...     data = client.upload({"m": masses})
        ... except gw.ResourceExhaustedError as error:
        ...     print("Try later" if error.waiting_may_help else error)
    """

    code = grpc.StatusCode.RESOURCE_EXHAUSTED
    waiting_may_help: bool = False


class UnavailableError(Error):
    """The server cannot be started or reached.

    Examples:
        >>> try:
        ...     client = gw.connect(address)
        ... except gw.UnavailableError:
        ...     client = gw.local()
    """

    code = grpc.StatusCode.UNAVAILABLE


class AuthenticationError(UnavailableError):
    """The server refuses this client's token, or this client does not trust the server.

    Examples:
        >>> try:
        ...     client = gw.connect(address)
        ... except gw.AuthenticationError:
        ...     print("Ask the server's operator for a new token")
    """

    code = grpc.StatusCode.UNAUTHENTICATED


class DeadlineExceededError(UnavailableError):
    """There was no answer within a `gw.deadline`.

    Examples:
        >>> try:
        ...     with gw.deadline(30):
        ...         result = gw.fit(nll)
        ... except gw.DeadlineExceededError:
        ...     result = None
    """

    code = grpc.StatusCode.DEADLINE_EXCEEDED


class LoadBalancerError(UnavailableError):
    """Something between this client and the servers sends its calls to different ones.

    Examples:
        >>> try:
        ...     result = gw.fit(nll)
        ... except gw.LoadBalancerError:
        ...     print("Connect to a list of the replicas themselves")
    """

    code = grpc.StatusCode.FAILED_PRECONDITION


class DataChangedError(Error):
    """A dataset had to be sent again, and its arrays or files no longer hold what was uploaded.

    Examples:
        >>> try:
        ...     result.profile("mean")
        ... except gw.DataChangedError:
        ...     print("Upload the events and fit again")
    """

    code = grpc.StatusCode.DATA_LOSS


_CLASSES = {cls.code: cls for cls in Error.__subclasses__() + UnavailableError.__subclasses__()}
del _CLASSES[LoadBalancerError.code]  # Only a client can tell.


class CallFailure(grpc.RpcError):
    """A failed call that grpcio has made no exception for. It never reaches a user."""

    def __init__(self, code: grpc.StatusCode, details: str, metadata: Any = ()) -> None:
        super().__init__(code, details, metadata)

    def code(self) -> grpc.StatusCode:
        code: grpc.StatusCode = self.args[0]
        return code

    def details(self) -> str:
        return str(self.args[1])

    def trailing_metadata(self) -> Any:
        return self.args[2]


def detail_of(failure: grpc.RpcError) -> error_pb2.ErrorDetail:
    """Returns what the server attached to a failure, or what little gRPC itself tells."""
    for entry in failure.trailing_metadata() or ():
        if entry.key == "gradwire-error-bin":
            return error_pb2.ErrorDetail.FromString(entry.value)
    # A server's gRPC resets calls with HTTP/2's ENHANCE_YOUR_CALM while its buffers are full.
    buffers_full = "RST_STREAM with error code 11" in (failure.details() or "")
    return error_pb2.ErrorDetail(waiting_may_help=buffers_full, too_many_calls=buffers_full)


def waiting_may_help(failure: grpc.RpcError) -> bool:
    exhausted = failure.code() == grpc.StatusCode.RESOURCE_EXHAUSTED
    return exhausted and detail_of(failure).waiting_may_help


def from_code(code: grpc.StatusCode, message: str) -> Error:
    error = _CLASSES.get(code, Error)(message)
    error.code = code
    return error


def from_failure(failure: grpc.RpcError, context: str = "") -> Error:
    detail = detail_of(failure)
    message = context + (failure.details() or "the call failed")
    if detail.request_id:
        message += f" (request {detail.request_id})"
    error = from_code(failure.code(), message)
    error.request_id = detail.request_id or None
    error.diagnostics = tuple(map(_diagnostic, detail.diagnostics))
    if isinstance(error, ResourceExhaustedError):
        error.waiting_may_help = detail.waiting_may_help
    return error


def _diagnostic(sent: error_pb2.Diagnostic) -> Diagnostic:
    known = sent.code in error_pb2.DiagnosticCode.values()
    code = error_pb2.DiagnosticCode.Name(sent.code) if known else str(sent.code)
    value = sent.value if sent.HasField("value") else None
    return Diagnostic(code.removeprefix("DIAGNOSTIC_CODE_"), value, sent.message)


def unknown_name(role: str, name: object, known: Iterable[object]) -> InvalidArgumentError:
    """An error for a name that is not among `known`, which lists the nearest that are."""

    def likeness(other: str) -> tuple[float, str]:
        pair = str(name).casefold(), other.casefold()
        return difflib.SequenceMatcher(None, *pair).ratio(), other

    nearest = heapq.nlargest(5, map(str, known), key=likeness)
    advice = f"the nearest are {', '.join(map(repr, nearest))}" if nearest else "there are none"
    return InvalidArgumentError(f"there is no {role} {name!r}; {advice}")


def check_name(role: str, name: object) -> str:
    if isinstance(name, str) and name and not any("\ud800" <= c <= "\udfff" for c in name):
        return str(name)
    raise InvalidArgumentError(f"a {role}'s name must be non-empty Unicode text, but is {name!r}")
