"""Datasets that the server draws from a model."""

from __future__ import annotations

import secrets
from collections.abc import Iterable, Sequence

import numpy as np

from gradwire._base.errors import Error, InvalidArgumentError
from gradwire._calls.likelihoods import SentLikelihood
from gradwire._calls.recipes import Generation
from gradwire._calls.shards import Shard, release_shards
from gradwire._handles.dataset import (
    Dataset,
    Family,
    Nature,
    check_columns,
    check_usable,
    locate_rows,
)
from gradwire._handles.kernel import Kernel
from gradwire._handles.likelihood_writer import LikelihoodWriter
from gradwire._handles.rules import exact_rows, with_rules
from gradwire._model.expression import REAL, Expression, Operand, as_intensity, floating
from gradwire._model.integration import is_one, total
from gradwire._model.observables import Observable, observables_of
from gradwire._model.points import ParameterSpace, Point
from gradwire._model.quadrature import columns_read
from gradwire._transport.cluster import Cluster
from gradwire.v1 import fit_pb2, service_pb2


def generate(
    cluster: Cluster,
    family: Family,
    given: Operand,
    count: int,
    seed: int | None,
    point: Point,
    conditional: Dataset | None,
) -> Dataset:
    model = floating("generate", as_intensity(given), REAL)
    if not (observables := observables_of(model)):
        raise InvalidArgumentError(
            "generate needs a model of gw.observable, whose ranges it draws from; mc.sample draws "
            "from a simulation"
        )
    plain = sorted(columns_read(model).difference(observables))
    if plain and conditional is None:
        raise InvalidArgumentError(
            f"the model reads the plain column {plain[0]!r}, so it needs conditional=, a dataset "
            "to take that from"
        )
    if conditional is not None:
        check_usable(conditional, cluster)
        check_columns(conditional, plain, "conditional")
    recipe = new_recipe(count, seed)
    try:
        density = with_rules(
            model if is_one(whole := total(model)) else model / whole, cluster, None
        )
    except InvalidArgumentError:  # The integral is only a check, unless it differs between events.
        if plain:
            raise
        density, recipe.unnormalised = model, True
    return draw(cluster, family, density, observables.values(), recipe, point, conditional)


def draw(
    cluster: Cluster,
    family: Family,
    density: Expression,
    observables: Iterable[Observable],
    recipe: service_pb2.Generate,
    point: Point = None,
    conditional: Dataset | None = None,
) -> Dataset:
    kernel = Kernel(cluster, density, None)
    writer = LikelihoodWriter(kernel.parameters)
    source = exact_rows(cluster, {"@none": np.zeros(1)}) if conditional is None else conditional
    writer.add_part(fit_pb2.PART_FORM_DENSITY, 1, kernel, source, None, observables)
    recipe.values.extend(true_values(kernel._space, point))
    return generated(writer.sent(cluster), list(writer.handles), recipe, family)


def sample(mc: Dataset, given: Operand, count: int, seed: int | None, point: Point) -> Dataset:
    check_usable(mc, mc._cluster)
    recipe = new_recipe(count, seed)
    kernel = Kernel(mc._cluster, floating("sample", as_intensity(given), REAL), None)
    check_columns(mc, kernel.column_names)
    writer = LikelihoodWriter(kernel.parameters)
    writer.add_part(fit_pb2.PART_FORM_NORMALISED, 1, kernel, mc, mc)
    recipe.values.extend(true_values(kernel._space, point))
    recipe.distinct = True
    return generated(writer.sent(mc._cluster), list(writer.handles), recipe, mc._family)


def generated(
    sent: SentLikelihood, read: Sequence[Dataset], recipe: service_pb2.Generate, family: Family
) -> Dataset:
    """`recipe` has all but its likelihood, which reads those datasets."""
    cluster, sources = sent.inputs.cluster, sent.inputs.shards
    require_toys(cluster)
    recipe.likelihood.CopyFrom(sent.message)
    for dataset in recipe.likelihood.datasets:
        for each in dataset.shards:
            each.dataset.ClearField("hold")
    origin = Generation(recipe, sent.inputs.kernels, [source.recipe for source in sources])
    # It is made where the largest of its sources is.
    shard = Shard(cluster, origin, 0, max(sources, key=lambda s: s.info.row_count).slot)
    try:
        cluster.flush_releases()  # What the user has dropped may be in the way.
        shard.home()
    except BaseException as error:
        release_shards([shard])
        if isinstance(error, Error):
            locate_rows(error, read)
        raise
    made = Dataset(cluster, [shard], origin, origin.id, family)
    made._nature = Nature(made.weighted, None if made.weighted else False, made.weight_sum)
    return made


def new_recipe(count: int, seed: int | None) -> service_pb2.Generate:
    wanted = fit_pb2.Draw(seed=checked_seed(seed))
    return service_pb2.Generate(count=checked_count("count", count, 0), draw=wanted)


def true_values(space: ParameterSpace, point: Point) -> list[float]:
    """Of all the parameters, free and fixed, in their order."""
    resolved = space.one(point, "the true point")
    named = dict(zip(space.names, resolved.free[0].tolist(), strict=True))
    named.update(zip(space.fixed_names, resolved.fixed, strict=True))
    return [named[parameter.name] for parameter in space.parameters]


def checked_count(name: str, given: object, least: int, most: int = 2**62) -> int:
    if isinstance(given, bool) or not isinstance(given, int | np.integer):
        raise InvalidArgumentError(f"{name} must be a whole number but is {given!r:.80}")
    if not least <= int(given) <= most:
        raise InvalidArgumentError(f"{name} must be from {least} to {most} but is {given}")
    return int(given)


def checked_seed(seed: int | None) -> int:
    """None gives a random one."""
    return secrets.randbits(32) if seed is None else checked_count("seed", seed, 0, 2**64 - 1)


def require_toys(cluster: Cluster) -> None:
    cluster.require("toys", "this server is too old for toys, limits and contours; upgrade it")
