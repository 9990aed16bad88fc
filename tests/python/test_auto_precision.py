"""The search for the fastest mix of precisions."""

import shlex
import subprocess

import onnx
import pytest
import torch
import transformers
from runtimes import in_wheel, needs_wheels, open_session, run_session
from safetensors.torch import save_file
from support import (
    BUILD,
    command,
    needs_gpu,
    padded_batch,
    refused,
    relative_error,
    save_random,
    save_small_bert,
)

import opweld
from opweld import ops

SAMPLES = padded_batch(12, 17, 50)


@pytest.fixture(scope="module")
def large_t5(tmp_path_factory):
    """An ONNX file whose residual stream reaches millions, with its samples and results."""
    folder = tmp_path_factory.mktemp("t5")
    sizes = {"vocab_size": 50, "d_model": 256, "d_kv": 64, "num_heads": 4, "d_ff": 512}
    model = save_random(
        folder, transformers.T5EncoderModel, num_layers=3, feed_forward_proj="gated-gelu", **sizes
    )
    for block in model.encoder.block:
        block.layer[0].SelfAttention.q.weight /= 8
    model.encoder.block[1].layer[1].DenseReluDense.wo.weight *= 3e4
    model.encoder.block[1].layer[1].DenseReluDense.wi_1.weight *= 30
    inputs = {name: padded_batch(8, 128, 50)[name] for name in ("input_ids", "attention_mask")}
    torch.onnx.export(model, (), folder / "t5.onnx", kwargs=inputs, output_names=["y"])
    save_file(inputs, folder / "samples.safetensors")
    return folder / "t5.onnx", inputs, model(**inputs).last_hidden_state


def gemm_types(path):
    graph = onnx.shape_inference.infer_shapes(onnx.load(path)).graph
    types = {each.name: each.type.tensor_type.elem_type for each in graph.value_info}
    found = [types[node.output[0]] for node in graph.node if node.op_type == "MatMul"]
    return [onnx.TensorProto.DataType.Name(each) for each in found]


def test_a_model_with_large_activations_passes_and_its_options_reproduce_it(large_t5, device):
    path, inputs, expected = large_t5
    with refused("block.1.layer.1.DenseReluDense.wo", "too large for 16 bits"):
        opweld.open_engine(path, device=device, precision="fp16").run(**inputs)
    engine = opweld.open_engine(path, device=device, precision="auto", calibration=inputs)
    assert relative_error(engine.run(**inputs)["y"], expected) < 1e-2
    again = opweld.open_engine(path, device=device, precision=engine.precision, keep=engine.keep)
    assert relative_error(again.run(**inputs)["y"], engine.run(**inputs)["y"]) < 2e-3
    assert (again.precision, again.keep) == (engine.precision, engine.keep)


def test_an_export_keeps_only_what_overflows_and_runs_in_onnx_runtime(large_t5, tmp_path, capfd):
    path, inputs, expected = large_t5
    out = opweld.export_onnx(path, tmp_path / "a.onnx", precision="auto", calibration=inputs)[0]
    chosen = capfd.readouterr().err
    assert 'auto chose precision="fp16", keep={"encoder.block.1.layer.1.DenseReluDense.wo' in chosen
    assert gemm_types(out).count("FLOAT") == 1
    assert relative_error(run_session(open_session(out), **inputs)["y"], expected) < 1e-2


def test_the_command_prints_options_that_write_the_same_file(large_t5, tmp_path):
    path = large_t5[0]
    search = ["--precision", "auto", "--verify", path.parent / "samples.safetensors"]
    for folder in "ab":
        (tmp_path / folder).mkdir()
    export = [BUILD / "opweld", "export", path, *search, "-o", tmp_path / "a/out.onnx"]
    printed = subprocess.run(export, capture_output=True, text=True, check=True).stderr
    options = shlex.split(printed.split("auto chose ")[1])
    command("export", path, *options, "-o", tmp_path / "b/out.onnx")
    assert (tmp_path / "a/out.onnx").read_bytes() == (tmp_path / "b/out.onnx").read_bytes()


@needs_wheels
def test_tensorrt_rtx_builds_the_mix(large_t5, tmp_path):
    path, inputs, _ = large_t5
    opweld.export_onnx(path, tmp_path / "a.onnx", precision="auto", calibration=inputs)
    assert in_wheel("rtx", tmp_path / "a.onnx") > 0


