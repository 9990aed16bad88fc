"""Replacing layers, lowering precision, and the quality gate."""

import numpy as np
import onnx
import pytest
import torch
import transformers
from runtimes import in_wheel, needs_wheels, open_session, run_session
from safetensors.torch import load_file, save_file
from support import (
    DEMO_PACK,
    command,
    padded_batch,
    refused,
    relative_error,
    save_random,
    save_small_bert,
)

import opweld
from opweld import ops

SAMPLES = padded_batch(20, 17, 50)
HELD_OUT = padded_batch(6, 30, 50)


@pytest.fixture
def reference(tmp_path):
    save_file(SAMPLES, tmp_path / "samples.bin.safetensors")
    return save_small_bert(tmp_path / "bert", hidden_size=64, intermediate_size=96)


@pytest.fixture
def bert(reference, tmp_path):
    return tmp_path / "bert"


@pytest.fixture
def samples(bert):
    return bert.parent / "samples.bin.safetensors"


def error_of(engine, reference):
    seen = HELD_OUT["attention_mask"].bool()
    return relative_error(
        engine.run(**HELD_OUT)["last_hidden_state"][seen],
        reference(**HELD_OUT).last_hidden_state[seen],
    )


def operators_in(engine):
    return [line.split("(")[1].split(")")[0] for line in engine.steps().splitlines()]


@opweld.pointwise
def squared_relu(x):
    return opweld.maximum(x, 0) * x


def test_an_operator_replaces_every_node_of_a_kind(bert, reference, device):
    options = {"device": device, "precision": "fp32"}
    engine = opweld.open_engine(bert, replace={"opweld::gelu": squared_relu}, **options)
    assert engine.key != opweld.open_engine(bert, **options).key
    for layer in reference.encoder.layer:
        layer.intermediate.intermediate_act_fn.forward = lambda x: x.relu() * x
    assert error_of(engine, reference) < 1e-5


def test_an_operator_replaces_a_layer_of_several_nodes_and_gets_its_weights(
    bert, reference, device
):
    replace = {"*.layer.1.intermediate": (ops.linear, {"activation": "relu"})}
    engine = opweld.open_engine(bert, device=device, precision="fp32", replace=replace)
    reference.encoder.layer[1].intermediate.intermediate_act_fn = torch.nn.ReLU()
    assert error_of(engine, reference) < 1e-5


def test_the_command_replaces_layers_and_the_engine_file_keeps_them(
    bert, reference, samples, device
):
    path, out = bert / "a.engine", bert.parent / "out.safetensors"
    replace = [
        "--replace",
        "*.0.intermediate/gelu=demo::add_scalar(value = 0.5)",
        "--pack",
        DEMO_PACK,
    ]
    command("build", bert, "--device", device, "--precision", "fp32", *replace, "-o", path)
    command("run", path, "--pack", DEMO_PACK, "--input", samples, "--output", out)
    reference.encoder.layer[0].intermediate.intermediate_act_fn.forward = lambda x: x + 0.5
    seen = SAMPLES["attention_mask"].bool()
    assert (
        relative_error(
            load_file(out)["last_hidden_state"][seen], reference(**SAMPLES).last_hidden_state[seen]
        )
        < 1e-5
    )


@pytest.mark.parametrize(
    ("replace", "texts"),
    [
        ({"encoder.layer.7": ops.relu}, ["no layer matches encoder.layer.7"]),
        (
            {"*.0.intermediate": ops.relu},
            ["opweld::relu cannot replace encoder.layer.0.intermediate", "dense.weight"],
        ),
        ({"opweld::gelu": (ops.cast, {"to": "i32"})}, ["it gives", "but the operator gives (i32"]),
        ({"opweld::gelu": "relu"}, ["must be replaced by an operator"]),
    ],
)
def test_a_replacement_that_does_not_fit_is_refused(bert, replace, texts):
    with refused(*texts):
        opweld.open_engine(bert, replace=replace)


