"""What fp16 and bf16 leave wide, and the error for a value that does not fit."""

import re
from contextlib import nullcontext
from contextvars import ContextVar

import numpy as np
import onnx
import pytest
import torch
from runtimes import open_session, run_session
from support import DEMO_PACK, command, needs_gpu, refused, relative_error

import opweld
from opweld import ops

OVERFLOW = "a value is too large for 16 bits"

# The graph that is being written, so that a layer below is a function of its inputs alone.
current_graph = ContextVar("current_graph")


def constant(array):
    return current_graph.get().constant(array)


def run_graph(function, device, precision, **inputs):
    def define(graph):
        current_graph.set(graph)
        values = {name: graph.input(name, x.dtype.name, x.shape) for name, x in inputs.items()}
        graph.output("y", function(**values))

    return opweld.open_engine(define, device=device, precision=precision).run(**inputs)["y"]


def root_mean_square(x):
    return x / ops.sqrt(ops.reduce_mean(x * x, axes=[-1], keep_axes=True) + 1e-6)


def unit_length(x):
    return x / ops.maximum(ops.sqrt(ops.reduce_sum(x * x, axes=[-1], keep_axes=True)), 1e-12)


def through_gemm(x):
    """The same values, in a tensor that a lower precision narrows."""
    return ops.linear(x, constant(np.eye(x.shape[-1], dtype="f4")))


def unchanged(x):
    return x


SURROUNDINGS = pytest.mark.parametrize("around", [unchanged, through_gemm])
HALVES = pytest.mark.parametrize(("precision", "error"), [("fp16", 1e-3), ("bf16", 8e-3)])


@SURROUNDINGS
@HALVES
@pytest.mark.parametrize("first", [unchanged, lambda x: ops.cast(x, to="f32")])
def test_a_written_out_norm_takes_values_whose_squares_do_not_fit(
    device, around, precision, error, first
):
    x = np.float32([[300, 1, 2, 3]])
    y = run_graph(lambda x: around(root_mean_square(first(around(x)))), device, precision, x=x)
    np.testing.assert_allclose(y, x / np.sqrt((x * x).mean() + 1e-6), rtol=error)


@SURROUNDINGS
@HALVES
def test_a_tiny_lower_bound_still_keeps_zero_from_dividing(device, around, precision, error):
    x = np.float32([[0, 0], [300, 400]])
    y = run_graph(lambda x: around(unit_length(around(x))), device, precision, x=x)
    np.testing.assert_allclose(y, [[0, 0], [0.6, 0.8]], rtol=error)


@SURROUNDINGS
def test_a_large_integer_becomes_a_float(device, around):
    y = run_graph(
        lambda x: around(ops.cast(x, to="f32") / 1000), device, "fp16", x=np.int64([[100_000]])
    )
    assert y == 100


@SURROUNDINGS
@HALVES
@pytest.mark.parametrize("mask_type", ["f4", "i8"])
@pytest.mark.parametrize("hidden", [-1e9, np.finfo("f4").min])
def test_a_row_that_is_all_masked_is_as_in_fp32(
    device, around, precision, error, mask_type, hidden
):
    def masked(s, mask):
        return around(ops.softmax(around(s) + (1 - ops.cast(mask, to="f32")) * float(hidden)))

    s, mask = np.float32([[1, 2, 3, 4]] * 2), np.array([[1, 1, 0, 0], [0] * 4], mask_type)
    expected = torch.tensor(s + np.float32(1 - mask) * np.float32(hidden)).softmax(-1)
    np.testing.assert_allclose(
        run_graph(masked, device, precision, s=s, mask=mask), expected, rtol=error
    )


@pytest.mark.parametrize("size", [8, 64, 600])
@pytest.mark.parametrize("hidden", [-1e9, np.finfo("f4").min])
def test_attention_takes_a_bias_that_does_not_fit(device, size, hidden):
    torch.manual_seed(0)
    q, bias = torch.randn(1, 2, 9, size) / 2, torch.randn(9, 9)
    bias[:, 5:] = bias[3] = float(hidden)
    y = run_graph(
        lambda q, bias: ops.attention(q, q, q, bias=bias),
        device,
        "fp16",
        q=q.numpy(),
        bias=bias.numpy(),
    )
    assert relative_error(y, (q @ q.mT / size**0.5 + bias).softmax(-1) @ q) < 2e-3


