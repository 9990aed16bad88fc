"""Measuring how far one array is from another."""

from opweld import _core
from opweld._arrays import Array, Exchange
from opweld._core import Comparison


def compare(found: Array, expected: Array, *, atol: float = 0, rtol: float = 0) -> Comparison:
    """Compares arrays of one shape, of any types and on any devices.

    An element matches if `|found - expected| <= atol + rtol * |expected|`. For two arrays of
    integers only `atol` counts. NaN matches nothing, and an infinity only itself.
    """
    exchange = Exchange([found, expected])
    tensors = exchange.take("found", found), exchange.take("expected", expected)
    return _core.compare(*tensors, atol, rtol, exchange.stream)
