"""Taps, comparing layers with a reference, profiles and pictures."""

import copy
import json
from xml.etree import ElementTree

import numpy as np
import onnx
import pytest
import torch
import transformers
from onnx_text import parse, write
from support import command, padded_batch, refused, relative_error, save_random, save_small_bert

import opweld
from opweld import ops
from opweld.torch._backend import compile_graph

RANDOM = np.random.default_rng(0)
X = RANDOM.standard_normal((4, 8), np.float32)
WEIGHTS = {
    "net.up.weight": RANDOM.standard_normal((16, 8), np.float32),
    "net.down.weight": RANDOM.standard_normal((2, 16), np.float32),
}
SUMS = X @ WEIGHTS["net.up.weight"].T
HIDDEN = np.maximum(SUMS, 0)
Y = HIDDEN @ WEIGHTS["net.down.weight"].T


def mlp(graph):
    x = graph.input("x", "f32", [4, 8])
    with graph.scope("net.up"):
        hidden = ops.relu(ops.linear(x, graph.weight("weight")))
    with graph.scope("net.down"):
        y = ops.linear(hidden, graph.weight("weight"))
    graph.output("y", y)
    graph.output("z", ops.tanh(y))


def assert_gives(engine, expected, **inputs):
    found = engine.run(**inputs or {"x": X})
    assert found.keys() == expected.keys()
    for name, array in expected.items():
        np.testing.assert_allclose(found[name], array, 1e-5, 1e-5, err_msg=name)


@pytest.mark.parametrize(
    ("taps", "expected"),
    [
        ("net.up", {"net.up": HIDDEN}),
        (["net.*", "net"], {"net.up": HIDDEN, "net.down": Y, "net": Y}),
        ("net.up/linear", {"net.up/linear": SUMS}),
        ("opweld::linear", {"net.up/linear": SUMS, "net.down/linear": Y}),
    ],
)
def test_layers_nodes_and_operators_are_tapped(device, taps, expected):
    engine = opweld.open_engine(mlp, weights=WEIGHTS, device=device, taps=taps)
    assert_gives(engine, expected | {"y": Y, "z": np.tanh(Y)})


def test_a_tap_has_the_models_type_at_a_lower_precision(device):
    engine = opweld.open_engine(mlp, weights=WEIGHTS, device=device, precision="fp16", taps="*.up")
    found = engine.run(x=X)["net.up"]
    assert found.dtype == np.float32 and 0 < relative_error(found, HIDDEN) < 1e-2


def test_only_skips_what_its_outputs_do_not_need(device):
    whole, early, one = (
        opweld.open_engine(mlp, weights=WEIGHTS, device=device, only=only)
        for only in (None, "net.up", "y")
    )
    assert_gives(early, {"net.up": HIDDEN})
    assert_gives(one, {"y": Y})
    assert "net.down" not in early.steps() and "net.down" in one.steps()
    assert "tanh" not in one.steps() and "tanh" in whole.steps()
    assert len({whole.key, early.key, one.key}) == 3


def test_a_name_that_matches_nothing_is_refused():
    with refused("net.upp is no output or inner tensor", "did you mean net.up?"):
        opweld.open_engine(mlp, weights=WEIGHTS, taps="net.upp")
    with refused("only must be a name or a list of names"):
        opweld.open_engine(mlp, weights=WEIGHTS, only=[1])
    with pytest.raises(Exception, match="for taps or only, use open_engine"):
        torch.compile(torch.sin, backend=compile_graph, options={"only": "x"})(torch.ones(2))


def test_an_engine_file_is_tapped_and_cut_and_then_takes_other_weights(tmp_path, device):
    file, cut = tmp_path / "a.engine", tmp_path / "cut.engine"
    opweld.open_engine(mlp, weights=WEIGHTS, device=device).save(file)
    assert_gives(opweld.open_engine(file, only="y", taps="*.up"), {"y": Y, "net.up": HIDDEN})
    opweld.open_engine(file, only="net.up").save(cut)
    assert not opweld.open_engine(file, only="net.up").was_built
    doubled = {name: 2 * weight for name, weight in WEIGHTS.items()}
    assert_gives(opweld.open_engine(cut, weights=doubled), {"net.up": 2 * HIDDEN})
    assert_gives(opweld.open_engine(file), {"y": Y, "z": np.tanh(Y)})
    report = opweld.compare_layers(file, {"x": X}, {"net.up": HIDDEN, "net.down": -Y})
    assert report.first_departure.name == "net.down"