@pytest.mark.parametrize("by_gemm", [False, True])
def test_angles_keep_their_digits(device, by_gemm):
    positions, rates = np.int64([[4097], [30001]]), np.float32([[1, 0.3, 0.01]])

    def waves(positions):
        counted, given = ops.cast(positions, to="f32"), constant(rates)
        return through_gemm(ops.sin(counted @ given if by_gemm else counted * given))

    y = run_graph(waves, device, "fp16", positions=positions)
    np.testing.assert_allclose(y, np.sin(np.float32(positions) * rates), atol=1e-3)


def test_coordinates_keep_their_digits(device):
    image = np.float32(np.arange(4096) % 2).reshape(1, 1, 1, -1)
    places = np.linspace(0.5, 0.9, 8, dtype="f4").reshape(1, 1, 4, 2)
    offsets = np.full_like(places, 2**-13)

    def sampled(image, offsets):
        grid = through_gemm(offsets) + constant(places)
        return ops.grid_sample(ops.relu(image), grid, padding="border")

    expected = torch.nn.functional.grid_sample(
        torch.tensor(image), torch.tensor(places + offsets), "bilinear", "border", False
    )
    y = run_graph(sampled, device, "fp16", image=image, offsets=offsets)
    np.testing.assert_allclose(y, expected, atol=2e-3)


@pytest.mark.parametrize("total", [lambda x: ops.reduce_sum(x, axes=[1]), ops.cumsum])
def test_a_long_sum_stays_wide(device, total):
    x = np.full((1, 512), 1000, "f4")
    y = run_graph(lambda x: total(through_gemm(x)) / 1000, device, "fp16", x=x)
    assert y.max() == 512


@pytest.mark.parametrize("scale", [1e6, 1e-9])
def test_weights_that_do_not_fit_stay_wide(device, scale):
    torch.manual_seed(0)
    x, weight = torch.randn(8, 32), torch.randn(16, 32)

    def scaled(x):
        return through_gemm(ops.linear(x, constant(weight * scale)) / scale)

    assert relative_error(run_graph(scaled, device, "fp16", x=x.numpy()), x @ weight.T) < 1e-3


def test_a_norm_whose_weight_could_overflow_it_is_checked(device):
    def norm(x):
        return through_gemm(ops.rms_norm(through_gemm(x), constant(torch.full([64], 2e4))))

    assert run_graph(norm, device, "fp16", x=np.ones((1, 64), "f4")).max() == 2e4
    with refused("rms_norm", OVERFLOW):
        run_graph(norm, device, "fp16", x=np.eye(1, 64, dtype="f4"))


def test_what_the_model_cast_up_stays_wide(device):
    def gram(x):
        wide = ops.cast(x, to="f32")
        return ops.cast(wide @ ops.transpose(wide, order=[1, 0]) / 1e4, to="f16")

    assert run_graph(gram, device, "fp16", x=np.full((1, 16), 500, "f2")) == 400


def test_an_infinity_that_the_model_states_is_no_error(device):
    def define(graph):
        current_graph.set(graph)
        x = graph.input("x", "f16", [1, 8])
        graph.output("y", x * x)
        graph.output("z", through_gemm(graph.input("other", "f32", [1, 8])))

    engine = opweld.open_engine(define, device=device, precision="fp16")
    assert np.isinf(
        engine.run(x=np.full((1, 8), 300, "f2"), other=np.ones((1, 8), "f4"))["y"]
    ).all()


def times_1000(shape, fan_in):
    return np.full(shape, 1000 / fan_in, "f4")


def linear_layer(width):
    return lambda x: ops.linear(x, constant(times_1000((width, width), width)))


