"""fp32 GEMMs and convolutions lose nothing to the tensor cores."""

import math

import pytest
import torch
from support import needs_gpu, needs_hopper, relative_error
from torch.nn import functional

import opweld
from opweld import ops

pytestmark = [needs_gpu, needs_hopper]


@opweld.pointwise
def doubled(x: opweld.Scalar) -> opweld.Scalar:
    return x * 2


def on_tensor_cores(function, x, *weights):
    """No library takes a user's epilogue, so opweld's own GEMM runs."""

    def define(graph):
        y = function(graph.input("x", "f32", x.shape), *map(graph.constant, weights))
        graph.output("y", doubled(y))

    engine = opweld.open_engine(define, device="cuda")
    assert "hopper" in engine.steps()
    return engine.run(x=x)["y"] / 2


def spread(*shape, decades):
    return torch.randn(shape) * 10 ** (decades * (2 * torch.rand(shape) - 1))


SHORT = pytest.mark.xfail(reason="where one product is most of a sum, its own error shows")


@pytest.mark.parametrize("decades", [0, pytest.param(15, marks=SHORT)])
@pytest.mark.parametrize(
    ("rows", "depth", "columns"), [(2048, 768, 768), (3000, 3072, 1000), (128, 3072, 768)]
)
def test_the_error_is_no_larger_than_that_of_f32_arithmetic(rows, depth, columns, decades):
    torch.manual_seed(0)
    x, weight = spread(rows, depth, decades=decades), spread(columns, depth, decades=decades)
    exact = x.cuda().double() @ weight.cuda().double().T
    sizes = x.cuda().double().abs() @ weight.cuda().double().abs().T

    def error(found):
        return float(((found.cuda() - exact) / sizes).square().mean().sqrt())

    plain = torch.zeros(rows, columns, device="cuda")
    for column, factors in zip(x.cuda().T, weight.cuda().T, strict=True):
        plain.addcmul_(column[:, None], factors)
    ours, theirs = error(on_tensor_cores(ops.linear, x, weight)), error(plain)
    print(f"{ours:.1e} against {theirs:.1e}")
    assert ours <= theirs


@pytest.mark.parametrize("rows", [5, 300, 9000])
def test_infinities_and_nans_come_out_as_in_f32(rows):
    torch.manual_seed(0)
    x, weight, bias = torch.randn(rows, 400), torch.randint(-3, 4, (72, 400)) / 8, torch.randn(72)
    x[0, 7], x[1, 399], x[2, 3], x[3, 50] = math.inf, -math.inf, math.nan, torch.finfo().max
    weight[5, 9], weight[70, 200] = math.inf, math.nan
    expected = functional.linear(x.double(), weight.double(), bias.double()).float()
    found = on_tensor_cores(ops.linear, x, weight, bias)
    torch.testing.assert_close(found, expected, rtol=1e-5, atol=1e-5, equal_nan=True)


@pytest.mark.parametrize("batch", [1, 40])
def test_a_convolution_is_as_exact(batch):
    torch.manual_seed(0)
    x, weight = torch.randn(batch, 36, 30, 41), torch.randn(80, 36, 3, 3)
    options = {"stride": [1, 2], "padding": [2, 1], "dilation": [2, 1]}

    def convolve(x, weight):
        return ops.conv2d(x, weight, **options)

    expected = functional.conv2d(x.double(), weight.double(), **options)
    assert relative_error(on_tensor_cores(convolve, x, weight), expected) < 3e-7
    x[0, 3, 0, 40] = x[-1, 35, 29, 0] = math.inf
    expected = functional.conv2d(x.double(), weight.double(), **options).float()
    torch.testing.assert_close(
        on_tensor_cores(convolve, x, weight), expected, rtol=1e-5, atol=1e-4, equal_nan=True
    )
