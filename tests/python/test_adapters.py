"""LoRA adapters, against peft."""

import json
import shutil

import peft
import pytest
import torch
import transformers
from support import SMALL_BERT, padded_batch, refused, relative_error, save_random

import opweld

BATCH = padded_batch(3, 11, 50)
ADAPTERS = {
    "plain": {},
    "rslora": {"use_rslora": True, "target_modules": "all-linear"},
    "patterns": {
        "rank_pattern": {"layer.1.attention.self.query": 2},
        "alpha_pattern": {"value": 3, r"^bert\.encoder\.layer\.0.*query": 30},
    },
    "embeddings": {"target_modules": ["word_embeddings", "position_embeddings", "dense"]},
    "biases": {"bias": "all", "lora_bias": True},
    "whole modules": {"modules_to_save": ["pooler"]},
    "dora": {"use_dora": True, "target_modules": ["query", "position_embeddings"]},
}


def save_adapter(model, folder, **settings):
    adapted = peft.get_peft_model(model, peft.LoraConfig(r=4, lora_alpha=6, **settings))
    for weight in adapted.parameters():
        if weight.requires_grad:
            weight.data += 0.1 * torch.randn_like(weight)
    adapted.save_pretrained(folder)
    return adapted.eval().requires_grad_(False)


@pytest.fixture
def base(tmp_path):
    kind = transformers.BertForSequenceClassification
    save_random(tmp_path / "base", kind, **SMALL_BERT)
    return kind.from_pretrained(tmp_path / "base")


@pytest.mark.parametrize("name", ADAPTERS)
def test_an_adapter_is_merged_wherever_it_is_given(tmp_path, device, base, name):
    folder, adapter, file = tmp_path / "base", tmp_path / "adapter", tmp_path / "a.engine"
    opweld.open_engine(folder, device=device).save(file)
    expected = save_adapter(base, adapter, task_type="SEQ_CLS", **ADAPTERS[name])(**BATCH).logits
    both = shutil.copytree(adapter, shutil.copytree(folder, tmp_path / "both"), dirs_exist_ok=True)
    for model, weights in [
        (file, adapter),
        (file, both),
        (folder, adapter),
        (both, None),
        (adapter, None),
    ]:
        engine = opweld.open_engine(model, weights=weights, device=device)
        assert relative_error(engine.run(**BATCH)["logits"], expected) < 1e-5


def test_an_adapter_may_bring_a_head_that_its_base_lacks(tmp_path):
    save_random(tmp_path / "base", transformers.RobertaForMaskedLM, **SMALL_BERT)
    kind = transformers.RobertaForSequenceClassification
    model = kind.from_pretrained(tmp_path / "base", num_labels=5)
    expected = save_adapter(model, tmp_path / "adapter", task_type="SEQ_CLS")(**BATCH).logits
    engine = opweld.open_engine(tmp_path / "base", weights=tmp_path / "adapter", device="cpu")
    assert relative_error(engine.run(**BATCH)["logits"], expected) < 1e-5
    opweld.open_engine(tmp_path / "base", device="cpu").save(tmp_path / "a.engine")
    with refused("classifier.out_proj.weight is not a weight of the model"):
        opweld.open_engine(tmp_path / "a.engine", weights=tmp_path / "adapter")


class Mixer(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.convolution = torch.nn.Conv2d(3, 4, 3)
        self.transposed = transformers.Conv1D(6, 6)

    def forward(self, x):
        return self.transposed(self.convolution(x))


@pytest.mark.parametrize("dora", [False, True])
def test_convolutions_and_transposed_matrices_of_a_program_are_merged(tmp_path, dora):
    module, x = Mixer().eval(), torch.randn(2, 3, 8, 8)
    opweld.open_engine(torch.export.export(module, (x,)), device="cpu").save(tmp_path / "a.engine")
    targets = {"target_modules": ["convolution", "transposed"], "fan_in_fan_out": True}
    expected = save_adapter(module, tmp_path, use_dora=dora, **targets)(x)
    adapter = tmp_path / "adapter_model.safetensors"
    engine = opweld.open_engine(tmp_path / "a.engine", weights=adapter)
    assert relative_error(engine.run(x=x)["output"], expected) < 1e-5


@pytest.mark.parametrize(
    "edit",
    [{"peft_type": "IA3"}, {"init_lora_weights": "pissa"}, {"layer_replication": [[0, 1]]}],
    ids=min,
)
def test_an_adapter_that_cannot_be_merged_is_refused_by_name(tmp_path, base, edit):
    save_adapter(base, tmp_path / "base")
    config = tmp_path / "base/adapter_config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | edit))
    for use in (opweld.open_engine, opweld.read_weights):
        with refused("adapter_config.json", f"{min(edit)} is "):
            use(tmp_path / "base")


def test_an_adapter_for_another_model_or_with_no_base_is_refused(tmp_path, base):
    save_adapter(base, tmp_path / "adapter")
    for settings, message in [
        ({"num_hidden_layers": 1}, "lacks: bert.encoder.layer.1.attention.self.query.weight"),
        ({"hidden_size": 16}, "f32[16,16], which does not fit lora_A f32[4,32]"),
    ]:
        save_random(tmp_path / "base", transformers.BertModel, **SMALL_BERT | settings)
        with refused(message):
            opweld.open_engine(tmp_path / "base", weights=tmp_path / "adapter")
    shutil.rmtree(tmp_path / "base")
    with refused("holds only an adapter"):
        opweld.open_engine(tmp_path / "adapter")