def convolution(channels, groups=1):
    weight = times_1000((channels, channels // groups, 1, 1), channels // groups)
    return lambda x: ops.conv2d(x, constant(weight), groups=groups)


# Each gives 1000 times its input's elements, if those are all equal.
GROWING = {
    "few rows": ((4, 64), linear_layer(64)),
    "many rows": ((9000, 192), linear_layer(192)),
    "odd width": ((5, 7), linear_layer(7)),
    "activated": ((4, 64), lambda x: ops.relu(linear_layer(64)(x))),
    "batched": ((2, 8, 8), lambda x: x @ constant(times_1000((2, 8, 8), 8))),
    "convolution": ((2, 16, 8, 8), convolution(16)),
    "three channels": ((2, 3, 8, 8), convolution(3)),
    "depthwise": ((2, 16, 8, 8), convolution(16, groups=16)),
    "formula": ((4, 64), lambda x: through_gemm(x) * 1000),
    "transposed": ((64, 64), lambda x: ops.transpose(through_gemm(x), order=[1, 0]) * 1000),
}


def hidden_overflow(shape, grow):
    """The sigmoid would hide an infinity."""

    def define(graph):
        current_graph.set(graph)
        x = graph.input("x", "f32", shape)
        with graph.scope("grows"):
            large = grow(x)
        with graph.scope("shrinks"):
            weight = graph.constant(np.eye(shape[-1], dtype="f4") / 4096 + 2**-24)
            graph.output("y", ops.sigmoid(ops.linear(large, weight) - 24))

    return define


@pytest.mark.parametrize("kind", GROWING)
def test_an_overflow_is_an_error_that_names_its_layer(device, kind):
    shape, grow = GROWING[kind]
    engine = opweld.open_engine(hidden_overflow(shape, grow), device=device, precision="fp16")
    small, large = np.full(shape, 60, "f4"), np.full(shape, 60, "f4")
    large[-1] = 100
    # The later runs replay a CUDA graph.
    for _ in range(4):
        assert engine.run(x=small)["y"].max() < 1e-3
        with refused("grows/", OVERFLOW, "give keep= the glob 'grows/*'", "precision= to auto"):
            engine.run(x=large)


@pytest.mark.parametrize("kind", GROWING)
@pytest.mark.parametrize("given", [np.inf, np.nan])
def test_an_infinite_input_is_no_overflow(device, kind, given):
    shape, grow = GROWING[kind]
    engine = opweld.open_engine(hidden_overflow(shape, grow), device=device, precision="fp16")
    assert not (engine.run(x=np.full(shape, given, "f4"))["y"] < 1).any()


def test_an_infinity_that_a_formula_computes_is_no_overflow(device):
    def pooled(x):
        return ops.max_pool2d(ops.log(through_gemm(x)), window=2) + through_gemm(x)[..., :1, :1]

    assert run_graph(pooled, device, "fp16", x=np.float32([[[[0, 0], [0, 1]]]])) == 0


@pytest.mark.parametrize("scoped", [False, True])
def test_following_the_errors_remedy_gives_the_right_result(device, scoped):
    torch.manual_seed(0)
    x, weights = (
        torch.randn(8, 64),
        torch.randn(3, 64, 64) * torch.tensor([30, 300, 1e-3]).view(3, 1, 1),
    )

    def define(graph):
        y = graph.input("x", "f32", x.shape)
        for i, weight in enumerate(weights):
            with graph.scope(f"odd [name={i}]") if scoped else nullcontext():
                y = ops.linear(y, graph.constant(weight))
        graph.output("y", y)

    keep = {}
    for _ in range(2):
        with pytest.raises(opweld.Error, match=OVERFLOW) as caught:
            opweld.open_engine(define, device=device, precision="fp16", keep=keep).run(x=x)
        keep[re.search("glob '(.*)'", str(caught.value))[1]] = "fp32"
    y = opweld.open_engine(define, device=device, precision="fp16", keep=keep).run(x=x)["y"]
    assert relative_error(y, x @ weights[0].T @ weights[1].T @ weights[2].T) < 1e-3


@pytest.mark.parametrize(("precision", "large"), [("fp16", 1e5), ("bf16", np.finfo("f4").max)])
def test_an_input_that_does_not_fit_is_an_error(device, precision, large):
    with refused(OVERFLOW):
        run_graph(through_gemm, device, precision, x=np.full((1, 8), large, "f4"))


def test_an_overflow_in_a_users_kernel_is_an_error(device, demo):
    def define(graph):
        x = graph.input("x", "f32", [("n", 1, 9, 99), 3])
        graph.output("y", ops.tanh(demo.add_scalar(x, value=6e4)))

    engine = opweld.open_engine(define, device=device, precision="fp16")
    x = np.zeros((33, 3), "f4")
    assert (engine.run(x=x)["y"] == 1).all()
    x[-1, -1] = 1e4
    with refused("demo::add_scalar", OVERFLOW):
        engine.run(x=x)
    x[-1, -1] = np.inf
    assert (engine.run(x=x)["y"] == 1).all()


@pytest.mark.parametrize("skip_padding", [False, True])
def test_an_overflow_in_a_packed_gemm_or_a_residual_names_the_layer(device, skip_padding):
    torch.manual_seed(0)
    weights = torch.randn(5, 64, 64) / 8

    def define(graph):
        x, mask = graph.input("x", "f32", [2, 8, 64]), graph.input("mask", "i64", [2, 8])
        heads = []
        for name, weight in zip(
            "qkv", [weights[0] / 999, weights[1] / 999, weights[2] * 9], strict=True
        ):
            with graph.scope(name):
                heads.append(
                    ops.transpose(
                        ops.reshape(ops.linear(x, graph.constant(weight)), [2, 8, 1, 64]),
                        order=[0, 2, 1, 3],
                    )
                )
        mixed = ops.reshape(
            ops.transpose(ops.attention(*heads, mask=mask), order=[0, 2, 1, 3]), [2, 8, 64]
        )
        with graph.scope("out"):
            total = ops.linear(mixed, graph.constant(weights[3] * 99)) + mixed
        normed = ops.layer_norm(total, graph.constant(torch.ones(64)))
        graph.output("y", ops.tanh(ops.linear(normed, graph.constant(weights[4]))) * 2)

    engine = opweld.open_engine(define, device=device, precision="fp16", skip_padding=skip_padding)
    x, mask = torch.randn(2, 8, 64), torch.tensor([[1] * 8, [1] * 3 + [0] * 5])
    assert engine.run(x=x, mask=mask)["y"].isfinite().all()
    with refused(OVERFLOW, "'out/*'"):
        engine.run(x=x * 300, mask=mask)
    with refused(OVERFLOW, "'v/*'"):
        engine.run(x=x * 9000, mask=mask)


@needs_gpu
def test_an_overflow_in_a_callers_graph_is_raised_by_synchronize():
    engine = opweld.open_engine(hidden_overflow(*GROWING["few rows"]), precision="fp16")
    execution = engine.execution()
    buffers = {name: torch.ones(4, 64, device="cuda") for name in "xy"}
    execution.enqueue(buffers)
    execution.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        execution.enqueue(buffers)
    buffers["x"].fill_(100)
    graph.replay()
    torch.cuda.synchronize()
    with refused(OVERFLOW):
        execution.synchronize()


def test_an_engine_file_and_the_command_report_an_overflow(device, tmp_path):
    shape, grow = GROWING["few rows"]
    engine = opweld.open_engine(hidden_overflow(shape, grow), device=device, precision="fp16")
    engine.save(tmp_path / "a.engine")
    np.save(tmp_path / "x.npy", np.full(shape, 100, "f4"))
    run = ["run", tmp_path / "a.engine", "--input", f"x={tmp_path / 'x.npy'}", "--pack", DEMO_PACK]
    assert "give --keep the glob 'grows/*'" in command(*run, status=1)["error"]


def test_an_export_states_the_types_that_keep_it_right(tmp_path):
    def define(graph):
        current_graph.set(graph)
        x = through_gemm(graph.input("x", "f32", [2, 4]))
        cubed = x * x * x / 1e6
        graph.output("y", through_gemm(unit_length(x) + cubed))

    path = opweld.export_onnx(define, tmp_path / "a.onnx", precision="fp16")[0]
    typed = onnx.shape_inference.infer_shapes(onnx.load(path), strict_mode=True).graph
    types = {each.name: each.type.tensor_type.elem_type for each in typed.value_info}
    found = {(node.op_type, types[node.output[0]]) for node in typed.node[:-1]}
    assert {("MatMul", onnx.TensorProto.FLOAT16), ("Mul", onnx.TensorProto.FLOAT)} <= found
    assert not {(name, onnx.TensorProto.FLOAT16) for name in ("Mul", "ReduceSum")} & found
    x = torch.tensor([[0.0] * 4, [300, 400, 0, 0]])
    expected = torch.nn.functional.normalize(x) + x**3 / 1e6
    assert relative_error(run_session(open_session(path), x=x)["y"], expected) < 1e-3


def test_an_angle_of_two_tiny_sums_is_no_nan(device):
    def phase(x):
        signal = ops.tanh(ops.linear(x, constant(np.float32([[1, 0], [0, 1]]))))
        real, imaginary = (ops.linear(signal, constant(np.float32([[k, -k]]))) for k in (1, 2))
        return ops.atan(imaginary / real)

    y = run_graph(phase, device, "fp16", x=np.float32([[0.5, 0.5001]]))
    np.testing.assert_allclose(y, np.arctan(2), rtol=1e-2)
