"""Tags name the components of a model, and a projection keeps some of them.

The rule is laddu's: an outermost tagged part stays whole if it has any of the chosen tags, and is
zero if it has none. A gw.integral is left whole, so a component is normalised as the model is.
"""

from collections.abc import Callable, Iterable, Mapping
from typing import TypeAlias

from gradwire._base.errors import InvalidArgumentError, check_name, unknown_name
from gradwire._model import functions as f
from gradwire._model.expression import Expression, constant
from gradwire._model.graph import rewrite, walk
from gradwire._model.linear_algebra import matrix, vector

Components: TypeAlias = Iterable[str] | Mapping[str, str | Iterable[str]] | None

_OPAQUE = {"tagged", "integral"}


def tagged(value: Expression, tags: Iterable[str]) -> Expression:
    names = [check_name("tag", tag) for tag in tags]
    if not names:
        raise InvalidArgumentError("tagged: it needs at least one tag")
    if value._operation == "tagged":  # More tags for the same part, not a part within a part.
        names, (value,) = [*value._attribute, *names], value._operands
    return Expression("tagged", (value,), value.kind, value.shape, tuple(dict.fromkeys(names)))


def tags_of(model: Expression, *, outermost: bool = False) -> tuple[str, ...]:
    """With `outermost`, only the tags that can make a difference to a projection."""
    nodes = walk(model, stop_at=_OPAQUE if outermost else ())
    return tuple(dict.fromkeys(t for n in nodes if n._operation == "tagged" for t in n._attribute))


def project(model: Expression, tags: str | Iterable[str]) -> Expression:
    chosen = _known(model, [tags] if isinstance(tags, str) else tags)

    def change(node: Expression) -> Expression:
        dropped = node._operation == "tagged" and chosen.isdisjoint(node._attribute)
        return _zero_like(node) if dropped else node

    return rewrite([model], change, stop_at=_OPAQUE)[0]


def switched(model: Expression, keep: Mapping[str, Expression]) -> Expression:
    """Equals `model.project` of the tags whose `keep` is 1. The others are 0, or not in `keep`.

    It multiplies, so that sums still factorise. A part that is switched off must be finite.
    """
    _known(model, keep)

    def change(node: Expression) -> Expression:
        if node._operation != "tagged":
            return node
        switches = [keep[tag] for tag in node._attribute if tag in keep]
        if not switches:
            return _zero_like(node)
        on = switches[0] if len(switches) == 1 else 1 - f.mul(*(1 - s for s in switches))
        if node.kind == "bool":
            return node & (on != 0)
        return node * (f.to_int(on) if node.kind == "int" else on)

    return rewrite([model], change, stop_at=_OPAQUE)[0]


def only(model: Expression, tags: set[str]) -> Expression:
    """`model.project(tags)`, with no term that is 0."""
    return _scaled(model, lambda own: not tags.isdisjoint(own))


def scaled_parts(model: Expression, factors: Mapping[str, int]) -> Expression:
    """With each outermost tagged part times the factor of its first tag, and no term that is 0."""
    return _scaled(model, lambda own: factors[own[0]])


def _scaled(model: Expression, factor_of: Callable[[tuple[str, ...]], int]) -> Expression:
    zeros: set[int] = set()
    kept = []  # An id is unique only while its object lives.

    def zero(like: Expression) -> Expression:
        kept.append(made := _zero_like(like))
        zeros.add(id(made))
        return made

    def change(node: Expression) -> Expression:
        if node._operation == "tagged":
            factor = factor_of(node._attribute)
            return zero(node) if factor == 0 else node if factor == 1 else -node
        others = [operand for operand in node._operands if id(operand) not in zeros]
        if len(others) == len(node._operands) or node._operation not in ("add", "mul"):
            return node
        if node._operation == "mul" or not others:
            return zero(node)
        rest = others[0] if len(others) == 1 else f.add(*others)
        return rest if (rest.kind, rest.shape) == (node.kind, node.shape) else node

    return rewrite([model], change, stop_at=_OPAQUE)[0]


def component_tags(model: Expression, components: Components) -> dict[str, set[str]]:
    """The tags of each component, from a list of tags or a dict. None gives one for each tag."""
    outermost = tags_of(model, outermost=True)
    if components is None or isinstance(components, str):
        components = outermost if components is None else [components]
    if not isinstance(components, Iterable):
        raise InvalidArgumentError(f"components must be a list or a dict but is {components!r:.80}")
    named = components if isinstance(components, Mapping) else {tag: tag for tag in components}
    groups = {}
    for name, given in named.items():
        tags = (
            list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
        )
        for tag in tags:
            if tag in outermost:
                continue
            if tag in tags_of(model):
                raise InvalidArgumentError(
                    f"tag {tag!r} lies inside another tagged part, so it is no component"
                )
            raise unknown_name("tag", tag, outermost)
        groups[check_name("component", name)] = set(tags)
    return groups


def _known(model: Expression, tags: Iterable[str]) -> set[str]:
    if not isinstance(tags, Iterable):
        raise InvalidArgumentError(f"expected a tag or a list of tags, but got {tags!r:.80}")
    known = dict.fromkeys(tags_of(model))
    chosen = [check_name("tag", tag) for tag in tags]
    for tag in chosen:
        if tag not in known:
            raise unknown_name("tag", tag, known)
    return set(chosen)


def _zero_like(value: Expression) -> Expression:
    zero = constant({"real": 0.0, "int": 0, "bool": False}.get(value.kind, 0j))
    if value.kind == "vector":
        return vector([zero] * value.shape[0])
    if value.kind == "matrix":
        return matrix([[zero] * value.shape[1]] * value.shape[0])
    return zero
