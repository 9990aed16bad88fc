"""The main job, with the real weights. OPWELD_TEST_MODEL names a folder to use for the hub's."""

import os
import subprocess
import sys

import pytest
import torch
import transformers
from runtimes import in_wheel, needs_wheels, open_session, run_session
from support import DEMO_PACK, HAS_HOPPER, ROOT, padded_batch, relative_error

import opweld

MODEL = os.environ.get("OPWELD_TEST_MODEL", "sentence-transformers/all-MiniLM-L6-v2")


@pytest.fixture(scope="module")
def model():
    return opweld.Model(MODEL)


@pytest.fixture(scope="module")
def reference(model, device):
    loaded = transformers.AutoModel.from_pretrained(model.folder, dtype=torch.float32)
    return loaded.eval().requires_grad_(False).to(device)


def with_pooling(model, demo):
    def define(graph):
        hidden = model.define(graph)["last_hidden_state"]
        graph.output("hidden", hidden)
        graph.output("embedding", demo.masked_mean_pool(hidden, graph["attention_mask"]))

    return define


@pytest.fixture(scope="module")
def engine(model, demo, device):
    options = {"device": device, "precision": "fp16" if device == "cuda" else "fp32"}
    return opweld.open_engine(with_pooling(model, demo), weights=model.weights, **options)


@pytest.mark.parametrize(
    "shape", [(1, 1), (1, 128), (3, 77), (17, 300), (64, 128), (64, 512)], ids=str
)
def test_one_engine_matches_transformers_on_padded_batches(engine, reference, device, shape):
    inputs = {name: x.to(device) for name, x in padded_batch(*shape, 30522).items()}
    hidden = reference(**inputs).last_hidden_state
    mask = inputs["attention_mask"]
    embedding = torch.nn.functional.normalize((hidden * mask[..., None]).sum(1) / mask.sum(1, True))
    # On a GPU, later runs are replayed.
    for _ in range(4 if device == "cuda" else 1):
        outputs = engine.run(**inputs)
        errors = (
            relative_error(outputs["hidden"][mask.bool()], hidden[mask.bool()]),
            relative_error(outputs["embedding"], embedding),
        )
        assert all(error < (5e-3 if device == "cuda" else 1e-4) for error in errors), errors
        del outputs
    print(f"relative errors of hidden states and embeddings: {errors[0]:.1e} {errors[1]:.1e}")


def test_passes_leave_only_tuned_steps_in_a_layer(engine, device):
    steps = [line for line in engine.steps().splitlines() if line.startswith("encoder.layer.2")]
    found = [(line.split("(opweld::")[1].split(")")[0], line.split("): ")[1]) for line in steps]
    expected = ["linear", "attention", "linear", "layer_norm", "linear", "linear", "layer_norm"]
    if device == "cuda" and HAS_HOPPER:
        expected = ["normed_linear", "attention", *["normed_linear"] * 3]
    assert [op for op, _ in found] == expected
    tuned = {"linear": "vectors", "attention": "vectors", "layer_norm": "vectors"}
    if device == "cuda":
        tuned = {
            "linear": ("hopper", "cublaslt"),
            "normed_linear": "hopper",
            "attention": ("hopper", "tiles"),
            "layer_norm": "warp_per_row",
        }
    assert all(tactic.startswith(tuned[op]) for op, tactic in found), found


@pytest.fixture(scope="module")
def lowest_cosines(model, device):
    """Gives the lowest cosines to fp32 of sentences, and of texts of a word or two."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(model.folder)
    seen, held_out = (
        (ROOT / f"tests/data/{name}.txt").read_text().splitlines()
        for name in ("calibration", "sentences")
    )
    is_short = torch.tensor([len(text.split()) <= 2 for text in held_out])
    calibration, inputs = (
        dict(tokenizer(texts, padding=True, truncation=True, return_tensors="pt"))
        for texts in (seen, held_out)
    )
    exact = opweld.open_engine(model.folder, device=device, precision="fp32").run(**inputs)

    def measure(precision, products=24, **options):
        if (device, precision) == ("cpu", "fp8"):
            pytest.skip("the CPU has no fp8")
        engine = opweld.open_engine(
            model.folder, device=device, precision=precision, calibration=calibration, **options
        )
        assert products in (None, engine.steps().count("quantized_linear)"))
        cosines = torch.cosine_similarity(
            engine.run(**inputs)["sentence_embedding"], exact["sentence_embedding"]
        )
        sentences, words = cosines[~is_short].min(), cosines[is_short].min()
        print(f"{engine.precision} {engine.keep}: sentences {sentences:.4f}, words {words:.4f}")
        return sentences, words

    return measure


def test_texts_of_any_length_keep_their_direction_in_int8(lowest_cosines):
    assert all(cosine > 0.99 for cosine in lowest_cosines("int8"))


def test_sentences_keep_their_direction_in_fp8(lowest_cosines):
    sentences, words = lowest_cosines("fp8")
    assert sentences > 0.99
    # A few tokens do not average out the errors of three bits.
    assert words > 0.975


def test_a_word_or_two_keep_their_direction_with_auto(lowest_cosines):
    assert all(cosine > 0.99 for cosine in lowest_cosines("auto", None, tolerance=0.14))


def test_a_word_or_two_keep_it_in_fp8_if_the_feed_forward_layers_are_kept(lowest_cosines):
    keep = {"*.intermediate": "fp16", "encoder.layer.?.output": "fp16"}
    assert all(cosine > 0.99 for cosine in lowest_cosines("fp8", 12, keep=keep))


def test_the_demo_ranks_the_related_sentence_first(device):
    texts = ["a small dog", "interest rates rose", "a puppy"]
    arguments = [ROOT / "examples/search.py", "--model", MODEL, "--device", device, *texts]
    lines = subprocess.check_output([sys.executable, *arguments], text=True).splitlines()
    assert [line.split()[0] for line in lines[:3]] == ["device", "engine", "latency"]
    assert [line.split(maxsplit=1)[1] for line in lines[4:]] == ["a puppy", "interest rates rose"]


def test_onnx_runtime_matches_our_engine_on_the_export(model, demo, tmp_path):
    onnx = pytest.importorskip("onnx")
    define = with_pooling(model, demo)
    files = opweld.export_onnx(define, tmp_path / "a.onnx", weights=model.weights)
    assert [file.name for file in files] == ["a.onnx", "a.onnx.data"]
    onnx.checker.check_model(files[0], full_check=True)
    session = open_session(files[0], [DEMO_PACK])
    engine = opweld.open_engine(define, weights=model.weights, device="cpu")
    for shape in [(1, 1), (3, 77), (8, 128)]:
        inputs = {name: x.numpy() for name, x in padded_batch(*shape, 30522).items()}
        found = run_session(session, **inputs)
        errors = [abs(found[name] - y).max() for name, y in engine.run(**inputs).items()]
        assert max(errors) < 1e-4
        print(f"largest errors of hidden states and embeddings: {errors[0]:.1e} {errors[1]:.1e}")


@needs_wheels
def test_tensorrt_rtx_builds_the_export(model, tmp_path):
    opweld.export_onnx(model.folder, tmp_path / "a.onnx", precision="fp16")
    assert in_wheel("rtx", tmp_path / "a.onnx") > 40e6
