"""Results that must be right under the default settings."""

import re

import numpy as np
import pytest
import torch
from runtimes import open_session, run_session
from support import ROOT, refused, relative_error, run_graph

import opweld
from opweld import ops

NAN, INF = np.nan, np.inf


def normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype("float32")


def test_an_engine_computes_in_the_models_types_on_every_device(device):
    x, w = normal(4, 64) * 100, normal(64, 64, seed=1) * 30

    def define(graph):
        hidden = ops.linear(ops.linear(graph.input("x", "f32", [4, 64]), w), w)
        graph.output("y", ops.rms_norm(hidden, np.ones(64, "float32")))

    engine = opweld.open_engine(define, device=device)
    hidden = x.astype("float64") @ w.T @ w.T
    assert engine.precision == "fp32"
    assert (
        relative_error(engine.run(x=x)["y"], hidden / np.sqrt((hidden**2).mean(1)[:, None])) < 1e-6
    )


@pytest.mark.parametrize("is_attribute", [False, True])
@pytest.mark.parametrize("name", ["gelu", "gelu_tanh"])
def test_an_activation_of_f32_has_f32s_accuracy(name, is_attribute, device):
    # The sums are exact, so the error is the activation's alone.
    x, w = normal(512, 256) * 2, np.eye(256, dtype="float32")

    def define(graph):
        given = graph.input("x", "f32", x.shape)
        graph.output(
            "y",
            ops.linear(given, w, activation=name)
            if is_attribute
            else ops[name](ops.linear(given, w)),
        )

    engine = opweld.open_engine(define, device=device)
    kind = "tanh" if name == "gelu_tanh" else "none"
    expected = torch.nn.functional.gelu(torch.tensor(x).double(), approximate=kind).numpy()
    assert np.abs(engine.run(x=x)["y"] - expected).max() < 1.5e-6
    assert device == "cpu" or re.search("cublaslt|hopper", engine.steps())


def test_an_activation_follows_the_rounding_of_a_result_of_8_bits(device):
    w = np.eye(16, dtype="int8")
    x = np.array([[-16, -8, -4, 4, 8, 16, 32, 0] * 2], "int8")

    def activated(x):
        steps = ops.quantized_linear(x, w, scale=1.0, to="f8e4m3", output_scale=8)
        return ops.cast(ops.gelu(steps), to="f32")

    expected = torch.nn.functional.gelu(torch.tensor(x) / 8).to(torch.float8_e4m3fn).float()
    assert run_graph(activated, device, x=x).tolist() == expected.tolist()


@pytest.mark.parametrize("name", ["reduce_sum", "cumsum"])
def test_sums_of_integers_widen_as_in_numpy(name, device, tmp_path):
    x = np.array([2**30] * 3, "int32")
    expected = x.sum() if name == "reduce_sum" else x.cumsum()

    def define(graph):
        graph.output("y", ops[name](graph.input("x", "i32", [3])))

    [path] = opweld.export_onnx(define, tmp_path / "a.onnx")
    for found in (
        opweld.open_engine(define, device=device).run(x=x)["y"],
        ops[name](torch.tensor(x, device=device)).cpu().numpy(),
        run_session(open_session(path), x=x)["y"],
    ):
        np.testing.assert_array_equal(found, expected, strict=True)


def test_a_stored_engine_keeps_its_sums_in_i32(device):
    file = ROOT / "tests/data/format1-sums.engine"
    for engine in (opweld.open_engine(file), opweld.open_engine(file, device=device, rebuild=True)):
        found = engine.run(x=np.array([1, 2, 3], "int32"))
        assert {name: (y.dtype, y.tolist()) for name, y in found.items()} == {
            "running": ("int32", [2, 5, 9]),
            "total": ("int32", 6),
        }


