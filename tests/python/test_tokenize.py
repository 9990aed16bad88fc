"""Model.tokenize, against the libraries that the folders come from."""

import json
import shutil

import numpy as np
import pytest
import transformers
from huggingface_hub import snapshot_download
from sentence_transformers import CrossEncoder, SentenceTransformer
from support import SMALL_BERT, refused, save_random

import opweld

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
TEXTS = [
    "Hello, Wörld!",
    "",
    "  two  spaces\tand 東京 😀 ",
    "a [MASK] or <mask> [SEP]",
    "Long text. " * 400,
]
PAIRS = [
    ("Who?", "Nobody."),
    ("", "x"),
    ("short", "Long text. " * 400),
    ("Long " * 700, "text " * 600),
]


def assert_same(found, expected):
    arrays = {name: value for name, value in expected.items() if name != "modality"}
    assert found.keys() == arrays.keys()
    for name, array in arrays.items():
        np.testing.assert_array_equal(found[name], np.asarray(array), name, strict=True)


def edit(path, **settings):
    path.write_text(json.dumps(json.loads(path.read_text()) | settings))


@pytest.fixture
def minilm(tmp_path):
    return shutil.copytree(opweld.Model(MINILM).folder, tmp_path / "model")


@pytest.mark.parametrize(
    ("name", "left_out"),
    [
        ("google-bert/bert-base-cased", ""),
        ("google-bert/bert-base-cased", "tokenizer.json"),
        ("distilbert/distilbert-base-uncased-finetuned-sst-2-english", ""),
        ("FacebookAI/roberta-base", ""),
        ("FacebookAI/roberta-base", "tokenizer.json"),
        ("FacebookAI/xlm-roberta-base", ""),
        ("sentence-transformers/all-mpnet-base-v2", ""),
        ("sentence-transformers/all-mpnet-base-v2", "tokenizer.json"),
    ],
)
def test_a_plain_folder_gives_what_transformers_does(name, left_out, tmp_path):
    source = snapshot_download(name, allow_patterns=["*.json", "*.txt"], ignore_patterns="*/*")
    folder = shutil.copytree(
        source, tmp_path / "model", ignore=shutil.ignore_patterns(left_out, "mod*")
    )
    opweld.write_safetensors(folder / "model.safetensors", {})
    model, theirs = opweld.Model(folder), transformers.AutoTokenizer.from_pretrained(folder)
    for texts in (TEXTS, TEXTS[:4], PAIRS):
        expected = theirs(texts, padding=True, truncation=True, max_length=512, return_tensors="np")
        if (
            "distilbert" in name
        ):  # Its model takes none, though some versions' tokenizers give them.
            expected.pop("token_type_ids", None)
        assert_same(model.tokenize(texts), expected)
    assert_same(model.tokenize(*zip(*PAIRS, strict=True)), expected)


@pytest.mark.parametrize(
    ("family", "source"),
    [("Electra", "google-bert/bert-base-cased"), ("Camembert", "FacebookAI/xlm-roberta-base")],
)
def test_a_family_has_its_own_class_of_tokenizer(family, source, tmp_path):
    save_random(tmp_path, getattr(transformers, f"{family}Model"), **SMALL_BERT)
    files = snapshot_download(source, allow_patterns="tokenizer.json")
    shutil.copy(f"{files}/tokenizer.json", tmp_path)
    theirs = transformers.AutoTokenizer.from_pretrained(tmp_path)
    longest = 40 if family == "Electra" else 38
    for texts in (TEXTS, PAIRS):
        expected = theirs(texts, padding=True, truncation=True, max_length=longest)
        assert_same(opweld.Model(tmp_path).tokenize(texts), expected)


def test_a_long_text_is_cut_at_max_seq_length_and_embeds_as_in_sentence_transformers():
    theirs, inputs = SentenceTransformer(MINILM, device="cpu"), opweld.Model(MINILM).tokenize(TEXTS)
    assert inputs["input_ids"].shape == (5, 256)
    assert_same(inputs, theirs.preprocess(TEXTS))
    found = opweld.open_engine(MINILM, device="cpu").run(**inputs)["sentence_embedding"]
    np.testing.assert_allclose(found, theirs.encode(TEXTS), atol=1e-5)


@pytest.mark.parametrize("lowers", [False, True])
def test_prompts_case_and_sides_follow_the_folder(minilm, lowers):
    prompts = {"query": "Query: ", "passage": "Passage: "}
    edit(minilm / "config_sentence_transformers.json", prompts=prompts, default_prompt_name="query")
    edit(minilm / "sentence_bert_config.json", do_lower_case=lowers, max_seq_length=20)
    edit(
        minilm / "tokenizer_config.json",
        do_lower_case=False,
        padding_side="left",
        truncation_side="left",
    )
    model, theirs = opweld.Model(minilm), SentenceTransformer(str(minilm), device="cpu")
    for given, prompt in [
        ({}, "Query: "),
        ({"prompt_name": "passage"}, "Passage: "),
        ({"prompt": "Find "}, "Find "),
        ({"prompt": ""}, None),
    ]:
        expected = theirs.preprocess(TEXTS, prompt=prompt)
        expected.pop("prompt_length", None)
        assert_same(model.tokenize(TEXTS, **given), expected)
    with refused("has no prompt called other"):
        model.tokenize(TEXTS, prompt_name="other")


def test_pairs_score_as_in_a_cross_encoder():
    name = "cross-encoder/ms-marco-MiniLM-L6-v2"
    pairs = [
        ("How many live in Berlin?", text) for text in ("Berlin has 3.5 million people.", "Eggs.")
    ]
    logits = opweld.open_engine(name, device="cpu").run(**opweld.Model(name).tokenize(pairs))[
        "logits"
    ]
    assert logits[0, 0] > 0 > logits[1, 0]
    np.testing.assert_allclose(
        logits[:, 0], CrossEncoder(name, device="cpu").predict(pairs), atol=1e-4
    )


def test_files_saved_on_windows_read_the_same(minilm):
    expected = opweld.Model(minilm).tokenize(TEXTS)
    for file in [*minilm.glob("*.json"), minilm / "vocab.txt"]:
        file.write_bytes(b"\xef\xbb\xbf" + file.read_bytes().replace(b"\n", b"\r\n"))
    assert_same(opweld.Model(minilm).tokenize(TEXTS), expected)
    (minilm / "tokenizer.json").unlink()
    assert_same(opweld.Model(minilm).tokenize(TEXTS), expected)


def test_bad_texts_and_folders_are_named(minilm, tmp_path):
    model = opweld.Model(minilm)
    assert model.tokenize("one text")["input_ids"].shape == (1, 4)
    for texts, message in [([], "no text"), (["a", None], "text 1 must be a string")]:
        with refused(message):
            model.tokenize(texts)
    with refused("2 texts, but 1 to pair"):
        model.tokenize(["a", "b"], ["c"])
    (minilm / "tokenizer.json").write_text("{")
    with refused("its tokenizer cannot be read"):
        opweld.Model(minilm).tokenize("a")
    save_random(tmp_path / "bare", transformers.BertModel, **SMALL_BERT)
    with refused("has no tokenizer.json"):
        opweld.Model(tmp_path / "bare").tokenize("a")


def test_a_hub_id_that_has_been_downloaded_opens_silently(capfd):
    folder = opweld.Model(MINILM).folder
    capfd.readouterr()
    assert opweld.Model(MINILM).folder == folder
    assert capfd.readouterr() == ("", "")