@pytest.mark.parametrize(("glob", "expected"), [("*/add", 27), ("*/add#1", 12), ("*/add#2", 18)])
def test_a_glob_finds_the_nodes_that_a_layer_repeats(glob, expected):
    def define(graph):
        x = graph.input("x", "f32", [1])
        with graph.scope("block"):
            graph.output("y", x + x + x)

    engine = opweld.open_engine(define, device="cpu", replace={glob: ops.multiply})
    assert engine.run(x=np.array([3], "f4"))["y"] == expected


@opweld.pointwise
def plus_one(x):
    return x + 1


def test_a_users_formula_is_kept_by_its_name(device):
    def define(graph):
        x = ops.gather(graph.constant(torch.full([99], 2.0**-10)), graph.input("i", "i64", [1]))
        graph.output("y", ops.sort(plus_one(x))[0])

    low, kept = (
        opweld.open_engine(define, device=device, precision="bf16", keep=keep).run(i=np.int64([0]))
        for keep in ({}, {"python::plus_one": "fp32"})
    )
    assert (low["y"], kept["y"]) == (1, 1 + 2**-10)


def test_kept_layers_have_their_own_precision(bert, reference, device):
    def error(**keep):
        return error_of(
            opweld.open_engine(bert, device=device, precision="bf16", keep=keep), reference
        )

    assert error(**{"*": "fp32"}) < 1e-5 < error(encoder="fp32") < error(embeddings="fp32") < 3e-2
    assert error(**{"*": "fp32", "encoder.layer.1": "fp16"}) < 2e-3


@pytest.mark.parametrize(("precision", "low", "high"), [("int8", 3e-3, 4e-2), ("fp8", 1e-2, 0.1)])
def test_calibrated_products_have_8_bits(bert, reference, device, precision, low, high):
    options = {"device": device, "precision": precision, "calibration": SAMPLES}
    if (device, precision) == ("cpu", "fp8"):
        with refused("the CPU has no fp8 GEMMs"):
            opweld.open_engine(bert, **options)
        return
    engine = opweld.open_engine(bert, **options)
    assert low < error_of(engine, reference) < high
    assert operators_in(engine).count("opweld::quantized_linear") == 8
    assert operators_in(engine).count("opweld::rounded_norm") == (4 if device == "cuda" else 0)
    assert precision == "int8" or "/quantize" not in engine.steps().replace("/quantized", "")
    assert "reference" not in "".join(
        line for line in engine.steps().splitlines() if "quantized" in line
    )
    assert not opweld.open_engine(bert, **options).was_built
    assert opweld.open_engine(bert, **options | {"calibration": HELD_OUT}).was_built
    kept = opweld.open_engine(bert, keep={"*.output.dense": "fp16"}, **options)
    assert operators_in(kept).count("opweld::quantized_linear") == 4


def test_ranges_take_the_place_of_samples(bert, reference, device):
    options = {"device": device, "precision": "int8"}
    with refused("needs the range of its input", "give calibration= or ranges="):
        opweld.open_engine(bert, **options)
    assert error_of(opweld.open_engine(bert, ranges={"*": 6}, **options), reference) < 5e-2
    clipped = opweld.open_engine(bert, calibration=SAMPLES, ranges={"*.1.output": 0.01}, **options)
    assert error_of(clipped, reference) > 0.1
    with refused("must be positive and finite"):
        opweld.open_engine(bert, ranges={"*": 0}, **options)
    with refused("calibration= and ranges= are for int8 and fp8"):
        opweld.open_engine(bert, device=device, calibration=SAMPLES)


def test_explicit_nodes_become_a_product_of_8_bits(device):
    x, weight = torch.randint(-99, 99, (2, 32, 48)).float()

    def define(graph):
        scale = graph.constant(np.array(1, "f4"))
        a, b = (
            ops.dequantize(ops.quantize(value, scale), scale)
            for value in (graph.input("x", "f32", x.shape), graph.constant(weight))
        )
        graph.output("y", ops.linear(a, b))

    engine = opweld.open_engine(define, device=device, precision="fp32")
    assert "opweld::quantized_linear" in operators_in(engine)
    assert torch.equal(engine.run(x=x)["y"], x @ weight.T)


