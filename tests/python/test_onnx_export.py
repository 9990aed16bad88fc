"""Exported graphs, in the ONNX checker and in the real ONNX Runtime."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import graphs
import numpy as np
import onnx
import pytest
from graphs import noise
from onnx import helper
from runtimes import open_session, run_session
from support import (
    DEMO_PACK,
    HOSTED_PACK,
    ROOT,
    command,
    padded_batch,
    refused,
    relative_error,
    save_small_bert,
)

import opweld


@pytest.mark.parametrize("define", graphs.STANDARD + graphs.CUSTOM)
def test_onnx_runtime_gives_what_our_engine_does(define, tmp_path):
    [path] = opweld.export_onnx(define, tmp_path / "a.onnx")
    onnx.checker.check_model(path, full_check=True)
    session = open_session(path, [DEMO_PACK, HOSTED_PACK] if define in graphs.CUSTOM else [])
    engine = opweld.open_engine(define, device="cpu")
    for rows in range(1, 10):
        found = run_session(session, x=noise(rows, 6))
        for name, expected in engine.run(x=noise(rows, 6)).items():
            assert found[name].dtype == expected.dtype, name
            np.testing.assert_allclose(found[name], expected, 1e-5, 1e-5, err_msg=name)


@pytest.mark.parametrize("precision", ["fp16", "bf16"])
@pytest.mark.parametrize("define", graphs.STANDARD)
def test_an_export_in_16_bits_is_valid(define, precision, tmp_path):
    [path] = opweld.export_onnx(define, tmp_path / "a.onnx", precision=precision)
    onnx.checker.check_model(path, full_check=True)


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int32", "int64", "float32"])
def test_division_and_shifts_are_right_at_their_extremes(dtype, tmp_path):
    is_float = dtype == "float32"
    limits = np.finfo(dtype) if is_float else np.iinfo(dtype)
    small = np.array([-5, -2, -1, 0, 1, 3, 7, 8, 31, 32, 63, 64]).astype(dtype)
    values = np.append(small, np.array([np.inf] if is_float else [limits.min, limits.max], dtype))

    @opweld.pointwise
    def formula(a, b):
        return (a // b, a % b) if is_float else (a // b, a % b, a << b, a >> b)

    def define(graph):
        a = graph.input("a", dtype, [len(values), 1])
        for i, result in enumerate(formula(a, graph.input("b", dtype, [len(values)]))):
            graph.output(f"y{i}", result)

    [path] = opweld.export_onnx(define, tmp_path / "a.onnx")
    found = run_session(open_session(path), a=values[:, None], b=values)
    for i, expected in enumerate(formula(values[:, None], values)):
        np.testing.assert_array_equal(found[f"y{i}"], expected)


def test_a_residual_is_added_in_f32(tmp_path):
    def define(graph):
        x = graph.input("x", "f16", [2])
        graph.output("y", opweld.ops.layer_norm(x, graph.constant(np.ones(2, "f2")), residual=x))

    [path] = opweld.export_onnx(define, tmp_path / "a.onnx")
    assert run_session(open_session(path), x=np.array([40000, 1], "f2"))["y"].tolist() == [1, -1]


def test_every_example_operator_is_a_node_that_names_its_pack(tmp_path):
    nodes = {}
    for define in graphs.CUSTOM:
        [path] = opweld.export_onnx(define, tmp_path / "a.onnx")
        nodes |= {f"{n.domain}::{n.op_type}": n for n in onnx.load(path).graph.node if n.domain}
    assert {name for name in nodes if name.startswith("demo")} == {
        f"demo::{name}" for name in dir(graphs.demo)
    }
    settings = {a.name: helper.get_attribute_value(a) for a in nodes["hosted::Unique"].attribute}
    assert (settings["plugin_namespace"], settings["plugin_version"]) == (b"hosted", b"2")
    assert (settings["k"], settings["opweld_omitted"]) == (b"1099511627779", [1])


@pytest.mark.parametrize("define", graphs.STANDARD + graphs.CUSTOM)
def test_an_export_comes_back_in(define, device, tmp_path):
    [path] = opweld.export_onnx(define, tmp_path / "a.onnx")
    packs = [DEMO_PACK, HOSTED_PACK]
    engines = (
        opweld.open_engine(path, device=device, packs=packs),
        opweld.open_engine(define, device=device),
    )

    found, expected = (engine.run(x=noise(5, 6)) for engine in engines)
    assert list(found) == list(expected)
    for name, result in expected.items():
        np.testing.assert_allclose(found[name], result, 1e-5, 1e-5, err_msg=name, strict=True)


def test_an_output_is_named_by_its_node_and_a_node_has_every_field_of_its_plugin(tmp_path):
    def define(graph):
        x = graph.input("x", "f32", [2])
        graph.output("bytes", opweld.ops.cast(x, to="u8"))
        graph.output("y", opweld.load_pack(HOSTED_PACK).Unique(x))

    [path] = opweld.export_onnx(define, tmp_path / "a.onnx")
    makers = {node.output[0]: node for node in onnx.load(path).graph.node}
    assert (makers["bytes"].op_type, makers["y"].op_type) == ("Cast", "Unique")
    assert "opweld_omitted" in {each.name for each in makers["y"].attribute}


def one_node_model(kind, inputs, result=None, **attributes):
    """It reads the node's first result, and says nothing of it but perhaps its type."""
    domain, name = kind.split("::")
    nodes = [helper.make_node(name, list(inputs), ["y"], domain=domain, **attributes)]
    nodes.append(helper.make_node("Identity", ["y"], ["z"]))
    graph = helper.make_graph(
        nodes,
        "test",
        [helper.make_tensor_value_info(name, *spec) for name, spec in inputs.items() if name],
        [onnx.ValueInfoProto(name="z")],
        value_info=[] if result is None else [helper.make_tensor_value_info("y", result, None)],
    )
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid(domain, 1)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=8).SerializeToString()


