"""The entry points: a client of a shared server, or of a private one."""

from __future__ import annotations

import threading
from collections.abc import Iterable, Mapping, Sequence
from numbers import Integral
from typing import Any, Literal

from numpy.typing import ArrayLike

from gradwire._base.errors import InvalidArgumentError
from gradwire._calls.shard_uploads import checked_shard_count
from gradwire._calls.shards import upload_shards
from gradwire._calls.upload_planning import Unset, plan_upload
from gradwire._handles.background import subtracted
from gradwire._handles.dataset import Dataset, Family
from gradwire._handles.generating import generate
from gradwire._handles.kernel import Kernel, Summand, use_message
from gradwire._handles.phase_space import phase_space
from gradwire._likelihood.binned import binned_part, template_part
from gradwire._likelihood.likelihood import Likelihood
from gradwire._likelihood.parts import SamplePart
from gradwire._likelihood.refinement import ready
from gradwire._model.expression import Expression, Operand
from gradwire._model.lowering import GradientKernel, Model
from gradwire._model.points import Point
from gradwire._transport.cluster import Cluster, private_cluster
from gradwire._transport.connection_settings import (
    PATIENCE_SECONDS,
    SILENCE_SECONDS,
    ConnectionSettings,
    FilePath,
    switch,
    tls_settings,
    token_settings,
)
from gradwire._transport.copies import shared_cluster
from gradwire._transport.waiting import deadline
from gradwire.v1 import service_pb2

_CLOSE_SECONDS = 5.0


