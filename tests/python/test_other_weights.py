"""An engine file with other weights, against the libraries that the weights come from."""

import pickle

import numpy as np
import onnx
import pytest
import torch
import transformers
from onnx import numpy_helper
from runtimes import open_session, run_session
from support import (
    SMALL_BERT,
    command,
    edit_config,
    padded_batch,
    refused,
    relative_error,
    save_random,
)

import opweld

BATCH = padded_batch(3, 11, 50)
RESNET = {"embedding_size": 8, "hidden_sizes": [32, 64], "depths": [1, 1]}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


def train(model):
    for tensor in model.state_dict().values():
        if tensor.is_floating_point():
            tensor.mul_(torch.empty_like(tensor).uniform_(0.5, 1.5))
    return model


def save_both(kind=transformers.BertModel, settings=SMALL_BERT, **options):
    """Saves a model's engine, and then the model with other weights, which it returns."""
    model = save_random("base", kind, **settings)
    engine = opweld.open_engine("base", **{"device": "cpu"} | options)
    engine.save("model.engine")
    train(model).save_pretrained("fine-tuned")
    return engine, model


def hidden_error(engine, model):
    seen = BATCH["attention_mask"].bool()
    found, expected = engine.run(**BATCH), model(**BATCH)
    return relative_error(found["last_hidden_state"][seen], expected.last_hidden_state[seen])


@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-5), ("fp16", 1e-2)])
def test_the_same_plan_takes_a_folder(folder, device, precision, tolerance, monkeypatch):
    sizes = {"hidden_size": 128, "intermediate_size": 256}
    first, model = save_both(settings=SMALL_BERT | sizes, device=device, precision=precision)
    monkeypatch.setenv("OPWELD_CACHE_DIR", str(folder / "empty"))
    engine = opweld.open_engine("model.engine", weights="fine-tuned/")
    engine.save("fine-tuned.engine")
    assert not engine.was_built and not list(folder.glob("empty/*/*"))
    assert engine.steps() == first.steps() and engine.key != first.key
    for each in (
        engine,
        opweld.open_engine("fine-tuned.engine"),
        pickle.loads(pickle.dumps(engine)),
    ):
        assert hidden_error(each, model) < tolerance
    back = opweld.open_engine("fine-tuned.engine", weights="base").run(**BATCH)
    assert torch.equal(back["pooler_output"], first.run(**BATCH)["pooler_output"])


def test_batch_norms_are_folded_again(device):
    _, model = save_both(transformers.ResNetForImageClassification, RESNET, device=device)
    engine = opweld.open_engine("model.engine", weights=model.state_dict())
    pixels = torch.randn(2, 3, 224, 224)
    assert not engine.was_built
    assert relative_error(engine.run(pixel_values=pixels)["logits"], model(pixels).logits) < 1e-5


def test_weights_may_have_a_heads_prefix_another_type_and_tensorflows_names():
    _, model = save_both()
    state = {
        "bert." + name.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta"): x
        for name, x in model.bfloat16().state_dict().items()
    }
    torch.save(state | {"cls.predictions.bias": torch.ones(50)}, "a.pth")
    assert hidden_error(opweld.open_engine("model.engine", weights="a.pth"), model.float()) < 1e-5


def test_every_wrong_name_and_shape_is_listed():
    state = save_both()[1].state_dict()
    state["pooler.dense.bais"] = state.pop("pooler.dense.bias")
    state["embeddings.LayerNorm.bias"] = torch.ones(7)
    state["embeddings.LayerNorm.weight"] = torch.ones(32, dtype=torch.int32)
    with refused(
        "pooler.dense.bias is missing",
        "pooler.dense.bais is not a weight of the model",
        "embeddings.LayerNorm.bias is f32[7], not f32[32]",
        "embeddings.LayerNorm.weight is i32[32], not f32[32]",
    ):
        opweld.open_engine("model.engine", weights=state)


def test_a_folder_whose_settings_differ_is_refused(folder):
    save_both()
    edit_config(folder / "fine-tuned", hidden_act="relu", num_attention_heads=4)
    with refused('their hidden_act is "relu", not "gelu"', "num_attention_heads is 4, not 2"):
        opweld.open_engine("model.engine", weights="fine-tuned")


def test_calibrated_ranges_must_be_found_again(device):
    options = {"device": device, "precision": "int8", "calibration": BATCH}
    save_both(**options)
    with refused("calibrated for its own weights", "give calibration= or ranges= again"):
        opweld.open_engine("model.engine", weights="fine-tuned")
    with refused("needs the range of its input"):
        opweld.export_onnx("model.engine", "a.onnx", weights="fine-tuned")
    engine = opweld.open_engine("model.engine", weights="fine-tuned", calibration=BATCH)
    found, expected = (
        x.run(**BATCH) for x in (engine, opweld.open_engine("fine-tuned", **options))
    )
    assert relative_error(found["last_hidden_state"], expected["last_hidden_state"]) < 1e-3


