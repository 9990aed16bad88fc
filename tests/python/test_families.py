"""Each family of models against transformers. OPWELD_TEST_CHECKPOINTS adds the real ones."""

import json
import os

import pytest
import torch
import transformers
from runtimes import open_session, run_session
from support import (
    SMALL_BERT,
    SMALL_ENCODER,
    command,
    edit_config,
    padded_batch,
    refused,
    relative_error,
    save_random,
)

import opweld

DISTILBERT = {"dim": 32, "n_heads": 2, "hidden_dim": 48, "n_layers": 2, "vocab_size": 50}
VIT = SMALL_ENCODER | {"image_size": 24, "patch_size": 8}
RESNET = {"embedding_size": 8, "hidden_sizes": [32, 64], "depths": [2, 2]}
ELECTRA = SMALL_BERT | {"embedding_size": 16}
SMALL = [
    ("BertForSequenceClassification", SMALL_BERT),
    ("BertForQuestionAnswering", SMALL_BERT),
    ("RobertaForSequenceClassification", SMALL_BERT),
    ("XLMRobertaForTokenClassification", SMALL_BERT),
    ("XLMRobertaModel", SMALL_BERT | {"pad_token_id": 0}),
    ("CamembertForSequenceClassification", SMALL_BERT),
    ("MPNetModel", SMALL_BERT),
    ("MPNetForSequenceClassification", SMALL_BERT),
    ("ElectraForSequenceClassification", ELECTRA),
    ("ElectraForQuestionAnswering", ELECTRA | {"embedding_size": 32}),
    ("DistilBertForSequenceClassification", DISTILBERT),
    ("DistilBertModel", DISTILBERT | {"activation": "relu"}),
    ("ViTForImageClassification", VIT),
    ("ViTModel", VIT | {"qkv_bias": False, "image_size": [16, 32], "num_channels": 1}),
    ("ResNetForImageClassification", RESNET),
    ("ResNetModel", RESNET | {"layer_type": "basic", "downsample_in_first_stage": True}),
    ("ResNetModel", RESNET | {"downsample_in_bottleneck": True, "hidden_act": "silu"}),
]
each_small = pytest.mark.parametrize(("kind", "settings"), SMALL, ids=[kind for kind, _ in SMALL])


def inputs_for(engine, rows):
    if engine.inputs[0].name == "pixel_values":
        return {"pixel_values": torch.randn(rows, *engine.inputs[0].opt[1:])}
    batch = padded_batch(rows, 23, 50)
    batch["token_type_ids"].zero_()
    return {spec.name: batch[spec.name] for spec in engine.inputs}


def largest_error(outputs, reference, inputs):
    """Of what is not at padding."""
    expected = reference(**inputs)
    assert outputs.keys() == expected.keys()
    mask = inputs.get("attention_mask")
    errors = []
    for name, found in outputs.items():
        seen = mask.bool() if mask is not None and found.shape[:2] == mask.shape else ...
        errors.append(relative_error(torch.as_tensor(found)[seen], expected[name][seen]))
    return max(errors)


@each_small
@pytest.mark.parametrize(
    ("precision", "tolerance"), [("fp32", 1e-5), ("fp16", 1e-2), ("bf16", 3e-2)]
)
def test_a_family_matches_transformers(tmp_path, device, kind, settings, precision, tolerance):
    reference = save_random(
        tmp_path, getattr(transformers, kind), num_labels=2 if "Question" in kind else 9, **settings
    )
    engine = opweld.open_engine(tmp_path, device=device, precision=precision)
    for rows in (1, 5):
        inputs = inputs_for(engine, rows)
        assert largest_error(engine.run(**inputs), reference, inputs) < tolerance


@each_small
def test_onnx_runtime_runs_the_export_of_a_family(tmp_path, kind, settings):
    reference = save_random(tmp_path, getattr(transformers, kind), **settings)
    inputs = inputs_for(opweld.open_engine(tmp_path, device="cpu"), 3)
    path = opweld.export_onnx(tmp_path, tmp_path / "a.onnx")[0]
    assert largest_error(run_session(open_session(path), **inputs), reference, inputs) < 1e-5


@pytest.mark.skipif("OPWELD_TEST_CHECKPOINTS" not in os.environ, reason="it downloads 1.7 GB")
@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("google-bert/bert-base-uncased", "BertModel"),
        ("FacebookAI/roberta-base", "RobertaModel"),
        (
            "distilbert/distilbert-base-uncased-finetuned-sst-2-english",
            "DistilBertForSequenceClassification",
        ),
        ("cross-encoder/ms-marco-MiniLM-L6-v2", "BertForSequenceClassification"),
        ("google/vit-base-patch16-224", "ViTForImageClassification"),
        ("microsoft/resnet-50", "ResNetForImageClassification"),
    ],
)
def test_a_real_checkpoint_matches_transformers(name, kind):
    folder = opweld.Model(name).folder
    reference = getattr(transformers, kind).from_pretrained(folder).eval().requires_grad_(False)
    engine = opweld.open_engine(folder, device="cpu")
    torch.manual_seed(0)
    inputs = inputs_for(engine, 4)
    if "input_ids" in inputs:
        inputs["input_ids"] = torch.randint(1000, 30000, inputs["input_ids"].shape)
    error = largest_error(engine.run(**inputs), reference, inputs)
    print(f"{name}: {error:.1e}")
    assert error < 1e-4