def one_node(kind, inputs, **attributes):
    return open_session(one_node_model(kind, inputs, **attributes), [DEMO_PACK, HOSTED_PACK])


F32, F16, I64 = onnx.TensorProto.FLOAT, onnx.TensorProto.FLOAT16, onnx.TensorProto.INT64


def test_the_pack_infers_types_and_shapes():
    session = one_node("demo::circ_pad", {"x": (F16, ["batch", "rows", 3])}, pads=[1, 1, 2, 0])
    [output] = session.get_outputs()
    assert (output.type, output.shape) == ("tensor(float16)", ["batch", "rows + 2", 5])


def test_versions_gaps_and_variadic_inputs_resolve():
    x = np.zeros(2, "float32")
    for attributes, expected in [({}, 1), ({"plugin_version": "2", "k": -3}, 98)]:
        assert (
            run_session(one_node("hosted::Unique", {"x": (F32, [2])}, **attributes), x=x)["z"][0]
            == expected
        )
    session = one_node("hosted::Unique", {"x": (F32, [2]), "": None, "m": (F32, [1])})
    assert run_session(session, x=x, m=np.ones(1, "float32"))["z"].tolist() == [2, 2]
    assert run_session(one_node("demo::non_zero", {"x": (F32, [2])}), x=x + 1)["z"].tolist() == [
        [0],
        [1],
    ]
    session = one_node("hosted::last", {"a": (F32, [2]), "b": (F16, ["n"])})
    assert run_session(session, a=x, b=np.ones(3, "float16"))["z"].tolist() == [1, 1, 1]


RUN_ON_ONES = f"""
import sys, numpy, onnxruntime
options = onnxruntime.SessionOptions()
options.register_custom_ops_library("{DEMO_PACK}")
options.register_custom_ops_library("{HOSTED_PACK}")
session = onnxruntime.InferenceSession(sys.stdin.buffer.read(), options)
inputs = {{each.name: numpy.ones(each.shape, "float32") for each in session.get_inputs()}}
print(onnxruntime.__version__[:4], session.run(None, inputs)[0].ravel().tolist())"""


