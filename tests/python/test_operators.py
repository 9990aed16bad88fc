"""Each operator against PyTorch, called directly and inside an engine."""

import pytest
import torch
from support import DEMO_PACK, command, relative_error
from torch.nn import functional

import opweld
from opweld import ops


@pytest.fixture(params=["direct", "engine"])
def run(request, device):
    def call(op, *inputs, **attributes):
        inputs = [x.to(device, copy=True) for x in inputs]
        if request.param == "direct":
            results = op(*inputs, **attributes)
            return [x.cpu() for x in (results if isinstance(results, tuple) else [results])]

        def define(graph):
            dtypes = [str(x.dtype).removeprefix("torch.") for x in inputs]
            values = [graph.input(f"x{i}", dtypes[i], x.shape) for i, x in enumerate(inputs)]
            results = op(*values, **attributes)
            for i, value in enumerate(results if isinstance(results, tuple) else [results]):
                graph.output(f"y{i}", value)

        engine = opweld.open_engine(define, device=device, precision="fp32")
        return [y.cpu() for y in engine.run(**{f"x{i}": x for i, x in enumerate(inputs)}).values()]

    torch.manual_seed(0)
    return call


def test_add_scalar_and_inplace_add(run, demo):
    x = torch.randn(2, 3, 5, 7)
    assert torch.equal(run(demo.add_scalar, x, value=0.25)[0], x + 0.25)
    assert torch.equal(run(demo.inplace_add, x.half(), value=2)[0], x.half() + 2)


@pytest.mark.parametrize("pads", [[1, 1, 2, 0], [9, 0, 0, 6], [0, 0, 0, 0]])
def test_circ_pad(run, demo, pads):
    x = torch.randn(2, 3, 6, 9)
    assert torch.equal(run(demo.circ_pad, x, pads=pads)[0], functional.pad(x, pads, "circular"))


@pytest.mark.parametrize("shape", [(), (0, 4), (7,), (31, 5, 23), (1100, 1000)], ids=str)
def test_non_zero(run, demo, shape):
    x = torch.randn(shape).relu()
    indices, count = run(demo.non_zero, x)
    assert torch.equal(indices, x.nonzero())
    assert count == len(indices)


@pytest.mark.parametrize("normalize", [False, True])
def test_masked_mean_pool(run, demo, normalize):
    x, mask = torch.randn(3, 1100, 520), torch.randint(2, (3, 1100))
    mask[1] = 0
    mean = (x * mask[..., None]).sum(1) / mask.sum(1, True).clamp(min=1)
    found = run(demo.masked_mean_pool, x, mask, normalize=normalize)[0]
    assert relative_error(found, functional.normalize(mean) if normalize else mean) < 1e-5


def test_normalize_channels(run, demo):
    x = torch.randn(2, 11, 5, 6).half()
    y, length = run(demo.normalize_channels, x)
    assert relative_error(y, functional.normalize(x.float())) < 1e-3
    assert relative_error(length, x.float().norm(dim=1)) < 1e-6


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-5), (torch.float16, 2e-3)])
@pytest.mark.parametrize("size", [5, 32, 128])
def test_attention(run, dtype, tolerance, size):
    q, k, v = (torch.randn(3, 2, length, size).to(dtype) for length in (45, 300, 300))
    mask = torch.rand(3, 300) < 0.7
    mask[1, :200] = mask[2, 30:] = False
    expected = functional.scaled_dot_product_attention(
        q.float(), k.float(), v.float(), mask[:, None, None]
    )
    assert relative_error(run(ops.attention, q, k, v, mask)[0], expected) < tolerance


def test_linear_layer_norm_and_gather(run):
    x, weight, bias = torch.randn(5, 3, 2000), torch.randn(7, 2000), torch.randn(7)
    found = run(ops.linear, x, weight, bias, activation="gelu")[0]
    assert relative_error(found, functional.gelu(functional.linear(x, weight, bias))) < 1e-5
    found = run(ops.layer_norm, x + 100, weight[0], weight[1], x[0], epsilon=0.1)[0]
    expected = functional.layer_norm((x + 100 + x[0]).double(), [2000], *weight[:2].double(), 0.1)
    assert relative_error(found, expected) < 1e-5
    indices = torch.tensor([[2, 0], [1, 1]])
    assert torch.equal(run(ops.gather, x, indices, axis=1)[0], x[:, indices])


@pytest.mark.parametrize(
    "name", ["relu", "gelu", "gelu_tanh", "silu", "tanh", "sigmoid", "exp", "sqrt"]
)
def test_functions_of_one_tensor(run, name):
    x = torch.cat([torch.randn(999) * 4, torch.tensor([0, -100, 100, torch.nan])])
    if name == "gelu_tanh":
        expected = functional.gelu(x, approximate="tanh")
    else:
        expected = (getattr(torch, name, None) or getattr(functional, name))(x)
    torch.testing.assert_close(run(ops[name], x)[0], expected, equal_nan=True)


@pytest.mark.parametrize("name", ["add", "subtract", "multiply", "divide", "minimum", "maximum"])
def test_functions_of_two_tensors(run, name):
    a, b = torch.randn(4, 1, 6), torch.randint(1, 9, (5, 1))
    torch.testing.assert_close(run(ops[name], a, b)[0], getattr(torch, name)(a, b))


@pytest.mark.parametrize("pack", [DEMO_PACK, "builtins"], ids=["demo", "builtins"])
def test_every_tactic_passes_the_check(pack, device):
    rows = command("check", pack, "--device", device)["rows"]
    assert all(row["ok"] and row["runs"] > 0 for row in rows)
    assert len({row["operator"] for row in rows}) == len(
        list(ops if pack == "builtins" else opweld.load_pack(pack))
    )