@pytest.mark.parametrize("activation", ["none", "relu"])
def test_a_product_with_a_residual_has_8_bits(activation, device):
    torch.manual_seed(0)
    x, weight = torch.randn(2, 32, 32)

    def define(graph):
        given = graph.input("x", "f32", x.shape)
        y = ops.linear(given, graph.constant(weight), residual=given, activation=activation)
        graph.output("y", y)

    engine = opweld.open_engine(define, device=device, precision="int8", calibration={"x": x})
    assert "opweld::quantized_linear" in operators_in(engine)
    expected = x @ weight.T + x
    expected = expected.relu() if activation == "relu" else expected
    assert relative_error(engine.run(x=x)["y"], expected) < 2e-2


def test_an_export_in_int8_has_explicit_nodes(bert):
    options = {"device": "cpu", "precision": "int8", "calibration": SAMPLES}
    path = opweld.export_onnx(bert, bert / "a.onnx", **options)[0]
    onnx.checker.check_model(path, full_check=True)
    assert onnx.TensorProto.FLOAT16 not in {
        each.data_type for each in onnx.load(path).graph.initializer
    }
    assert [node.op_type for node in onnx.load(path).graph.node].count("QuantizeLinear") == 8
    # On a processor without VNNI, ONNX Runtime's own int8 kernels saturate.
    found = run_session(open_session(path, optimized=False), **HELD_OUT)["last_hidden_state"]
    seen = HELD_OUT["attention_mask"].bool()
    expected = opweld.open_engine(bert, **options).run(**HELD_OUT)["last_hidden_state"]
    assert relative_error(found[seen], expected[seen]) < 3e-2


@needs_wheels
def test_tensorrt_rtx_builds_an_export_in_int8(bert):
    opweld.export_onnx(bert, bert / "a.onnx", precision="int8", ranges={"*": 6})
    assert in_wheel("rtx", bert / "a.onnx") > 0


def test_the_gate_names_the_layer_that_spoils_the_result(bert, device):
    options = {"device": device, "precision": "int8", "calibration": SAMPLES}
    assert opweld.verify(bert, HELD_OUT, **options).passed
    spoiled = options | {"ranges": {"*.0.output": 0.01}}
    verdict = opweld.verify(bert, HELD_OUT, **spoiled)
    assert not verdict.passed
    assert verdict.layers[0].name == "encoder.layer.0.output.dense"
    assert opweld.verify(bert, HELD_OUT, keep={"*.0.output": "fp16"}, **spoiled).passed


def test_the_gate_reports_the_true_error(bert, reference, device):
    inputs = {"input_ids": HELD_OUT["input_ids"]}
    found = opweld.open_engine(bert, device=device, precision="bf16").run(**inputs)
    errors = {name: relative_error(found[name], y) for name, y in reference(**inputs).items()}
    verdict = opweld.verify(bert, inputs, device=device, precision="bf16")
    assert verdict.outputs == pytest.approx(errors, rel=1e-2)


@pytest.mark.parametrize(("step", "passes"), [(0.02, True), (5, False)])
def test_the_gate_sees_the_rounding_of_explicit_nodes(step, passes, device):
    def define(graph):
        x, scale = graph.input("x", "f32", [1, 9]), graph.constant(np.array(step, "f4"))
        graph.output("y", ops.dequantize(ops.quantize(x, scale), scale))

    x = torch.linspace(-1.234, 2, 9)[None]
    verdict = opweld.verify(define, {"x": x}, device=device, precision="fp32")
    error = relative_error((x / step).round() * step, x)
    assert (verdict.passed, verdict.outputs) == (passes, {"y": pytest.approx(error, rel=1e-3)})


def test_a_build_that_fails_the_gate_writes_no_engine(bert, samples, device):
    path = bert / "a.engine"
    build = ["build", bert, "--device", device, "--precision", "int8", "--calibrate", samples]
    report = command(*build, "--verify", samples, "--tolerance", "1e-4", "-o", path, status=1)
    assert report["verify"]["layers"][0]["growth"] > 1e-4
    assert not path.exists()
    assert command(*build, "--verify", samples, "-o", path)["verify"]["passed"]