@pytest.mark.parametrize(
    ("kind", "inputs", "result", "expected"),
    [
        ("demo::add_scalar", {"x": (F32, [2])}, F32, [2.0, 2.0]),
        ("demo::non_zero", {"x": (F32, [2])}, I64, None),
        ("hosted::Unique", {"x": (F32, [2]), "": None, "m": (F32, [1])}, F32, [3.0, 3.0]),
    ],
)
def test_the_oldest_onnx_runtime_takes_fewer_outputs_and_gaps(kind, inputs, result, expected):
    oldest = ROOT / ".venv/oldest-onnxruntime"
    if not oldest.exists():
        pytest.skip("scripts/test installs it, for the Pythons that it has wheels for")
    ran = subprocess.run(
        [sys.executable, "-c", RUN_ON_ONES],
        input=one_node_model(kind, inputs, result),
        env=os.environ | {"PYTHONPATH": str(oldest)},
        capture_output=True,
    )
    if expected is None:  # It gives every output the type of the input, and must say so, not abort.
        assert (ran.returncode, b"Type Error" in ran.stderr) == (1, True)
    else:
        assert ran.stdout.decode() == f"1.17 {expected}\n", ran.stderr


def test_refusals_reach_the_caller_with_their_reason(capfd):
    with pytest.raises(Exception, match="type inference failed"):
        one_node("hosted::Unique", {"x": (F32, [2])}, plugin_version="7")
    assert "hosted::Unique has no version 7" in capfd.readouterr().err
    with pytest.raises(Exception, match="type inference failed"):
        one_node("demo::add_scalar", {"x": (I64, [2])})
    assert "x must be f32 or f16 or bf16" in capfd.readouterr().err
    session = one_node("demo::masked_mean_pool", {"x": (F32, [1, "a", 2]), "m": (I64, [1, "b"])})
    with pytest.raises(Exception, match="demo::masked_mean_pool: mask does not fit x"):
        run_session(session, x=noise(1, 3, 2), m=np.ones((1, 4), "int64"))
    assert run_session(session, x=noise(1, 3, 2), m=np.ones((1, 3), "int64"))["z"].shape == (1, 2)


def test_threads_share_a_session():
    session = one_node("demo::add_scalar", {"x": (F32, ["n"])})
    with ThreadPoolExecutor(4) as pool:
        results = pool.map(
            lambda n: run_session(session, x=np.zeros(n, "float32"))["z"].sum(), range(200)
        )
    assert list(results) == list(range(200))


@pytest.mark.parametrize(("precision", "bound"), [("fp32", 1e-5), ("fp16", 5e-3)])
def test_the_command_exports_a_folder_or_an_engine_file(tmp_path, precision, bound):
    reference = save_small_bert(tmp_path)
    command("build", tmp_path, "--precision", precision, "-o", tmp_path / "a.engine")
    inputs = padded_batch(3, 11, 50)
    for model in (tmp_path, tmp_path / "a.engine"):
        command("export", model, "--precision", precision, "-o", tmp_path / "a.onnx")
        onnx.checker.check_model(tmp_path / "a.onnx", full_check=True)
        session = open_session(tmp_path / "a.onnx")
        assert session.get_outputs()[0].shape == ["batch", "seq", 32]
        found = run_session(session, **inputs)["last_hidden_state"]
        assert relative_error(found, reference(**inputs).last_hidden_state) < bound


def test_a_failed_export_leaves_the_old_file(tmp_path):
    (tmp_path / "a.onnx").write_text("old")
    with refused("the graph has no output"):
        opweld.export_onnx(graphs.rows, tmp_path / "a.onnx")
    assert (tmp_path / "a.onnx").read_text() == "old"


def test_the_adapters_tables_are_those_of_onnx_runtimes_header():
    roots = [os.environ.get("ONNXRUNTIME_ROOT", "/usr/local"), "/usr"]
    folders = ["include", "include/onnxruntime", "include/onnxruntime/core/session"]
    places = [Path(root, folder) for root in roots for folder in folders]
    found = [place for place in places if (place / "onnxruntime_c_api.h").exists()]
    if not found:
        pytest.skip("ONNX Runtime's headers were not found; set ONNXRUNTIME_ROOT")
    source = ROOT / "tests/hosts/onnxruntime_layout.cc"
    compiler = ["c++", "-std=c++20", "-fsyntax-only", "-Wno-ignored-attributes"]
    subprocess.run([*compiler, f"-I{ROOT}/src", f"-I{found[0]}", source], check=True)
