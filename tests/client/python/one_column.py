"""Models and datasets of one column, x, for the tests of a fit's verdict."""

import math

import numpy as np

import gradwire as gw

x, par = gw.column("x"), gw.parameter


def normal(mean, width):
    return gw.exp(-(((x - mean) / width) ** 2) / 2) / (width * math.sqrt(2 * math.pi))


def sample(client, values, **options):
    return client.upload({"x": np.asarray(values, np.float64)}, **options)


def midpoints(client, low, high, count=2000):
    """A sum over it is an integral."""
    edges = np.linspace(low, high, count + 1)
    return sample(client, (edges[1:] + edges[:-1]) / 2, weights=np.diff(edges))


def fitted(client, model, values, mc=None, **options):
    return gw.fit(client.likelihood(model, sample(client, values), mc, **options))


def drawn(rng, count, density, low, high):
    edges = np.linspace(low, high, 20_001)
    area = np.append(0, density((edges[1:] + edges[:-1]) / 2).cumsum())
    return np.interp(rng.random(count), area / area[-1], edges)
