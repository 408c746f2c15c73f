"""Groups the factors of SymPy's products as a physicist would have written them.

SymPy flattens a product, and sorts its factors by their form. A line shape then falls apart into
pieces that are scattered among couplings and angles, and no two products share a step. Factors that
always occur together are multiplied once here, and each product starts from its rarest factors.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterable

from gradwire._model import functions as fn
from gradwire._model.expression import Expression
from gradwire._model.graph import rewrite, walk


def _with_sign_outside(node: Expression) -> Expression:
    """Takes the minus signs out of the operands of a whole power or a product."""
    signs = [operand._operation == "neg" for operand in node._operands]
    if node._operation not in ("integer_power", "mul") or not any(signs):
        return node
    bare = tuple(
        o._operands[0] if sign else o for o, sign in zip(node._operands, signs, strict=True)
    )
    made = Expression(node._operation, bare, node.kind, node.shape, node._attribute)
    count = sum(signs) if node._operation == "mul" else node._attribute
    return -made if count % 2 else made


def _shared(root: Expression) -> Expression:
    """With one node for all that are equal."""
    known: dict[Hashable, Expression] = {}

    def share(node: Expression) -> Expression:
        # A number goes by its text, which tells -0.0 from 0.0.
        detail = node._attribute
        detail = repr(detail) if isinstance(detail, int | float | complex) else id(detail)
        return known.setdefault((node._operation, tuple(map(id, node._operands)), detail), node)

    return rewrite([root], share)[0]


def regrouped(root: Expression, given: Iterable[Expression]) -> Expression:
    """`given` are the user's own parts of it. The signs of their zeros may pick a side of a cut."""
    if any(
        node._operation in ("sqrt", "log", "pow", "arg") and node._operands[0].kind == "complex"
        for node in walk(*given)
    ):
        return root
    root = _shared(rewrite([root], _with_sign_outside)[0])
    products = [node for node in walk(root) if node._operation == "mul" and node.kind == "complex"]
    users: dict[int, list[int]] = defaultdict(list)
    for place, product in enumerate(products):
        for factor in product._operands:
            users[id(factor)].append(place)
    # Factors with the same number have the same products, and all read a free parameter or none do.
    floats: set[int] = set()
    numbers: dict[Hashable, int] = {}
    group_of: dict[int, tuple[int, int]] = {}
    for node in walk(root):
        is_free = node._operation == "parameter" and not node._attribute.fixed
        if is_free or any(id(operand) in floats for operand in node._operands):
            floats.add(id(node))
        if own := users.get(id(node)):
            key = id(node) in floats, tuple(own)
            group_of[id(node)] = len(own), numbers.setdefault(key, len(numbers))
    # A rewrite meets the products in the order of a walk, but with new operands.
    plans = iter([group_of[id(factor)] for factor in product._operands] for product in products)

    def regroup(node: Expression) -> Expression:
        if node._operation != "mul" or node.kind != "complex":
            return node
        groups = defaultdict(list)
        for group, factor in zip(next(plans), node._operands, strict=True):
            groups[group].append(factor)
        joined = [own[0] if len(own) == 1 else fn.mul(*own) for _, own in sorted(groups.items())]
        reals = [factor for factor in joined if factor.kind == "real"]
        product, *others = [factor for factor in joined if factor.kind != "real"]
        for factor in [*others, fn.mul(*reals)] if reals else others:
            product = product * factor
        return product

    return rewrite([root], regroup)[0]