GELU = """(float[n, 8] x) => (float[n, 8] y) {
    scaled = Div(x, root)
    inner = Erf(scaled)
    shifted = Add(inner, one)
    product = Mul(x, shifted)
    y = Mul(product, half)
}"""
GELU_NUMBERS = {"root": np.float32(2**0.5), "one": np.float32(1), "half": np.float32(0.5)}


def test_an_onnx_tensor_is_tapped_inside_an_operator_that_would_be_recovered(tmp_path, device):
    model = parse(GELU, **GELU_NUMBERS)
    model.graph.node[1].output[0] = model.graph.node[2].input[0] = "erf[0]*"
    onnx.save(model, tmp_path / "a.onnx")
    engine = opweld.open_engine(tmp_path / "a.onnx", device=device, only="erf[0]*")
    assert_gives(engine, {"erf[0]*": torch.erf(torch.tensor(X) / 2**0.5)})


def test_a_branch_shows_its_result_but_not_its_inside(tmp_path, device):
    text = """(float[4, 8] x, bool flag) => (float[4, 8] y) {
        chosen = If(flag) <then_branch = a () => (float[4, 8] inside) { inside = Relu(x) },
                           else_branch = b () => (float[4, 8] other) { other = Neg(x) }>
        y = Exp(chosen)
    }"""
    path, inputs = write(tmp_path, text), {"x": X, "flag": np.array(False)}
    assert_gives(opweld.open_engine(path, device=device, only="chosen"), {"chosen": -X}, **inputs)
    report = opweld.compare_layers(path, inputs, "onnxruntime", device=device)
    assert report.passed and [each.name for each in report.tensors] == ["chosen", "y"]
    with refused("opweld::relu", "no result outside a branch or a loop"):
        opweld.open_engine(path, taps="opweld::relu")


def test_onnx_runtime_shows_which_node_is_wrong(tmp_path, device):
    model = parse(GELU, **GELU_NUMBERS)
    path = tmp_path / "model.onnx"
    onnx.save(model, path)
    inputs = {"x": X}
    report = opweld.compare_layers(path, inputs, "onnxruntime", device=device)
    assert report.passed and not report.unmatched
    assert [each.name for each in report.tensors] == ["scaled", "inner", "shifted", "product", "y"]

    text = "(float[n, 8] x) => (float[n, 8] y) { a = MatMul(x, w) b = Tanh(a) y = MatMul(b, w) }"
    onnx.save(parse(text, w=X.T @ X), path, save_as_external_data=True, size_threshold=0)
    wrong = {"opweld::tanh": ops.sigmoid}
    report = opweld.compare_layers(path, inputs, "onnxruntime", device=device, replace=wrong)
    assert report.first_departure.name == "b"


def test_the_tolerance_follows_the_types_that_a_model_states(tmp_path, device):
    text = "(float16[n, 8] x) => (float16[n, 8] y) { a = Tanh(x) y = Mul(a, x) }"
    inputs = {"x": X.astype(np.float16)}
    report = opweld.compare_layers(write(tmp_path, text), inputs, "onnxruntime", device=device)
    assert report.passed and report.tolerance == 1e-2


class Twice(torch.nn.Module):
    def forward(self, x):
        first = x.sin()
        return x.cos(), first


class Block(torch.nn.Module):
    """It calls one layer twice, changes results in place, and has a layer with two results."""

    def __init__(self):
        super().__init__()
        self.up, self.down = torch.nn.Linear(8, 8), torch.nn.Linear(8, 8)
        self.act, self.pair = torch.nn.ReLU(inplace=True), Twice()

    def forward(self, x):
        a, b = self.pair(self.act(self.up(x)))
        return self.act(self.down(a - b))


