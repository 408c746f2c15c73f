"""The entry points: a client of a shared server, or of a private one."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Literal

from numpy.typing import ArrayLike

from gradwire._connection import Connection
from gradwire._dataset import Dataset
from gradwire._errors import InvalidArgumentError
from gradwire._expression import Expression, Operand
from gradwire._files.planning import Unset, plan_upload
from gradwire._kernel import Kernel, Summand, use_message
from gradwire._likelihood import Likelihood
from gradwire._lowering import GradientKernel, Model
from gradwire._private_server import PrivateServer
from gradwire.v1 import service_pb2

_RECONNECT_SECONDS = 60.0


class Client:
    """A connection to a server. `gw.connect` and `gw.local` make one. Thread-safe."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    @property
    def address(self) -> str:
        return self._connection.address

    def compile(
        self,
        model: Model,
        *,
        summand: Summand | None = None,
        gradient: bool = False,
        hessian: bool = False,
    ) -> Kernel:
        """Compiles an expression, a dict of them (a cache kernel), or a `gw.gradient_kernel`.

        Each use of a kernel has its own code. The options pick the one to compile now: per-event
        results, or with `summand` a sum of values or logarithms. The rest compile when called.
        """
        return Kernel(self._connection, model, [use_message(summand, gradient, hessian)])

    def upload(
        self,
        source: object,
        *,
        weights: ArrayLike | str | Unset | None = Unset.UNSET,
        model: Expression | Kernel | Sequence[Expression | Kernel] | None = None,
        columns: Iterable[str] | None = None,
        tree: str | None = None,
        progress: bool | None = None,
    ) -> Dataset:
        """Puts events on the server. Leave their source unchanged while the dataset is in use.

        `source` is a dict of arrays, a path, a glob, a data frame, an Arrow table or a list of
        these. Only what `model` reads and `columns` names is sent, or else all that can be.
        `weights` is an array, a column's name or None, and must be given if a file or a table has a
        column named "weight". `tree` chooses among a ROOT file's trees. `progress` turns the bar on
        or off; by default a long upload shows one on a terminal.
        """
        connection = self._connection
        recipe = plan_upload(source, weights, model, columns, tree, progress)
        return Dataset(connection, recipe, lambda hold: recipe.send(connection, hold))

    def likelihood(
        self,
        model: Operand | GradientKernel,
        data: Dataset,
        mc: Dataset | None = None,
        *,
        extended: bool = False,
    ) -> Likelihood:
        """The negative log-likelihood of a real intensity I.

        With S = sum(w I) over `mc`, it is -sum(w ln I) + sum(w) ln S over `data`, or
        S - sum(w ln I) if `extended`. With no `mc` it is -sum(w ln I), and I must be normalised.
        """
        return Likelihood(self._connection, model, data, mc, extended)

    def status(self) -> service_pb2.StatusResponse:
        """The server's version, backend, devices, memory, cache and limits: see service.proto."""
        return self._connection.call(lambda: self._connection.status(service_pb2.StatusRequest()))

    def close(self) -> None:
        """Releases this client's datasets, and stops its server if that is private."""
        self._connection.close()

    def __enter__(self) -> Client:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<gradwire.Client of {self.address}>"


def connect(address: str, *, reconnect_timeout: float = _RECONNECT_SECONDS) -> Client:
    """Connects to "host:port" or "unix:/path", and fails at once if nothing listens there.

    If the server goes away later, a call waits `reconnect_timeout` seconds for it to come back.
    """
    if not isinstance(address, str) or not address:
        raise InvalidArgumentError(f"expected 'host:port' or 'unix:/path' but got {address!r}")
    if not isinstance(reconnect_timeout, int | float) or not reconnect_timeout >= 0:
        raise InvalidArgumentError(
            f"reconnect_timeout must be seconds but is {reconnect_timeout!r}"
        )
    return Client(Connection(address, reconnect_timeout))


def local(
    *,
    threads: int | None = None,
    backend: Literal["auto", "cuda", "cpu", "reference"] = "auto",
) -> Client:
    """Starts a private server, which ends with the client or with this process."""
    flags = [f"--backend={backend}", *([] if threads is None else [f"--threads={threads}"])]
    server = PrivateServer(flags)
    return Client(Connection(server.address, _RECONNECT_SECONDS, server))