@pytest.mark.skipif("OPWELD_TEST_GPU" not in os.environ, reason="it needs a GPU")
@pytest.mark.parametrize(
    "kind", ["BertModel", "RobertaModel", "DistilBertModel", "ViTModel", "ResNetModel"]
)
def test_a_family_at_full_size_keeps_its_accuracy_in_16_bits(tmp_path, kind):
    reference = save_random(tmp_path, getattr(transformers, kind))
    for precision, tolerance in [("fp16", 1e-2), ("bf16", 3e-2)]:
        engine = opweld.open_engine(tmp_path, device="cuda", precision=precision)
        inputs = inputs_for(engine, 4)
        error = largest_error(engine.run(**inputs), reference, inputs)
        print(f"{kind} in {precision}: {error:.1e}")
        assert error < tolerance


def test_a_convolution_takes_its_norm_residual_and_activation(tmp_path, device):
    save_random(tmp_path, transformers.ResNetModel, **RESNET)
    steps = opweld.open_engine(tmp_path, device=device).steps().splitlines()
    inside = [line for line in steps if line.startswith("encoder.stages.1.layers.0")]
    assert ["opweld::conv2d" in line for line in inside] == [True] * 4


def test_resnet_takes_a_range_of_image_sizes(tmp_path, device):
    reference = save_random(tmp_path, transformers.ResNetForImageClassification, **RESNET)
    shapes = {"pixel_values": "1x3x9x9:2x3x32x32:4x3x70x70"}
    engine = opweld.open_engine(tmp_path, device=device, precision="fp32", shapes=shapes)
    for shape in [(1, 3, 9, 70), (4, 3, 33, 18)]:
        inputs = {"pixel_values": torch.randn(shape)}
        assert largest_error(engine.run(**inputs), reference, inputs) < 1e-5


@pytest.mark.parametrize(
    ("kind", "settings", "edit"),
    [
        ("RobertaModel", SMALL_BERT, {"position_embedding_type": "relative_key"}),
        ("DistilBertModel", DISTILBERT, {"activation": "mish"}),
        ("DistilBertModel", DISTILBERT, {"is_causal": True}),
        ("ViTModel", VIT, {"architectures": ["ViTForSemanticSegmentation"]}),
        ("ViTModel", VIT, {"head_dim": 5}),
        ("ViTModel", VIT, {"layer_norm_eps": -1}),
        ("ViTModel", VIT, {"transformers_weights": "other.safetensors"}),
        ("ResNetModel", RESNET, {"layer_type": "wide"}),
        ("ResNetModel", RESNET, {"quantization_config": {"bits": 4}}),
    ],
)
def test_an_option_that_is_not_implemented_is_named(tmp_path, kind, settings, edit):
    save_random(tmp_path, getattr(transformers, kind), **settings)
    edit_config(tmp_path, **edit)
    with refused(f"{min(edit)} is "):
        opweld.open_engine(tmp_path)


@pytest.mark.parametrize("skips", [False, True])
def test_mpnet_has_the_bias_of_every_distance(tmp_path, device, skips):
    settings = SMALL_BERT | {"max_position_embeddings": 202}
    reference = save_random(tmp_path, transformers.MPNetModel, **settings)
    inputs = padded_batch(3, 200, 50)
    del inputs["token_type_ids"]
    engine = opweld.open_engine(tmp_path, device=device, skip_padding=skips)
    assert largest_error(engine.run(**inputs), reference, inputs) < 1e-5


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("BertForMaskedLM", SMALL_BERT),
        ("RobertaForMaskedLM", SMALL_BERT),
        ("DistilBertForMaskedLM", DISTILBERT),
        ("ElectraForMaskedLM", ELECTRA),
    ],
)
def test_a_tied_table_may_be_saved_only_as_the_heads(tmp_path, kind, settings):
    reference = save_random(tmp_path, getattr(transformers, kind), **settings)
    state = {name: x for name, x in reference.state_dict().items() if "word_embeddings" not in name}
    opweld.write_safetensors(tmp_path / "model.safetensors", state)
    engine = opweld.open_engine(tmp_path, device="cpu")
    inputs = inputs_for(engine, 3)
    assert largest_error(engine.run(**inputs), reference.base_model, inputs) < 1e-5
    edit_config(tmp_path, tie_word_embeddings=False)
    with refused("word_embeddings.weight is missing"):
        opweld.open_engine(tmp_path)