def test_the_gate_refuses_a_file_that_has_lost_the_fp32_weights(bert, device):
    opweld.open_engine(bert, device=device, precision="bf16").save(bert / "a.engine")
    with refused("holds rounded weights", "verify the model"):
        opweld.verify(bert / "a.engine", HELD_OUT)
    opweld.open_engine(bert, device=device, precision="fp32").save(bert / "a.engine")
    assert (
        opweld.verify(bert / "a.engine", HELD_OUT, precision="bf16", rebuild=True).outputs[
            "last_hidden_state"
        ]
        > 1e-3
    )


def test_the_gate_counts_the_integers_that_differ(device):
    def define(graph):
        x = graph.input("x", "f32", [("n", 1, 4, 4), 3])
        graph.output("y", ops.argmax(ops.linear(x, graph.constant(torch.eye(3)))))

    x = torch.tensor([[1, 0, 1.001], [0, 1, 0], [2, 0, 0], [0, 0, 1]])
    assert opweld.verify(define, {"x": x}, device=device, precision="bf16").outputs == {"y": 0.25}


def test_layers_that_a_file_keeps_stay_kept_until_its_precision_changes(bert):
    options = {"device": "cpu", "rebuild": True}
    opweld.open_engine(
        bert, precision="int8", calibration=SAMPLES, keep={"*.0": "fp32"}, **options
    ).save(bert / "a.engine")
    more = opweld.open_engine(bert / "a.engine", keep={"*.1.intermediate": "fp32"}, **options)
    assert operators_in(more).count("opweld::quantized_linear") == 3
    opweld.open_engine(
        bert, calibration=SAMPLES, keep={"*.0": "int8"}, precision="fp16", **options
    ).save(bert / "a.engine")
    plain = opweld.open_engine(bert / "a.engine", precision="fp32", **options)
    assert "opweld::quantized_linear" not in operators_in(plain)


@pytest.mark.parametrize(
    "options", [{"keep": {"*.LayerNorm": "int8"}}, {"ranges": {"*.LayerNorm": 1}}]
)
def test_8_bits_for_layers_with_no_product_are_refused(bert, options):
    with refused("*.LayerNorm has no linear or convolution that can have 8 bits"):
        opweld.open_engine(bert, precision="int8", calibration=SAMPLES, **options)


def test_to_keep_a_batch_norm_is_to_keep_its_convolution(tmp_path, device):
    save_random(tmp_path, transformers.ResNetModel, embedding_size=8, hidden_sizes=[32], depths=[1])
    inputs = {"pixel_values": torch.randn(1, 3, 224, 224)}
    low, *kept = (
        opweld.open_engine(tmp_path, device=device, precision="bf16", keep=keep).run(**inputs)[
            "last_hidden_state"
        ]
        for keep in ({}, {"*.normalization": "fp32"}, {"*.convolution": "fp32"})
    )
    assert relative_error(*kept) < 1e-3 < relative_error(low, kept[0])


def test_channels_that_were_silent_in_the_samples_keep_some_range(device):
    torch.manual_seed(0)
    weight, x = torch.randn(32, 64), torch.randn(64, 64)
    scales = torch.where(torch.arange(64) < 40, 1e-9, 1)

    def define(graph):
        graph.output("y", ops.linear(graph.input("x", "f32", x.shape), graph.constant(weight)))

    engine = opweld.open_engine(
        define, device=device, precision="int8", calibration={"x": x * scales}
    )
    x *= scales.clamp(min=0.02)
    assert relative_error(engine.run(x=x)["y"], x @ weight.T) < 2e-2