def test_the_command_builds_verifies_and_protects_the_weights():
    _, model = save_both()
    opweld.write_safetensors("samples.safetensors", BATCH)
    build = ["build", "model.engine", "--weights", "fine-tuned"]
    report = command(*build, "--verify", "samples.safetensors", "-o", "model.engine")
    assert report["cache"] == "hit" and report["verify"]["passed"]
    assert hidden_error(opweld.open_engine("model.engine"), model) < 1e-5
    assert "give -o" in command(*build, status=1)["error"]
    assert (
        "is the input" in command(*build, "-o", "fine-tuned/model.safetensors", status=1)["error"]
    )


def test_rebuilding_and_opening_a_model_take_other_weights_too():
    _, model = save_both()
    rebuilt = opweld.open_engine("model.engine", weights="fine-tuned", rebuild=True)
    assert rebuilt.was_built and hidden_error(rebuilt, model) < 1e-5
    assert hidden_error(opweld.open_engine("base", weights="fine-tuned"), model) < 1e-5


def test_weights_that_were_equal_or_lone_numbers_may_change(device):
    def define(graph):
        x = graph.input("x", "f32", [("rows", 1, 2, 8), 16])
        a, b = (opweld.sigmoid(x @ graph.weight(name)) for name in "ab")
        graph.output("y", (a + 2 * b) ** graph.weight("power") + graph.constant(np.float32([3])))

    tied = torch.randn(16, 16)
    first = {"a": tied, "b": tied, "power": torch.tensor(2.0)}
    opweld.open_engine(define, weights=first, device=device).save("model.engine")
    a, b, x = torch.randn(16, 16), torch.randn(16, 16).T, torch.randn(3, 16)
    engine = opweld.open_engine(
        "model.engine", weights={"a": a, "b": b, "power": torch.tensor(0.7)}
    )
    expected = ((x @ a).sigmoid() + 2 * (x @ b).sigmoid()) ** 0.7 + 3
    assert relative_error(engine.run(x=x)["y"], expected) < 1e-5


def save_onnx(path, seed, shape=(-1, 4, 4)):
    model = onnx.parser.parse_model(
        """<ir_version: 9, opset_import: ["" : 20]>
        main (float[n, 16] x) => (float[n, ?, ?] y) {
          squared = MatMul(x, square)
          left, right = Split<axis = 0, num_outputs = 2>(both)
          shifted = Add(right, left)
          product = Gemm<transB = 1>(squared, square, shifted)
          y = Reshape(product, shape)
        }"""
    )
    random = np.random.default_rng(seed)
    weights = {
        "square": random.standard_normal((16, 16), np.float32),
        "both": random.standard_normal(32, np.float32).round(),
        "shape": np.int64(shape),
    }
    model.graph.initializer.extend(numpy_helper.from_array(x, name) for name, x in weights.items())
    onnx.save(model, path)
    return weights


def test_an_onnx_files_weights_are_followed_through_views(device):
    save_onnx("a.onnx", 0)
    opweld.open_engine("a.onnx", device=device).save("model.engine")
    weights, x = save_onnx("b.onnx", 1), np.random.rand(3, 16).astype(np.float32)
    expected = run_session(open_session("b.onnx"), x=x)["y"]
    del weights["shape"]
    for model, given in [
        ("model.engine", "b.onnx"),
        ("model.engine", weights),
        ("a.onnx", weights),
    ]:
        engine = opweld.open_engine(model, weights=given, device=device)
        assert relative_error(engine.run(x=x)["y"], expected) < 1e-5
    with refused("shape differs, but its values are built into the graph"):
        opweld.open_engine("model.engine", weights=save_onnx("c.onnx", 1, (-1, 2, 8)))


class Recurrent(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.encoder = torch.nn.TransformerEncoderLayer(16, 2, 32, batch_first=True)
        self.lstm = torch.nn.LSTM(16, 12, batch_first=True)
        self.head = torch.nn.Linear(12, 1)
        self.gain = torch.nn.Parameter(torch.randn(16))
        self.log_scale = torch.nn.Parameter(torch.tensor(0.5))
        self.register_buffer("ramp", torch.rand(16), persistent=False)

    def forward(self, x):
        x = self.encoder(x * (1 + self.gain) + self.ramp)
        return self.head(self.lstm(x)[0]) * self.log_scale.exp()


def test_a_programs_engine_takes_a_state_dict(device):
    module, x = Recurrent().eval().requires_grad_(False), torch.randn(2, 3, 16)
    opweld.open_engine(torch.export.export(module, (x,)), device=device).save("model.engine")
    state = train(module).state_dict()
    engine = opweld.open_engine("model.engine", weights=state)
    assert not engine.was_built
    assert relative_error(engine.run(x=x)["output"], module(x)) < 1e-5
    del state["head.bias"]
    with refused("head.bias is missing"):
        opweld.open_engine("model.engine", weights=state)
