"""Each operator against PyTorch, called directly and inside an engine."""

import pytest
import torch
from support import DEMO_PACK, command, refused, relative_error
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
@pytest.mark.parametrize("size", [5, 16, 32, 64, 72, 128])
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
    found = run(ops.linear, x, weight, bias, x[..., :7], activation="gelu")[0]
    assert (
        relative_error(found, functional.gelu(functional.linear(x, weight, bias) + x[..., :7]))
        < 1e-5
    )
    found = run(ops.layer_norm, x + 100, weight[0], weight[1], x[0], epsilon=0.1)[0]
    expected = functional.layer_norm((x + 100 + x[0]).double(), [2000], *weight[:2].double(), 0.1)
    assert relative_error(found, expected) < 1e-5
    indices = torch.tensor([[2, 0], [1, 1]])
    assert torch.equal(run(ops.gather, x, indices, axis=1)[0], x[:, indices])


@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-5), (torch.float16, 2e-3)])
def test_attention_with_a_bias(run, dtype, tolerance, causal):
    q, k, v = (torch.randn(2, 3, 150, 40).to(dtype) for _ in range(3))
    bias = torch.randn(3, 1, 150).to(dtype)
    hidden = torch.ones(150, 150).triu(1).bool() & causal
    expected = functional.scaled_dot_product_attention(
        q.float(), k.float(), v.float(), bias.float().masked_fill(hidden, -torch.inf), scale=0.2
    )
    found = run(ops.attention, q, k, v, torch.ones(2, 150).bool(), bias, causal=causal, scale=0.2)
    assert relative_error(found[0], expected) < tolerance