@pytest.mark.parametrize(("outlier", "offset", "rotates"), [(100, 0, True), (1, 5, False)])
def test_an_input_is_rotated_for_int8_if_that_narrows_its_range(device, outlier, offset, rotates):
    torch.manual_seed(0)
    weight, x = torch.randn(32, 256), torch.randn(64, 256) + offset
    x[0, 7] *= outlier

    def define(graph):
        graph.output("y", ops.linear(graph.input("x", "f32", x.shape), graph.constant(weight)))

    engine = opweld.open_engine(define, device=device, precision="int8", calibration={"x": x})
    steps = operators_in(engine)
    assert steps.count("opweld::hadamard") == rotates
    # The rotation does the rounding too.
    assert not rotates or steps[steps.index("opweld::hadamard") + 1] == "opweld::quantized_linear"
    assert relative_error(engine.run(x=x)["y"], x @ weight.T) < 3e-2


def test_samples_whose_rotation_overflows_are_calibrated_as_they_are(device):
    x, weight = torch.full((2, 128), 8000).half(), torch.full((16, 128), 2**-10).half()

    def define(graph):
        graph.output("y", ops.linear(graph.input("x", "f16", x.shape), graph.constant(weight)))

    engine = opweld.open_engine(define, device=device, precision="int8", calibration={"x": x})
    assert relative_error(engine.run(x=x)["y"], torch.full((2, 16), 1000)) < 2e-3


def shortcut_blocks(graph, weights):
    x = graph.input("x", "f32", [3, 32, 13, 9])
    for first, second in weights:
        inner = ops.relu(ops.conv2d(x, graph.constant(first), padding=1))
        x = ops.relu(ops.conv2d(inner, graph.constant(second)) + x)
    graph.output("y", ops.reduce_mean(x, axes=[2]))


@pytest.mark.parametrize(("precision", "bound"), [("int8", 2e-2), ("fp8", 6e-2)])
def test_convolutions_pass_eight_bits_to_each_other(device, precision, bound):
    if (device, precision) == ("cpu", "fp8"):
        pytest.skip("the CPU has no fp8")
    torch.manual_seed(0)
    weights = [(torch.randn(48, 32, 3, 3) / 17, torch.randn(32, 48, 1, 1) / 7) for _ in range(3)]
    inputs = {"x": torch.randn(3, 32, 13, 9)}

    def define(graph):
        shortcut_blocks(graph, weights)

    engine = opweld.open_engine(define, device=device, precision=precision, calibration=inputs)
    expected = inputs["x"]
    for first, second in weights:
        inner = torch.conv2d(expected, first, padding=1).relu()
        expected = (torch.conv2d(inner, second) + expected).relu()
    assert 1e-3 < relative_error(engine.run(**inputs)["y"], expected.mean(2)) < bound
    # Only the input is quantised by a step of its own.
    steps = engine.steps()
    assert steps.count("quantized_conv2d)") == 6
    assert len(steps.splitlines()) == 8, steps


def test_a_resnet_has_eight_bits_but_for_its_stem_and_what_is_kept(tmp_path, device):
    sizes = {"embedding_size": 16, "hidden_sizes": [64, 128], "depths": [1, 2]}
    save_random(tmp_path, transformers.ResNetModel, **sizes)
    samples = {"pixel_values": torch.randn(2, 3, 224, 224)}
    options = {"device": device, "precision": "int8", "calibration": samples}
    options["shapes"] = {"pixel_values": (2, 3, 224, 224)}
    assert opweld.open_engine(tmp_path, **options).steps().count("quantized_conv2d)") == 11
    assert opweld.verify(tmp_path, samples, **options).passed
    kept = opweld.open_engine(tmp_path, keep={"*.shortcut.normalization": "fp32"}, **options)
    assert kept.steps().count("quantized_conv2d)") == 9


def test_a_nan_in_an_epilogue_that_quantises_is_an_error(device):
    def define(graph):
        x = graph.input("x", "f32", [1, 16, 4, 4])
        filters = graph.constant(torch.eye(16).reshape(16, 16, 1, 1))
        graph.output("y", ops.conv2d(ops.sqrt(ops.conv2d(x, filters)), filters))

    engine = opweld.open_engine(define, device=device, precision="int8", ranges={"*": 4})
    x = torch.full((1, 16, 4, 4), 4.0)
    assert relative_error(engine.run(x=x)["y"], x / 2) < 1e-2
    x[0, 3, 2, 1] = -1
    with refused("it met a NaN"):
        engine.run(x=x)