def cancelling(graph):
    """The layer `cancels` takes the difference of two nearly equal sums."""
    generator = torch.Generator().manual_seed(0)
    first, second, last = torch.randn(3, 64, 64, generator=generator) / 8
    x = graph.input("x", "f32", [("n", 1, 8, 8), 64])
    with graph.scope("first"):
        x = ops.tanh(ops.linear(x, graph.constant(first)))
    with graph.scope("cancels"):
        x = ops.linear(
            ops.concat(x, x, axis=1),
            graph.constant(torch.cat([300 + second, torch.full((64, 64), -300.0)], 1)),
        )
    with graph.scope("last"):
        graph.output("y", ops.linear(ops.tanh(x), graph.constant(last)))


def test_a_layer_that_drifts_is_kept(tmp_path, capfd):
    samples = {"x": torch.randn(16, 64, generator=torch.Generator().manual_seed(1))}
    assert not opweld.verify(cancelling, samples, precision="fp16").passed
    opweld.export_onnx(cancelling, tmp_path / "a.onnx", precision="auto", calibration=samples)
    assert 'precision="fp16", keep={"cancels/*": "fp32"}\n' in capfd.readouterr().err


def test_a_wider_tolerance_lets_in_8_bits_and_holds_for_each_sample(tmp_path):
    bert = tmp_path / "bert"
    reference = save_small_bert(bert, hidden_size=64, intermediate_size=96)
    counts = []
    for tolerance in (0.005, 0.14):
        path = tmp_path / f"{tolerance}.onnx"
        opweld.export_onnx(bert, path, precision="auto", calibration=SAMPLES, tolerance=tolerance)
        counts.append([node.op_type for node in onnx.load(path).graph.node].count("QuantizeLinear"))
        found = run_session(open_session(path, optimized=False), **SAMPLES)["last_hidden_state"]
        rows = zip(found, reference(**SAMPLES).last_hidden_state, strict=True)
        assert max(relative_error(*row) for row in rows) < tolerance
    assert counts[0] < counts[1] == 8


def test_the_gate_lends_its_samples_and_the_choice_is_cached(tmp_path, device):
    save_small_bert(tmp_path, hidden_size=64, intermediate_size=96)
    verdict = opweld.verify(tmp_path, SAMPLES, device=device, precision="auto")
    assert (verdict.passed, verdict.tolerance) == (True, 0.01)
    options = {"device": device, "precision": "auto", "calibration": SAMPLES}
    assert not opweld.open_engine(tmp_path, **options).was_built
    exact = opweld.open_engine(tmp_path, tolerance=1e-6, **options)
    assert (exact.was_built, exact.precision) == (True, "fp32")


def test_the_callers_own_layers_stay_kept(tmp_path, device):
    save_small_bert(tmp_path)
    keep = {"embeddings": "bf16"}
    options = {"device": device, "precision": "auto", "calibration": SAMPLES, "tolerance": 0.03}
    assert opweld.open_engine(tmp_path, keep=keep, **options).keep.popitem() == keep.popitem()


@needs_gpu
def test_a_gpu_gets_16_bits_where_they_are_the_faster(large_t5):
    path, inputs, _ = large_t5
    engine = opweld.open_engine(path, device="cuda", precision="auto", calibration=inputs)
    assert (engine.precision, len(engine.keep)) == ("fp16", 1)


@pytest.mark.parametrize(
    ("options", "text"),
    [
        ({"precision": "auto"}, "needs sample inputs; give calibration="),
        ({"precision": "fp16", "tolerance": 0.1}, "tolerance= is only for the precision auto"),
        ({"keep": {"first": "auto"}}, "auto is a precision for the whole model"),
        (
            {"precision": "auto", "calibration": {"x": torch.ones(1, 64)}, "tolerance": -1},
            "a tolerance is 0 or more",
        ),
        ({"precision": "auto", "calibration": {"z": torch.ones(1, 64)}}, "choosing the precision"),
    ],
)
def test_a_search_that_cannot_run_is_refused(options, text):
    with refused(text):
        opweld.open_engine(cancelling, **options)