ODD_ROWS = np.array(
    [
        [-INF] * 4,
        [-INF, 0, 1, -INF],
        [NAN, 1, 2, 3],
        [1, 2, NAN, 0],
        [1, 2, 3, NAN],
        [-INF, NAN, -INF, -INF],
        [INF, 1, INF, 0],
        [0] * 4,
    ],
    "float32",
)
ONES = np.ones(4, "float32")
ON_ODD_ROWS = {
    "softmax": ops.softmax,
    "softmax_of_columns": lambda x: ops.softmax(x.transpose([1, 0]), axis=0),
    "reduce_max": lambda x: ops.reduce_max(x, axes=[1]),
    "reduce_min": lambda x: ops.reduce_min(x, axes=[1]),
    "reduce_sum": lambda x: ops.reduce_sum(x, axes=[1]),
    "argmax": ops.argmax,
    "cumsum": ops.cumsum,
    "relu": ops.relu,
    "maximum": lambda x: ops.maximum(0.5, x),
    "minimum": lambda x: ops.minimum(x, 0.5),
    "layer_norm": lambda x: ops.layer_norm(x, ONES),
    "rms_norm": lambda x: ops.rms_norm(x, ONES),
    "max_pool2d": lambda x: ops.max_pool2d(x.reshape([1, 8, 2, 2]), window=2),
    "attention": lambda x: ops.attention(*[normal(1, 1, n, 8) for n in (8, 4, 4)], bias=x),
}


@pytest.mark.parametrize("name", ON_ODD_ROWS)
def test_an_export_treats_nan_and_infinity_as_the_engine_does(name, device, tmp_path):
    def define(graph):
        graph.output("y", ON_ODD_ROWS[name](graph.input("x", "f32", ODD_ROWS.shape)))

    [path] = opweld.export_onnx(define, tmp_path / "a.onnx")
    ours = opweld.open_engine(define, device=device).run(x=ODD_ROWS)["y"]
    np.testing.assert_allclose(run_session(open_session(path), x=ODD_ROWS)["y"], ours, atol=1e-6)
    assert name != "softmax" or ours[0].tolist() == [0] * 4


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
@pytest.mark.parametrize("rows", [4, 4096])
@pytest.mark.parametrize("kind", ["linear", "conv2d"])
def test_a_nan_passes_through_a_fused_relu(kind, rows, precision, device):
    tail = [1, 1] * (kind == "conv2d")
    x, w = normal(rows, 64, *tail), normal(64, 64, *tail)
    x[1, 5] = NAN
    y = run_graph(
        lambda x: ops.relu(ops[kind](x, w, np.ones(64, "float32"))), device, precision, x=x
    )
    assert np.isnan(y.reshape(rows, 64)).sum(1).tolist() == [0, 64] + [0] * (rows - 2)


def attended(x):
    heads = x.reshape([1, 4, 1, 64]).transpose([0, 2, 1, 3])
    return ops.attention(heads, heads, heads).transpose([0, 2, 1, 3]).reshape([4, 64])


@pytest.mark.parametrize("rotates", [False, True])
@pytest.mark.parametrize(
    "before", [lambda x: x, lambda x: ops.layer_norm(x, np.ones(64, "float32")), attended]
)
def test_a_nan_that_reaches_int8_is_an_error(before, rotates, device):
    def define(graph):
        y = before(graph.input("x", "f32", [4, 64]))
        with graph.scope("last"):
            graph.output("y", ops.linear(y, normal(16, 64)))

    x = normal(4, 64)
    x[:, 0] = 30
    ranges = {"calibration": {"x": x}} if rotates else {"ranges": {"last": 40}}
    engine = opweld.open_engine(define, device=device, precision="int8", **ranges)
    sound = engine.run(x=x)["y"]
    with refused("it met a NaN"):
        engine.run(x=np.where(x == x[2, 3], np.float32(NAN), x))
    np.testing.assert_array_equal(engine.run(x=x)["y"], sound)


def test_a_warning_about_results_is_repeated_by_the_cache_and_by_the_file(tmp_path, capfd):
    def define(graph):
        graph.output("y", graph.input("x", "f16", [2]) * graph.weight("large", [2], "f16"))

    options = {"weights": {"large": np.array([1, 7e4], "float32")}}
    for was_built in (True, False):
        engine = opweld.open_engine(define, device="cpu", **options)
        assert engine.was_built == was_built
        assert capfd.readouterr().err.count("large has values too large for f16") == 1
    engine.save(tmp_path / "a.engine")
    opweld.open_engine(tmp_path / "a.engine")
    opweld.export_onnx(define, tmp_path / "a.onnx", **options)
    assert capfd.readouterr().err.count("large has values too large for f16") == 2


def test_a_ratio_of_subnormal_exponentials_is_right_in_fp16(device):
    a, b = np.float16([-90, -95, -88]), np.float16([-91, -94, -88])
    found = run_graph(
        lambda a, b: ops.exp(a) / ops.exp(b), device, "fp16", a=np.float32(a), b=np.float32(b)
    )
    np.testing.assert_allclose(found, np.exp(np.float64(a) - b), rtol=2e-3)