@pytest.mark.parametrize(
    "shapes", [[(5, 70), (70, 9)], [(2, 1, 33, 16), (3, 16, 24)], [(4, 7, 8), (8, 1)]], ids=str
)
def test_matmul(run, shapes):
    a, b = map(torch.randn, shapes)
    assert relative_error(run(ops.matmul, a, b)[0], a @ b) < 1e-5


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"stride": [2, 3], "padding": [1, 2]},
        {"dilation": [2, 1], "groups": 2},
        {"groups": 8, "padding": 1},
    ],
    ids=str,
)
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-5), (torch.float16, 2e-3)])
def test_conv2d(run, settings, transposed, dtype, tolerance):
    x, weight, bias = (
        torch.randn(shape).to(dtype)
        for shape in [(2, 8, 13, 11), (8, 8 // settings.get("groups", 1), 3, 2), 8]
    )
    convolve = functional.conv_transpose2d if transposed else functional.conv2d
    plain = convolve(x.float(), weight.float(), bias.float(), **settings)
    residual = torch.randn_like(plain).to(dtype)
    found = run(
        ops.conv2d, x, weight, bias, residual, transposed=transposed, activation="relu", **settings
    )
    assert relative_error(found[0], (plain + residual).relu()) < tolerance


@pytest.mark.parametrize("settings", [{}, {"stride": [2, 1], "padding": [1, 0]}], ids=str)
def test_pooling(run, settings):
    x = torch.randn(2, 8, 11, 9)
    assert torch.equal(
        run(ops.max_pool2d, x, window=[3, 2], **settings)[0],
        functional.max_pool2d(x, [3, 2], **settings),
    )
    for counts in (False, True):
        found = run(ops.avg_pool2d, x, window=[3, 2], count_padding=counts, **settings)[0]
        torch.testing.assert_close(
            found, functional.avg_pool2d(x, [3, 2], count_include_pad=counts, **settings)
        )


@pytest.mark.parametrize("size", [(1, 1), (5, 4), (26, 19)], ids=str)
@pytest.mark.parametrize(
    "settings",
    [{"mode": "nearest"}, {"mode": "bilinear"}, {"mode": "bilinear", "align_corners": True}],
    ids=str,
)
def test_resize(run, size, settings):
    x = torch.randn(2, 3, 13, 7)
    found = run(lambda x: ops.resize(x, size, **settings), x)[0]
    torch.testing.assert_close(found, functional.interpolate(x, size, **settings))


def test_norms(run):
    x, (weight, bias, mean, variance) = torch.randn(3, 6, 5, 6) + 2, torch.rand(4, 6) + 0.1
    torch.testing.assert_close(
        run(ops.rms_norm, x, weight, epsilon=0.1)[0], functional.rms_norm(x, [6], weight, 0.1)
    )
    torch.testing.assert_close(
        run(ops.group_norm, x, weight, bias, groups=2)[0], functional.group_norm(x, 2, weight, bias)
    )
    torch.testing.assert_close(
        run(ops.batch_norm, x, weight, bias, mean, variance)[0],
        functional.batch_norm(x, mean, variance, weight, bias),
    )


@pytest.mark.parametrize("axis", [0, 1, -1])
def test_operators_along_an_axis(run, axis):
    x = torch.randn(4, 7, 1300) * 5
    torch.testing.assert_close(run(ops.softmax, x, axis=axis)[0], x.softmax(axis))
    assert torch.equal(run(ops.cumsum, x.long(), axis=axis)[0], x.long().cumsum(axis))
    assert torch.equal(run(ops.argmax, x.round(), axis=axis)[0], x.round().argmax(axis))
    assert torch.equal(run(ops.concat, x, -x, x, axis=axis)[0], torch.cat([x, -x, x], axis))
    assert torch.equal(
        run(ops.split, x, sizes=[1, -1, 2], axis=axis, part=1)[0],
        x.narrow(axis, 1, x.shape[axis] - 3),
    )


@pytest.mark.parametrize("size", [1, 4, 8, 128])
def test_hadamard(run, size):
    matrix = torch.ones(1, 1)
    while len(matrix) < size:
        matrix = torch.kron(torch.tensor([[1.0, 1], [1, -1]]), matrix)
    x = torch.randn(3, 5, 3 * size)
    expected = (x.unflatten(2, (3, size)) @ matrix / size**0.5).flatten(2)
    torch.testing.assert_close(run(ops.hadamard, x, size=size)[0], expected)
    steps = run(ops.hadamard, x, size=size, to="i8", output_scale=0.01)[0]
    assert (steps - (100 * expected).clamp(-128, 127)).abs().max() < 0.501


@pytest.mark.parametrize(
    ("attributes", "text"),
    [
        ({"size": 6}, "size must be a power of two up to 128, but is 6"),
        ({"size": 8}, "the last axis of x must be a multiple of size"),
        ({"size": 4, "to": "f16"}, "to must be empty or i8, but is f16"),
        ({"size": 4, "output_scale": 2}, "output_scale is for a result of i8"),
    ],
)
def test_hadamard_refuses(attributes, text):
    with refused(text):
        ops.hadamard(torch.ones(12), **attributes)


@pytest.mark.parametrize("axes", [[], [1], [0, -1]], ids=str)
@pytest.mark.parametrize(
    ("name", "reduce"),
    [("sum", torch.sum), ("mean", torch.mean), ("max", torch.amax), ("min", torch.amin)],
)
def test_reductions(run, name, reduce, axes):
    x = torch.rand(5, 40, 300)
    found = run(ops[f"reduce_{name}"], x, axes=axes, keep_axes=True)[0]
    assert relative_error(found, reduce(x.double(), axes or [0, 1, 2], keepdim=True)) < 1e-6


@pytest.mark.parametrize("mode", ["constant", "reflect", "replicate"])
def test_pad(run, mode):
    x = torch.randn(2, 3, 5, 4)
    assert torch.equal(
        run(ops.pad, x, pads=[3, 0, 1, 4], mode=mode)[0], functional.pad(x, [3, 0, 1, 4], mode)
    )


@pytest.mark.parametrize(
    ("to", "dtype", "largest"), [("i8", torch.int8, 127), ("f8e4m3", torch.float8_e4m3fn, 448)]
)
def test_quantization(run, to, dtype, largest):
    x, weight = torch.randn(70, 64) * largest, torch.randn(32, 64) * largest
    scale = torch.tensor(2.0)

    def steps(values):
        values = (values / 2).clamp(-128 if to == "i8" else -largest, largest)
        return (values.round() if to == "i8" else values).to(dtype).float()

    def twice(x, weight, scale):
        a, b = ops.quantize(x, scale, to=to), ops.quantize(weight, scale, to=to)
        return ops.dequantize(a, scale), ops.quantized_linear(a, b, scale=scale)

    restored, product = run(twice, x, weight, scale)
    assert torch.equal(restored, steps(x) * 2)
    # fp8 tensor cores keep about 14 bits of a sum.
    assert relative_error(product, steps(x) @ steps(weight).T * 2) < (1e-7 if to == "i8" else 1e-3)


@pytest.mark.parametrize(
    "name", ["abs", "relu", "gelu", "gelu_tanh", "silu", "tanh", "sigmoid", "exp", "sqrt"]
)
def test_functions_of_one_tensor(run, name):
    x = torch.cat([torch.randn(999) * 4, torch.tensor([0, -100, 100, torch.nan])])
    if name == "gelu_tanh":
        expected = functional.gelu(x, approximate="tanh")
    else:
        expected = (getattr(torch, name, None) or getattr(functional, name))(x)
    torch.testing.assert_close(run(ops[name], x)[0], expected, equal_nan=True)


@pytest.mark.parametrize(
    "name", ["add", "subtract", "multiply", "divide", "minimum", "maximum", "less", "not_equal"]
)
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
