"""Folders that sentence-transformers saves, against its own embeddings."""

import json
import pickle
import shutil
import string

import peft
import pytest
import torch
import transformers
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer import modules
from support import SMALL_BERT, refused, relative_error, save_random

import opweld

TEXTS = ["a b c", "", "d e f g h i j k l m n o p", "q"]
MODES = ("cls", "max", "mean", "mean_sqrt_len_tokens", "weightedmean", "lasttoken")


def save_pipeline(folder, *layers, side="right", safe=True, **settings):
    plain = folder.with_name("plain")
    save_random(plain, transformers.BertModel, **SMALL_BERT)
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *string.ascii_lowercase]
    vocabulary = {word: i for i, word in enumerate(words)}
    transformers.BertTokenizer(vocabulary, padding_side=side).save_pretrained(plain)
    for layer in layers:
        for weight in layer.parameters():
            weight.data.normal_(0.1, 0.3)
    pipeline = [modules.Transformer(str(plain)), *layers]
    SentenceTransformer(modules=pipeline, device="cpu", **settings).save(
        str(folder), safe_serialization=safe, create_model_card=False
    )
    return folder


def error_of(folder, device="cpu", prompt=None, **options):
    inputs = opweld.Model(folder).tokenize(TEXTS, prompt=prompt)
    found = opweld.open_engine(folder, device=device, **options).run(**inputs)
    expected = SentenceTransformer(str(folder), device="cpu").encode(TEXTS, prompt=prompt)
    return relative_error(found["sentence_embedding"], expected)


@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize("includes", [True, False])
def test_each_pooling_takes_or_leaves_the_prompt(tmp_path, device, side, includes):
    pooling = modules.Pooling(32, MODES, include_prompt=includes)
    folder = save_pipeline(tmp_path / "m", pooling, side=side)
    for prompt in (None, "x y z "):
        assert error_of(folder, device, prompt) < 1e-5
    assert error_of(folder, device, "x ", skip_padding=True) < 1e-5
    assert error_of(folder, device, "x ", precision="fp16") < 1e-2


def test_a_weighted_mean_of_many_tokens_stays_within_fp16(tmp_path, device):
    folder = save_pipeline(tmp_path / "m", modules.Pooling(32, "weightedmean"))
    settings = SMALL_BERT | {"max_position_embeddings": 512}
    reference = save_random(folder, transformers.BertModel, **settings)
    ids, weights = torch.randint(50, (2, 512)), torch.arange(1.0, 513)
    expected = weights / weights.sum() @ reference(ids).last_hidden_state
    found = opweld.open_engine(folder, device=device, precision="fp16").run(input_ids=ids)
    assert relative_error(found["sentence_embedding"], expected) < 1e-2


@pytest.mark.parametrize("safe", [True, False], ids=["safetensors", "bin"])
def test_layers_follow_the_pooling_and_the_result_is_truncated(tmp_path, device, safe):
    folder = save_pipeline(
        tmp_path / "m",
        modules.Pooling(32),
        modules.Dense(32, 24),
        modules.Dropout(),
        modules.LayerNorm(24),
        modules.Dense(24, 24, bias=False, activation_function=torch.nn.GELU(), use_residual=True),
        modules.Dense(24, 16, activation_function=None, use_residual=True),
        modules.Normalize(),
        safe=safe,
        truncate_dim=10,
    )
    assert error_of(folder, device) < 1e-5
    weights = pickle.loads(pickle.dumps(opweld.Model(folder).weights))
    assert weights.tensors["2_Dense.linear.weight"].shape == (24, 32)


def test_the_encoder_may_be_in_a_folder_of_its_own(tmp_path):
    folder = save_pipeline(tmp_path / "m", modules.Pooling(32), modules.Dense(32, 8))
    (folder / "0_Transformer").mkdir()
    for file in [*folder.glob("*.*")]:
        if file.name not in ("modules.json", "config_sentence_transformers.json"):
            shutil.move(file, folder / "0_Transformer")
    (folder / "0_Transformer/sentence_bert_config.json").write_text('{"max_seq_length": 9}')
    listed = json.loads((folder / "modules.json").read_text())
    listed[0]["path"] = "0_Transformer"
    (folder / "modules.json").write_text(json.dumps(listed))
    assert opweld.Model(folder).tokenize(TEXTS)["input_ids"].shape == (4, 9)
    assert error_of(folder) < 1e-5


def test_an_adapter_brings_the_modules_that_were_trained_with_it(tmp_path):
    folder = save_pipeline(tmp_path / "m", modules.Pooling(32), modules.Dense(32, 8))
    opweld.open_engine(folder, device="cpu").save(tmp_path / "a.engine")
    theirs, adapter = SentenceTransformer(str(folder), device="cpu"), tmp_path / "adapter"
    theirs.add_adapter(peft.LoraConfig(init_lora_weights=False))
    theirs[2].linear.weight.data.normal_(0, 0.2)
    theirs.save(str(adapter), create_model_card=False)
    inputs = opweld.Model(adapter).tokenize(TEXTS)
    for model, weights in [(adapter, None), (folder, adapter), (tmp_path / "a.engine", adapter)]:
        found = opweld.open_engine(model, weights=weights, device="cpu").run(**inputs)
        assert relative_error(found["sentence_embedding"], theirs.encode(TEXTS)) < 1e-5


def test_a_dense_layers_unknown_activation_is_named(tmp_path):
    dense = modules.Dense(32, 8, activation_function=torch.nn.Mish())
    with refused("activation_function is ", "Mish"):
        opweld.open_engine(save_pipeline(tmp_path / "m", modules.Pooling(32), dense))


def test_an_engine_refuses_the_weights_of_a_folder_that_pools_otherwise(tmp_path):
    first = save_pipeline(tmp_path / "first", modules.Pooling(32, "mean"))
    opweld.open_engine(first, device="cpu").save(tmp_path / "a.engine")
    second = save_pipeline(tmp_path / "second", modules.Pooling(32, "cls"))
    with refused("their modules.json is Pooling(cls), not Pooling(mean)"):
        opweld.open_engine(tmp_path / "a.engine", weights=second)