def test_enqueue_needs_no_buffer_for_the_poolers_output(tmp_path, device):
    save_random(tmp_path, transformers.BertModel, **SMALL_BERT)
    engine = opweld.open_engine(tmp_path, device=device)
    assert [each.optional for each in engine.outputs] == [False, True]
    ids = torch.randint(50, (2, 7), device=device)
    expected, execution = engine.run(input_ids=ids), engine.execution()
    for names in [["last_hidden_state"], expected] * 3:
        buffers = {name: torch.zeros_like(expected[name]) for name in names}
        execution.enqueue(buffers | {"input_ids": ids})
        execution.synchronize()
        assert all(relative_error(buffers[name], expected[name]) < 1e-6 for name in names)


def test_another_architecture_is_shown_the_ways_in(tmp_path):
    save_random(tmp_path, transformers.BertModel, **SMALL_BERT)
    for edit in [{"architectures": ["BertForMultipleChoice"]}, {"model_type": "deberta-v2"}]:
        edit_config(tmp_path, **edit)
        with refused(f"{min(edit)} is ", "torch.export.export", "model.onnx"):
            opweld.open_engine(tmp_path)


def test_the_command_takes_a_hub_id_that_has_been_downloaded(tmp_path, monkeypatch):
    repository = tmp_path / "models--some--model"
    save_random(repository / "snapshots/0123", transformers.BertModel, **SMALL_BERT)
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text("0123")
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path))
    key = command("build", repository / "snapshots/0123")["key"]
    assert command("build", "some/model")["key"] == key
    error = command("build", "some/model", "--weights", "some/other", status=1)["error"]
    assert "`hf download some/other`" in error


def save_sentence_model(folder, modules, **pooling):
    listed = [
        {"path": f"{i}_{name}" if i else "", "type": f"sentence_transformers.models.{name}"}
        for i, name in enumerate(["Transformer", *modules])
    ]
    reference = save_random(folder, transformers.BertModel, **SMALL_BERT)
    (folder / "modules.json").write_text(json.dumps(listed))
    (folder / "1_Pooling").mkdir(exist_ok=True)
    (folder / "1_Pooling/config.json").write_text(json.dumps(pooling))
    return reference


@pytest.mark.parametrize("modules", [["Pooling"], ["Pooling", "Normalize"]], ids=str)
def test_sentence_pooling_joins_its_modes_in_order(tmp_path, device, modules):
    modes = ["cls_token", "max_tokens", "mean_tokens", "mean_sqrt_len_tokens"]
    reference = save_sentence_model(
        tmp_path, modules, **{f"pooling_mode_{mode}": True for mode in modes}
    )
    inputs = padded_batch(4, 11, 50)
    tokens, mask = reference(**inputs).last_hidden_state, inputs["attention_mask"][..., None]
    sums, counts = (tokens * mask).sum(1), mask.sum(1)
    largest = tokens.masked_fill(mask == 0, -1e9).amax(1)
    expected = torch.cat([tokens[:, 0], largest, sums / counts, sums / counts.sqrt()], 1)
    if "Normalize" in modules:
        expected = torch.nn.functional.normalize(expected)
    for skips in (False, True):
        engine = opweld.open_engine(tmp_path, device=device, precision="fp32", skip_padding=skips)
        assert relative_error(engine.run(**inputs)["sentence_embedding"], expected) < 1e-5


def test_cls_pooling_passes_over_padding_on_the_left(tmp_path, device):
    reference = save_sentence_model(tmp_path, ["Pooling"], pooling_mode_cls_token=True)
    inputs = {name: each.flip(1) for name, each in padded_batch(4, 11, 50).items()}
    first = inputs["attention_mask"].argmax(1)
    assert first.any()
    expected = reference(**inputs).last_hidden_state[range(4), first]
    for skips in (False, True):
        engine = opweld.open_engine(tmp_path, device=device, precision="fp32", skip_padding=skips)
        assert relative_error(engine.run(**inputs)["sentence_embedding"], expected) < 1e-5


def test_a_folder_that_lists_no_pooling_gives_no_embedding(tmp_path):
    save_sentence_model(tmp_path, [])
    names = [each.name for each in opweld.open_engine(tmp_path).outputs]
    assert names == ["last_hidden_state", "pooler_output"]


def test_other_sentence_modules_are_refused(tmp_path):
    save_sentence_model(tmp_path, ["Pooling", "Normalize"])
    (tmp_path / "2_Normalize").mkdir()
    (tmp_path / "2_Normalize/config.json").write_text('{"module_input_name": "token_embeddings"}')
    with refused("module_input_name is "):
        opweld.open_engine(tmp_path)
    save_sentence_model(tmp_path, ["Pooling", "LSTM"])
    with refused("modules.json", "sentence_transformers.models.LSTM", "ONNX"):
        opweld.open_engine(tmp_path)
    save_sentence_model(tmp_path, ["Pooling"], pooling_mode="median")
    with refused("pooling_mode is "):
        opweld.open_engine(tmp_path)