class Client:
    """A connection to a server or to replicas. `gw.connect` and `gw.local` make one. Thread-safe.

    It pickles as its settings, with any token that is not in a file. The copy connects when it is
    first used, so a scheduler that only passes it on needs no way to the servers. Copies in one
    process share a connection.

    Examples:
        >>> with gw.local() as client: print(client.status().backend)
    """

    def __init__(self, source: Cluster | ConnectionSettings) -> None:
        self._opened = source if isinstance(source, Cluster) else None
        self._settings = source.settings if isinstance(source, Cluster) else source
        self._opening = threading.Lock()
        self._closed = False
        self._is_copy = self._opened is None
        self._datasets = Family()

    @property
    def _cluster(self) -> Cluster:
        with self._opening:
            if (cluster := self._opened) is None:
                if self._closed:
                    raise InvalidArgumentError("the client is closed")
                cluster = self._opened = shared_cluster(self._settings)
            return cluster

    @property
    def address(self) -> str:
        """As it was given. Several are joined by commas."""
        return ",".join(self._settings.addresses)

    @property
    def replicas(self) -> dict[str, bool]:
        """Each server's address, and whether it is in use: one that stops answering is not."""
        return self._cluster.in_use

    def compile(
        self,
        model: Model,
        *,
        summand: Summand | None = None,
        gradient: bool = False,
        hessian: bool = False,
    ) -> Kernel:
        """Sends a model to the server, and compiles it for one use. Other uses compile when they
        are first called.

        Args:
            model: An expression, a dict of them by name, or a `gw.gradient_kernel`.
            summand: "value" or "log" for a sum over events. By default it is for each event's
                result.
            gradient: Whether that use has first derivatives.
            hessian: Whether it has second derivatives too. Only a sum has them.

        Examples:
            >>> kernel = client.compile(model)
        """
        return Kernel(self._cluster, model, [use_message(summand, gradient, hessian)])

    def upload(
        self,
        source: object,
        *,
        weights: ArrayLike | str | Unset | None = Unset.UNSET,
        counts: ArrayLike | str | None = None,
        exact: bool | None = None,
        generated: int | None = None,
        model: Expression | Kernel | Sequence[Expression | Kernel] | None = None,
        columns: Iterable[str] | None = None,
        tree: str | None = None,
        progress: bool | None = None,
        shards: int | None = None,
    ) -> Dataset:
        """Puts events on the server. Leave their source unchanged while the dataset is in use.

        Args:
            source: A dict of arrays, a path, a glob, a data frame, an Arrow table, or a list of
                these.
            weights: An array, a column's name or None. It must be given if the source has a column
                named "weight".
            counts: Takes the place of `weights` where each row stands for that many events, as in a
                histogram.
            exact: Whether a simulation is a quadrature rule, which has no noise. By default a fit
                judges by its spacing.
            generated: How many events a simulation had before its acceptance.
            model: An expression, a kernel or a list of them. Only the columns that they read are
                sent.
            columns: More columns to send. With neither this nor `model`, all that can be are sent.
            tree: The tree to read, if a ROOT file has several.
            progress: Turns the bar on or off. By default a long upload shows one on a terminal.
            shards: Into how many pieces to cut the events for replicas. By default their number
                decides.

        Examples:
            >>> data = client.upload("data.root", model=model, weights="sweight")
        """
        shards = checked_shard_count(shards)
        if exact is not None and not isinstance(exact, bool):
            raise InvalidArgumentError(f"exact must be True, False or None but is {exact!r:.80}")
        if generated is not None and not isinstance(generated, Integral):
            raise InvalidArgumentError(f"generated must be a whole number but is {generated!r:.80}")
        if counts is not None:
            if weights is not None and weights is not Unset.UNSET:
                raise InvalidArgumentError("give weights or counts, but not both")
            weights = counts
        origin = plan_upload(source, weights, model, columns, tree, progress)
        cluster = self._cluster
        pieces = upload_shards(cluster, origin, shards)
        dataset = Dataset(cluster, pieces, origin, origin.id, self._datasets)
        dataset._declare(counts=counts is not None, exact=exact, generated=generated)
        return dataset

    def likelihood(
        self,
        model: Operand | GradientKernel,
        data: Dataset,
        mc: Dataset | None = None,
        *,
        extended: bool = False,
        background: Dataset | None = None,
    ) -> Likelihood:
        """The negative log-likelihood of a real intensity I.

        With S = sum(w I) over `mc`, it is -sum(w ln I) + sum(w) ln S over `data`, or
        S - sum(w ln I) if `extended`. With no `mc`, S is the integral of `model` over the ranges of
        its observables. If it has none, the likelihood is -sum(w ln I), and I must be normalised.

        `background` has events that are subtracted from the data. Their weights add up to the
        background that the data hold.

        Examples:
            >>> nll = client.likelihood(model, data, mc, extended=True, background=sidebands)
        """
        cluster = self._cluster
        if background is not None:
            data = subtracted(cluster, data, background, model)
        part = SamplePart.of_intensity(cluster, model, data, mc, extended)
        return Likelihood(cluster, [ready(part)])

    def binned_likelihood(
        self,
        model: Operand,
        counts: Any,
        edges: Any = None,
        *,
        extended: bool = False,
        axes: Sequence[Expression | str] | None = None,
    ) -> Likelihood:
        """The likelihood of a histogram, with `model` integrated over each bin.

        `counts` is an array with its `edges`, what `numpy.histogram` returns, or a `hist` or ROOT
        histogram, which may be weighted. If `extended`, the model's integral is the yield. With
        several `axes`, list their observables, unless the histogram names them.

        Examples:
            >>> client.binned_likelihood(model, counts, edges, extended=True)
        """
        cluster = self._cluster
        part = binned_part(cluster, model, counts, edges, extended, axes)
        return Likelihood(cluster, [ready(part)])

    def template_likelihood(
        self, counts: Any, templates: Mapping[Any, Any], edges: Any = None
    ) -> Likelihood:
        """The likelihood of a histogram that is a sum of templates, with their own errors.

        `counts` and `edges` are as for `binned_likelihood`. `templates` has a histogram of
        simulated events for each yield, which is a new parameter's name or an expression.

        Examples:
            >>> client.template_likelihood(counts, {"ns": signal_counts, "nb": background_counts})
        """
        cluster = self._cluster
        return Likelihood(cluster, [template_part(cluster, counts, templates, edges)])

    def generate(
        self,
        model: Operand,
        count: int,
        *,
        seed: int | None = None,
        point: Point = None,
        conditional: Dataset | None = None,
    ) -> Dataset:
        """`count` events that the server draws from a model of observables, at `point`.

        That is by default the start values. If the model reads plain columns, each event takes
        them from a random row of `conditional`. The same `seed` gives the same events.

        Examples:
            >>> toy = client.generate(f * signal + (1 - f) * background, 100_000, seed=1)
        """
        return generate(self._cluster, self._datasets, model, count, seed, point, conditional)

    def phase_space(
        self, mass: float, daughters: Mapping[str, float], count: int, *, seed: int | None = None
    ) -> Dataset:
        """Generates decays at rest, evenly in phase space.

        Args:
            mass: That of the parent.
            daughters: The mass of each, by name. `FourVector.from_columns(name)` reads its
                momentum.
            count: How many decays.
            seed: The same seed gives the same events.

        Examples:
            >>> mc = client.phase_space(1.865, {"K": 0.494, "a": 0.140, "b": 0.140}, 1_000_000)
        """
        return phase_space(self._cluster, self._datasets, mass, daughters, count, seed)

    def least_squares(self, residual: Operand | GradientKernel, data: Dataset) -> Likelihood:
        """Half the sum of w * residual**2 over `data`, as a likelihood.

        Divide each residual by its measurement's error, as in `(y - a * x) / sigma`. The fit's
        errors are then those of a chi-square fit.

        Examples:
            >>> nll = client.least_squares((y - a * x) / sigma, data=points)
        """
        cluster = self._cluster
        return Likelihood(cluster, [SamplePart.of_residual(cluster, residual, data)])

    def status(self) -> service_pb2.StatusResponse:
        """A server's version, backend, devices and limits, and our tenant's use of it.

        Examples:
            >>> print(client.status().backend)
        """
        return self._cluster.call(lambda server: server.status(service_pb2.StatusRequest()))

    def statuses(self) -> dict[str, service_pb2.StatusResponse]:
        """The `status` of each replica that is up, by its address.

        Examples:
            >>> versions = {name: own.version for name, own in client.statuses().items()}
        """
        return self._cluster.ask_all("Status", service_pb2.StatusRequest())

    def close(self) -> None:
        """Releases this client's datasets, and stops its server if that is private.

        Examples:
            >>> client.close()
        """
        self._closed = True
        if (cluster := self._opened) is None:
            return
        if self._is_copy:
            self._opened = None
            self._datasets.close()
            with deadline(_CLOSE_SECONDS):  # Or a frozen server costs that much for each.
                cluster.flush_releases()
        else:
            cluster.close()

    def __enter__(self) -> Client:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __reduce__(self) -> tuple[type[Client], tuple[ConnectionSettings]]:
        return Client, (self._settings,)

    def __repr__(self) -> str:
        return f"<gradwire.Client of {self.address}>"


