"""NVIDIA's own software: the wheels that need no GPU, and all of TensorRT if asked for."""

import os
import shutil
import subprocess

import graphs
import numpy as np
import pytest
import torch
from graphs import noise
from runtimes import in_wheel, needs_wheels
from support import (
    BUILD,
    DEMO_PACK,
    HOSTED_PACK,
    command,
    needs_host,
    padded_batch,
    refused,
    relative_error,
    save_small_bert,
)

import opweld

needs_adapter = needs_host("tensorrt")
needs_tensorrt = pytest.mark.skipif(
    "OPWELD_TEST_TENSORRT" not in os.environ,
    reason="it needs a full TensorRT and a GPU: scripts/test --tensorrt",
)


@needs_wheels
@needs_adapter
def test_the_lean_runtimes_registry_lists_and_creates_every_plugin():
    made = in_wheel("lean", DEMO_PACK)
    assert sorted(made) == dir(graphs.demo)
    assert made["circ_pad"] == ["demo", "circ_pad", "1", ["pads"]]


@needs_wheels
@needs_adapter
def test_an_operator_declared_in_python_is_a_plugin_of_the_lean_runtime():
    listed, created, takes_its_enums = in_wheel("lean", "python")
    assert listed == ["double_", "non_zero", "shift", "wrap"]
    assert created == ["style::shift", "style::shift", "style::wrap", "demo::add_scalar"]
    assert takes_its_enums


@needs_wheels
def test_tensorrt_rtx_builds_a_network_that_python_fills():
    assert in_wheel("rtx", "python") == [
        True,
        [["x", "f32", [-1, 2], False]],
        [["y", "f32", [-1, 2], False]],
        False,
    ]


@needs_wheels
@pytest.mark.parametrize("define", graphs.STANDARD)
def test_tensorrt_rtx_parses_and_builds(define, tmp_path):
    [path] = opweld.export_onnx(define, tmp_path / "a.onnx")
    assert in_wheel("rtx", path) > 0


@needs_wheels
@needs_adapter
@pytest.mark.parametrize(
    ("define", "first"),
    [
        (graphs.example_pack, "add_scalar"),
        (graphs.sizes, "non_zero"),
        (graphs.hard_nodes, "Unique"),
    ],
)
def test_its_parser_resolves_a_custom_node_to_the_pack(define, first, tmp_path):
    [path] = opweld.export_onnx(define, tmp_path / "a.onnx")
    assert in_wheel("rtx", path, DEMO_PACK, HOSTED_PACK) == f"Successfully created plugin: {first}"


@needs_wheels
@pytest.mark.parametrize("precision", ["fp32", "fp16", "bf16"])
def test_tensorrt_rtx_builds_bert(tmp_path, precision):
    save_small_bert(tmp_path)
    command("export", tmp_path, "--precision", precision, "-o", tmp_path / "a.onnx")
    assert in_wheel("rtx", tmp_path / "a.onnx") > 0


@needs_wheels
def test_tensorrt_rtx_takes_an_output_of_u8(tmp_path):
    def define(graph):
        graph.output("y", opweld.ops.cast(graph.input("x", "f32", [4]) * 255, to="u8"))

    [path] = opweld.export_onnx(define, tmp_path / "a.onnx")
    assert in_wheel("rtx", path) > 0


def test_without_tensorrt_the_error_says_what_to_install():
    library = command("info")["libraries"]["TensorRT"]
    if library["found"]:
        pytest.skip("TensorRT is installed")
    with refused(library["reason"], "install", "TENSORRT_ROOT"):
        opweld.open_engine(graphs.views, backend="tensorrt")


@needs_tensorrt
@pytest.mark.parametrize("define", graphs.STANDARD + graphs.CUSTOM)
def test_an_engine_is_built_reused_saved_and_run(define, tmp_path):
    options = {"backend": "tensorrt", "precision": "fp32"}
    built = opweld.open_engine(define, rebuild=True, **options)
    again = opweld.open_engine(define, **options)
    assert (built.was_built, again.was_built) == (True, False)
    built.save(tmp_path / "a.engine")
    saved = opweld.open_engine(tmp_path / "a.engine", packs=[DEMO_PACK, HOSTED_PACK])
    reference = opweld.open_engine(define, device="cpu")
    for engine in (built, again, saved):
        for rows in (4, 4, 4, 1, 9, 4):
            found = engine.run(x=noise(rows, 6))
            for name, expected in reference.run(x=noise(rows, 6)).items():
                np.testing.assert_allclose(found[name], expected, 1e-4, 1e-4, err_msg=name)


@needs_tensorrt
def test_a_run_with_plugins_is_captured():
    engine = opweld.open_engine(graphs.example_pack, backend="tensorrt", precision="fp32")
    x = torch.tensor(noise(4, 6), device="cuda")
    buffers = engine.run(x=x) | {"x": x}
    execution = engine.execution()
    execution.enqueue(buffers)
    execution.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        execution.enqueue(buffers)
    x += 1
    graph.replay()
    for name, expected in engine.run(x=x).items():
        assert torch.equal(buffers[name], expected), name


@needs_tensorrt
def test_bert_runs_from_its_folder_and_from_onnx(tmp_path):
    reference = save_small_bert(tmp_path)
    inputs = padded_batch(3, 11, 50)
    expected = reference(**inputs).last_hidden_state
    [path] = opweld.export_onnx(tmp_path, tmp_path / "a.onnx")
    shapes = dict.fromkeys(inputs, "1x1:2x8:4x40")
    for model, options, bound in [(tmp_path, {}, 5e-3), (path, {"shapes": shapes}, 1e-4)]:
        engine = opweld.open_engine(model, backend="tensorrt", **options)
        assert relative_error(engine.run(**inputs)["last_hidden_state"], expected) < bound


@needs_tensorrt
def test_a_network_function_is_built_once():
    lines = [subprocess.check_output(BUILD / "network", text=True) for _ in range(2)]
    assert lines == ["built 11 22\n", "hit 11 22\n"]


@needs_tensorrt
@pytest.mark.parametrize("aot", [False, True])
def test_a_python_function_fills_a_network_with_python_plugins(aot):
    import tensorrt as trt
    import trt_style  # noqa: F401

    style = opweld.plugin.op.style

    def fill(network, weights):
        x = network.add_input("x", trt.float32, (-1, 2))
        y = network.add_plugin(style.shift(x, amount=10), aot=aot).get_output(0)
        y.name = "y"
        network.mark_output(y)

    model = opweld.tensorrt.Network(fill)
    options = {"graph_version": f"1 {aot}", "shapes": {"x": "1x2:2x2:8x2"}, "packs": [style]}
    engines = [opweld.open_engine(model, **options) for _ in range(2)]
    assert [engine.was_built for engine in engines] == [True, False]
    assert engines[1].run(x=np.array([[1, 2]], "float32"))["y"].tolist() == [[11, 12]]


@needs_tensorrt
def test_trtexec_loads_the_pack(tmp_path):
    folders = [
        f"{os.environ.get('TENSORRT_ROOT')}/bin",
        "/usr/src/tensorrt/bin",
        os.environ["PATH"],
    ]
    trtexec = shutil.which("trtexec", path=os.pathsep.join(folders))
    assert trtexec, "trtexec is neither on PATH nor under TENSORRT_ROOT"
    [path] = opweld.export_onnx(graphs.example_pack, tmp_path / "a.onnx")
    options = [f"--onnx={path}", f"--dynamicPlugins={DEMO_PACK}", "--shapes=x:4x6", "--duration=1"]
    assert "PASSED" in subprocess.check_output([trtexec, *options], text=True)
