"""Formulas that reduce along the last axis."""

import pytest
import torch
from support import needs_gpu, refused
from torch.nn import functional

import opweld
from opweld import ops


@opweld.rowwise
def rms_norm(x, weight, epsilon=1e-6):
    return x * opweld.rsqrt(opweld.row_mean(x * x) + epsilon) * weight


@opweld.rowwise
def log_sum_exp(x):
    peak = opweld.row_max(x)
    return peak + opweld.log(opweld.row_sum(opweld.exp(x - peak)))


@pytest.mark.parametrize("shape", [(1,), (0, 4), (7, 33), (2, 3, 1024), (3, 70001)])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
def test_a_direct_call_takes_any_shape(device, shape, dtype):
    x, weight = torch.randn(shape).to(device, dtype), torch.randn(shape[-1]).to(device, dtype)
    expected = functional.rms_norm(x.double(), shape[-1:], weight.double(), 0.5)
    torch.testing.assert_close(rms_norm(x, weight, 0.5), expected.to(dtype))
    torch.testing.assert_close(log_sum_exp(x), x.double().logsumexp(-1, True).to(dtype))


def test_rows_may_be_strided_and_written_in_place(device):
    x, weight = torch.randn(40, 24, device=device).T, torch.randn(80, device=device)[::2]
    expected = functional.rms_norm(x, [40], weight, 1e-6)
    torch.testing.assert_close(rms_norm(x, weight), expected)
    rms_norm(x, weight, out=x)
    torch.testing.assert_close(x, expected)


def test_integers_are_summed_in_64_bits_and_nan_passes_through(device):
    count = opweld.rowwise(lambda x: opweld.row_sum(x * opweld.row_position()))
    assert count(torch.full((1, 300), 200, dtype=torch.uint8, device=device)).item() == 200 * 44850
    assert log_sum_exp(torch.tensor([1, torch.nan, 2], device=device)).isnan().all()


def test_an_output_with_gaps_may_overlap_its_input(device):
    whole = torch.randn(400, 600, device=device)
    x = whole[:, ::2]
    expected, between = x.softmax(-1), whole[:, 1::2].clone()
    ops.softmax(x, out=x)
    torch.testing.assert_close(x, expected)
    assert torch.equal(whole[:, 1::2], between)


def test_a_reversed_output_may_overlap_its_input():
    x = torch.randn(4, 3000).numpy()
    expected = -x[::-1]
    ops.negate(x, out=x[::-1])
    assert (x == expected).all()


@needs_gpu
def test_the_logarithm_of_a_subnormal_exponential_is_finite_on_cuda():
    x = torch.tensor([-88.0, -90.0], device="cuda").half()
    assert torch.equal(opweld.pointwise(lambda x: opweld.log(opweld.exp(x)))(x), x)


def test_a_division_that_is_floored_is_exact_in_16_bits(device):
    quotient = opweld.pointwise(lambda x, y: opweld.floor(x / y))
    y = torch.arange(1, 201, device=device).half().repeat(10, 1)
    whole = torch.arange(1, 11, device=device).half()[:, None].expand(10, 200)
    assert torch.equal(quotient(whole * y, y), whole)


def test_in_an_engine_it_joins_its_neighbours_and_needs_no_python(device, tmp_path):
    x, weight = torch.randn(5, 48), torch.randn(48)

    def define(graph):
        x = graph.input("x", "f32", [("rows", 1, 4, 9), 48])
        graph.output("y", ops.tanh(rms_norm(x * 2 + 1, graph.constant(weight))))

    opweld.open_engine(define, device=device).save(tmp_path / "norm.engine")
    engine = opweld.open_engine(tmp_path / "norm.engine")
    assert len(engine.steps().splitlines()) == 1
    expected = functional.rms_norm(x * 2 + 1, [48], weight, 1e-6).tanh()
    torch.testing.assert_close(engine.run(x=x)["y"], expected)


def test_a_pointwise_formula_cannot_reduce():
    with refused("rowwise"):
        opweld.pointwise(lambda x: opweld.row_sum(x))(torch.ones(3))