def connect(
    address: str | Iterable[str],
    *,
    token: str | None = None,
    token_file: FilePath | None = None,
    tls: bool | None = None,
    tls_ca: FilePath | None = None,
    tls_cert: FilePath | None = None,
    tls_key: FilePath | None = None,
    allow_plaintext_token: bool | None = None,
    reconnect_timeout: float = PATIENCE_SECONDS,
    overload_timeout: float = PATIENCE_SECONDS,
    replica_timeout: float = SILENCE_SECONDS,
) -> Client:
    """Connects to a server or to replicas, and fails at once if that is not possible.

    An option for tokens or TLS that is left out is read from its variable, such as
    GRADWIRE_TOKEN.

    Args:
        address: "host:port" or "unix:/path". With a list, or a name that has several addresses,
            datasets are spread over those replicas. One that is down at the start gets a warning.
        token: Says who is calling.
        token_file: A file that holds the token.
        tls: Encrypts the connection, as any of the next three does.
        tls_ca: A PEM file to check the server by.
        tls_cert: A PEM file with our certificate, for mutual TLS.
        tls_key: A PEM file with its key.
        allow_plaintext_token: Lets a token leave this machine without TLS.
        reconnect_timeout: How many seconds a call waits for a server that has gone.
        overload_timeout: How many seconds it waits for one that is too busy or too full.
        replica_timeout: After how many seconds of silence a replica is left out, until it answers
            again.

    Examples:
        >>> client = gw.connect("fits.example.org:50051", tls=True, token_file="~/token")
    """
    listed = isinstance(address, Iterable) and not isinstance(address, str | bytes)
    settings = ConnectionSettings(
        tuple(address) if listed else address,  # type: ignore[arg-type]
        *token_settings(token, token_file),
        tls=tls_settings(tls, tls_ca, tls_cert, tls_key),
        allow_plaintext_token=bool(switch("allow_plaintext_token", allow_plaintext_token)),
        reconnect_timeout=reconnect_timeout,
        overload_timeout=overload_timeout,
        replica_timeout=replica_timeout,
    )
    return Client(Cluster(settings))


def local(
    *,
    threads: int | None = None,
    backend: Literal["auto", "cuda", "cpu", "reference"] = "auto",
) -> Client:
    """Starts a private server, which ends with the client or with this process.

    Args:
        threads: How many threads compute. By default there is one for each core.
        backend: "cuda", "cpu", or the slow interpreter "reference". "auto" takes the fastest that
            works.

    Examples:
        >>> client = gw.local(threads=4)
    """
    flags = [f"--backend={backend}", *([] if threads is None else [f"--threads={threads}"])]
    return Client(private_cluster(flags))
