"""A kernel of the length that the default limits promise."""

import numpy as np
import pytest

from raw_service import product_kernel, term, value


def test_chain_of_200000_operations_works_by_default(service):
    """From v = a x, each link makes v into decay * v + a x. No pass may recurse along it."""
    links, decay, xs = 100_000, 0.99999, np.linspace(0.1, 1, 20)
    values, last = [value("REAL_CONSTANT", real_constant=decay)], 2
    for product in range(4, 4 + 2 * links, 2):
        values += [value("MUL", last, 3), value("ADD", product, 2)]
        last = product + 1
    use = {"summand": "SUMMAND_LOG", "derivatives": "DERIVATIVES_GRADIENT"}
    kernel = product_kernel(*values, scalar={"root": last})
    kernel_id = service.call("Compile", {"kernel": kernel, "uses": [use]}).kernel_id
    result = service.sum(term(kernel_id, service.upload(xs).id, **use))[0].points[0]

    series = (1 - decay ** (links + 1)) / (1 - decay)
    assert result.value == pytest.approx(np.log(2 * xs * series).sum(), rel=1e-10)
    assert result.gradient == pytest.approx([len(xs) / 2], rel=1e-10)