def test_a_program_is_compared_with_its_module(device):
    torch.manual_seed(0)
    module, x = Block().eval(), torch.tensor(X)
    program = torch.export.export(module, (x,))
    report = opweld.compare_layers(program, {"x": x}, module, device=device)
    assert report.passed and not report.unmatched
    assert {each.name for each in report.tensors} == {
        *("up", "act", "pair", "pair#2", "down", "act#2", "output")
    }
    changed = copy.deepcopy(module)
    changed.down.bias.data += 1
    report = opweld.compare_layers(program, {"x": x}, changed, device=device)
    assert report.first_departure.name == "down"
    assert "down is the first of 7 tensors to depart" in str(report)
    assert not any(layer._forward_hooks for layer in changed.modules())

    engine = opweld.open_engine(program, device=device, only="up")
    assert_gives(engine, {"up": module.up(x).detach()}, x=x)
    with refused("lacks output", "use run"):
        engine(x)


def test_a_report_of_one_tensor_is_in_the_singular():
    def define(graph):
        graph.output("y", graph.input("x", "f32", [3]) * 2)

    def report(**reference):
        return str(opweld.compare_layers(define, {"x": torch.ones(3)}, reference, device="cpu"))

    right = report(y=torch.full([3], 2.0), other=torch.ones(1))
    assert "1 tensor is within" in right and "1 of the reference's tensors has no match" in right
    assert "y is the only tensor compared, and departs by over" in report(y=torch.ones(3))


def test_a_folder_is_compared_with_transformers(tmp_path, device):
    module = save_small_bert(tmp_path)
    inputs = padded_batch(2, 9, 50)
    report = opweld.compare_layers(tmp_path, inputs, module, device=device)
    assert report.passed and len(report.tensors) > 25, report
    module.encoder.layer[1].intermediate.dense.bias += 0.1
    report = opweld.compare_layers(tmp_path, inputs, module, device=device)
    assert report.first_departure.name == "encoder.layer.1.intermediate.dense"
    report = opweld.compare_layers(tmp_path, inputs, module, device=device, taps="*.layer.?")
    assert report.first_departure.name == "encoder.layer.1"


def test_no_layer_of_a_resnet_departs_though_it_adds_in_place(tmp_path, device):
    sizes = {"embedding_size": 8, "hidden_sizes": [8, 16], "depths": [1, 1]}
    module = save_random(tmp_path, transformers.ResNetForImageClassification, **sizes)
    inputs = {"pixel_values": torch.randn(1, 3, 224, 224)}
    report = opweld.compare_layers(tmp_path, inputs, module, device=device)
    assert report.passed and len(report.tensors) > 10, report


def test_a_reference_that_cannot_serve_is_refused():
    for reference, message in [
        ({"other": X}, "no tensor of the reference has the name and shape"),
        ("onnxruntime", "only for an ONNX file"),
        (Block(), "call eval()"),
        (3, "not int"),
    ]:
        with refused(message):
            opweld.compare_layers(mlp, {"x": X}, reference, weights=WEIGHTS)


def test_a_nan_and_an_output_of_another_shape_depart():
    report = opweld.compare_layers(mlp, {"x": X * np.nan}, {"net.down": Y}, weights=WEIGHTS)
    assert report.first_departure.error == np.inf
    reference = {"net.up": HIDDEN, "net.down": Y.T, "y": Y[:1]}
    report = opweld.compare_layers(mlp, {"x": X}, reference, weights=WEIGHTS)
    assert (report.first_departure.name, report.unmatched) == ("y", ["net.down"])


