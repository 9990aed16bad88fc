"""ONNX files as they are found, their free axes, and the errors for bad ones."""

import subprocess
import sys

import numpy as np
import onnx
import pytest
import safetensors.numpy
from google.protobuf.internal.encoder import _VarintBytes
from graphs import noise
from onnx import helper
from onnx_text import assert_as_in_onnx_runtime, check, parse, write
from support import command, refused

import opweld

SCALE = "(float[n,4] x) => (y) { y = Mul(x, w) }"


def open_on_cpu(path, **options):
    return opweld.open_engine(path, device="cpu", **options)


def saved(model, folder):
    (folder / "model.onnx").write_bytes(model.SerializeToString())
    return folder / "model.onnx"


def external(name, shape, **entries):
    tensor = onnx.TensorProto(name=name, dims=shape, data_type=1, data_location=1)
    for key, value in entries.items():
        tensor.external_data.add(key=key, value=str(value))
    return tensor


def with_external_weight(folder, **entries):
    model = parse(SCALE)
    model.graph.initializer.append(external("w", [4], **entries))
    return saved(model, folder)


def test_external_data_needs_no_length_or_alignment_and_is_in_the_caches_key(device, tmp_path):
    path = with_external_weight(tmp_path, location="w.bin", offset=3)
    for weight in noise(2, 4):
        (tmp_path / "w.bin").write_bytes(b"abc" + weight.tobytes() + b"more")
        found = opweld.open_engine(path, device=device).run(x=noise(2, 4))["y"]
        np.testing.assert_array_equal(found, noise(2, 4) * weight)


@pytest.mark.parametrize("location", ["../w.bin", "{folder}/w.bin", "link.bin", "a/../../w.bin"])
def test_external_data_outside_the_folder_is_refused(location, tmp_path):
    noise(4).tofile(tmp_path / "w.bin")
    (tmp_path / "model").mkdir()
    (tmp_path / "model/link.bin").symlink_to(tmp_path / "w.bin")
    with refused("outside its folder"):
        open_on_cpu(
            with_external_weight(tmp_path / "model", location=location.format(folder=tmp_path))
        )


def test_external_data_that_is_short_or_missing_is_named(tmp_path):
    path = with_external_weight(tmp_path, location="w.bin")
    with refused("w.bin"):
        open_on_cpu(path)
    noise(3).tofile(tmp_path / "w.bin")
    with refused("16 bytes from 0 are not within w.bin"):
        open_on_cpu(path)


PEAK = """
import sys, numpy, opweld
def peak():
    return int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]) * 1024
before = peak()
y = opweld.open_engine(sys.argv[1], device="cpu").run(x=numpy.ones((1, 2048), "float32"))["y"]
print(y[0, 0], peak() - before)
"""


@pytest.mark.parametrize("is_external", [False, True])
def test_opening_takes_little_more_memory_than_the_weights(is_external, tmp_path):
    layers = 16
    weights = {f"w{i}": np.eye(2048, dtype="float32") * (i + 1) for i in range(layers)}
    body = " ".join(f"a{i + 1} = MatMul(a{i}, w{i})" for i in range(layers))
    model = parse(
        f"(float[n,2048] x) => (y) {{ a0 = Relu(x) {body} y = Log(a{layers}) }}", **weights
    )
    onnx.save(model, tmp_path / "model.onnx", save_as_external_data=is_external)
    printed = subprocess.check_output([sys.executable, "-c", PEAK, tmp_path / "model.onnx"])
    result, peak = map(float, printed.split())
    assert result == pytest.approx(np.log(np.arange(1, layers + 1)).sum())
    assert peak < 1.5 * sum(weight.nbytes for weight in weights.values())


def test_an_initializer_that_is_an_input_is_a_weight_that_can_be_given_anew(tmp_path):
    path = write(tmp_path, "(float[n,4] x, float[4] w) => (y) { y = Mul(x, w) }", w=noise(4))
    assert [spec.name for spec in check(path, "cpu", {"x": noise(3, 4)}).inputs] == ["x"]
    found = open_on_cpu(path, constants={"w": np.ones(4, "float32")}).run(x=noise(3, 4))["y"]
    np.testing.assert_array_equal(found, noise(3, 4))


def test_stated_shapes_of_results_and_the_order_of_nodes_do_not_matter(tmp_path):
    model = parse("(float[n,4] x) => (int8[7] y) <bool[1,2,3] a> { y = Neg(a) a = Relu(x) }")
    found = open_on_cpu(saved(model, tmp_path)).run(x=noise(3, 4))["y"]
    np.testing.assert_array_equal(found, -noise(3, 4).clip(0))


def test_tensors_may_have_any_names(device, tmp_path):
    x, w, y = 'in put:0 "*/', "w\n#include <x>", "出力.1/%s{}"
    port = helper.make_tensor_value_info(x, 1, ["n + 1 (é)", 4])
    graph = helper.make_graph(
        [helper.make_node("Mul", [x, w], [y], name="*/ } \\")],
        "",
        [port],
        [onnx.ValueInfoProto(name=y)],
        [onnx.numpy_helper.from_array(noise(4), w)],
    )
    path = saved(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)]), tmp_path)
    opweld.open_engine(path, device=device).save(tmp_path / "a.engine")
    found = opweld.open_engine(tmp_path / "a.engine", device=device).run(**{x: noise(3, 4)})[y]
    np.testing.assert_array_equal(found, noise(3, 4) * noise(4))