def test_a_profile_counts_each_steps_work_and_adds_up_operators(tmp_path, device):
    def define(graph):
        x = graph.input("x", "f32", [1, 4, 10, 10])
        for name, channels, padding in (("down", (6, 4), 0), ("up", (4, 6), 2)):
            with graph.scope(name):
                filters = graph.constant(np.ones((*channels, 3, 3), np.float32))
                x = ops.conv2d(x, filters, padding=[padding])
        with graph.scope("heads"):
            x = ops.attention(x, x[:, :, :5], x[:, :, 5:])
        with graph.scope("dense"):
            graph.output("y", ops.linear(x, graph.constant(np.ones((3, 10), np.float32))))

    opweld.open_engine(define, device=device).save(tmp_path / "a.engine")
    report = command("bench", tmp_path / "a.engine", "--profile")
    counted = {step["name"]: step for step in report["steps"] if step["operations"]}
    assert {name: step["operations"] for name, step in counted.items()} == {
        "down/conv2d": 2 * 64 * 6 * 4 * 9,
        "up/conv2d": 2 * 100 * 6 * 4 * 9,
        "heads/attention": 2 * 2 * 4 * 10 * 5 * 10,
        "dense/linear": 2 * 40 * 10 * 3,
    }
    assert counted["dense/linear"]["bytes"] == 4 * (400 + 30 + 120)
    peaks = report["peaks"]
    for step in (step for step in counted.values() if step["us"]):
        seconds = step["us"] / 1e6
        rates = step["bytes"] / seconds, step["operations"] / seconds
        assert (step["bandwidth_share"], step["arithmetic_share"]) == pytest.approx(
            (rates[0] / peaks["bytes_per_second"], rates[1] / peaks["operations_per_second"]["f32"])
        )
    [total] = (each for each in report["operators"] if each["operator"] == "opweld::conv2d")
    assert total["steps"] == 2
    assert total["us"] == pytest.approx(counted["down/conv2d"]["us"] + counted["up/conv2d"]["us"])


def boxes_in(path):
    """Each one's colour, measure and count of lines, by its name."""
    root = ElementTree.parse(path).getroot()
    assert not root.findall(".//{*}script")
    return {
        box[1].text: (box[0].get("fill"), box[3].text, len(box.findall("{*}path")))
        for box in root.findall("{*}g")
    }


def test_the_command_finds_a_departure_and_draws_it_with_names_as_text(tmp_path):
    odd = "<script>&'\"]]> é層\x01\uffff\u202e"
    shown = odd[:-3] + r"\x01\uffff\u202e"

    def define(graph):
        x = graph.input("x", "f32", [4, 8])
        with graph.scope("first"):
            hidden = ops.linear(x, graph.constant(WEIGHTS["net.up.weight"]))
        with graph.scope(odd):
            graph.output("y", ops.linear(hidden, graph.constant(WEIGHTS["net.down.weight"])))
        graph.output("hidden", hidden)

    engine, picture, colors = (tmp_path / name for name in ("a.engine", "a.svg", "a.json"))
    opweld.open_engine(define, device="cpu").save(engine)
    np.savez(tmp_path / "in.npz", x=X)
    run = "run", engine, "--input", tmp_path / "in.npz"
    saved = tmp_path / "layers.safetensors"
    assert command(*run, "--only", "first", "--tap", odd, "-o", saved)["outputs"].keys() == {
        *("first", odd)
    }
    assert command(*run, "--reference", saved)["layers"]["passed"]
    opweld.write_safetensors(saved, {"first": SUMS, odd: Y})
    report = command(*run, "--reference", saved, status=1)
    assert report["layers"]["first_departure"] == odd
    assert command(*run, "--reference", saved, "--tolerance", 100)["layers"]["passed"]

    colors.write_text(json.dumps(report))
    command("inspect", engine, "--draw", picture, "--color", colors)
    boxes = boxes_in(picture)
    assert list(boxes) == ["x", "first/linear", f"{shown}/linear", "y", "hidden"]
    assert [lines for _, _, lines in boxes.values()] == [1, 2, 1, 0, 0]
    assert boxes[f"{shown}/linear"][0] == "#f46048" != boxes["first/linear"][0]

    steps = [{"name": "first/linear", "operator": "opweld::linear", "us": 5}]
    colors.write_text(json.dumps({"steps": steps}))
    command("inspect", engine, "--draw", picture, "--color", colors)
    assert boxes_in(picture)["first/linear"][:2] == ("#f46048", "5.0 us, 100.0%")

    for text, message in [('{"steps": []}', "none of this engine's"), ("{}", "is not what bench")]:
        colors.write_text(text)
        failed = command("inspect", engine, "--draw", picture, "--color", colors, status=1)
        assert message in failed["error"]
    assert "needs --draw" in command("inspect", engine, "--color", colors, status=2)["error"]