def test_an_input_or_a_weight_may_be_an_output(device, tmp_path):
    path = write(tmp_path, "(float[n] x) => (float[n] x, float[2] w, y) { y = Neg(x) }", w=noise(2))
    check(path, device, {"x": noise(3)})


def test_a_refusal_lists_every_node(tmp_path):
    text = """(float[n] x) => (y) { [first] a = Unheard(x) [second] b = local.mine(a)
        [third] c = Resize<mode="quintic">(x, "", x) y = Sum(b, c) }"""
    with refused(
        "3 of its nodes",
        "first (Unheard, opset 20)",
        "second (local::mine, opset 1)",
        "packs=",
        "quintic",
    ):
        open_on_cpu(write(tmp_path, text))


def test_a_file_that_is_cut_off_anywhere_is_refused(tmp_path):
    whole = parse(SCALE, w=noise(4)).SerializeToString()
    for length in range(whole.index(b"com.microsoft") - 4):
        (tmp_path / "model.onnx").write_bytes(whole[:length])
        with refused("model.onnx"):
            open_on_cpu(tmp_path / "model.onnx")


def test_graphs_that_are_nested_too_deeply_are_refused(tmp_path):
    def field(number, message):
        return bytes([number << 3 | 2]) + _VarintBytes(len(message)) + message

    # Protobuf itself would not write it. A graph has a node, with an attribute, with a graph.
    graph = b""
    for _ in range(5000):
        graph = field(1, field(5, field(6, graph)))
    (tmp_path / "model.onnx").write_bytes(field(7, graph))
    with refused("graphs are nested over 32 deep"):
        open_on_cpu(tmp_path / "model.onnx")


BAD_GRAPHS = {
    "a cycle through": "(float[n] x) => (y) { a = Add(x, y) y = Neg(a) }",
    "nothing gives z": "(float[n] x) => (y) { y = Add(x, z) }",
    "two nodes give y": "(float[n] x) => (y) { y = Neg(x) y = Abs(x) }",
    "functions and graphs are nested over": """(float[n] x) => (y) { y = local.F(x) }
        <domain: "local", opset_import: ["local": 1]> F (v) => (w) { w = local.F(v) }""",
    "no strings": "(string[n] x) => (y) { y = Identity(x) }",
}


@pytest.mark.parametrize("message", BAD_GRAPHS)
def test_a_bad_graph_gets_its_error(message, tmp_path):
    with refused(message):
        open_on_cpu(write(tmp_path, BAD_GRAPHS[message]))


def test_axes_of_one_name_may_differ_where_they_can_in_onnx_runtime(device, tmp_path):
    path = write(tmp_path, "(float[n,k] a, float[n,k] b) => (y, z) { y = Add(a, b) z = Neg(b) }")
    pairs = [((3, 4), (3, 4)), ((3, 4), (1, 4)), ((1, 1), (5, 2)), ((0, 4), (0, 4))]
    engine = check(path, device, *({"a": noise(*a), "b": noise(*b)} for a, b in pairs))
    with refused():
        engine.run(a=noise(3, 4), b=noise(2, 4))


def test_axes_of_one_name_share_a_range(tmp_path):
    path = write(tmp_path, "(float[n] a, float[n] b) => (y) { y = Concat<axis=0>(a, b) }")
    engine = check(path, "cpu", {"a": noise(2), "b": noise(8)}, shapes={"a": "1:4:8"})
    with refused("outside the engine's range"):
        engine.run(a=noise(2), b=noise(9))


def test_a_free_axis_takes_any_extent_in_a_saved_engine_too(device, tmp_path):
    path = write(
        tmp_path, "(float[n,4] x) => (y) { a = MatMul(x, w) y = Softmax(a) }", w=noise(4, 8)
    )
    opweld.open_engine(path, device=device).save(tmp_path / "a.engine")
    engine = opweld.open_engine(tmp_path / "a.engine", device=device)
    assert_as_in_onnx_runtime(engine, path, *({"x": noise(n, 4)} for n in (1, 300_000, 0, 7)))


def test_the_command_runs_a_file_with_an_input_fixed(tmp_path):
    path = write(tmp_path, "(float[n,4] x, int64[1] axes) => (y) { y = ReduceSum(x, axes) }")
    np.save(tmp_path / "x.npy", noise(3, 4))
    np.savez(tmp_path / "fixed.npz", axes=[1])
    run = "run", path, "--input", f"x={tmp_path}/x.npy", "--output", tmp_path / "out.safetensors"
    assert "axes must be a constant" in command(*run, status=1)["error"]
    command(*run, "--constant", tmp_path / "fixed.npz")
    found = safetensors.numpy.load_file(tmp_path / "out.safetensors")["y"]
    np.testing.assert_allclose(found, noise(3, 4).sum(1, keepdims=True), 1e-5)
