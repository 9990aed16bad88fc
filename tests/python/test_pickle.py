"""Engines that travel to other processes."""

import os
import pickle
import subprocess
import sys

import numpy as np
import pytest
import torch
import trt_style  # noqa: F401
from support import DEMO_PACK, ROOT, padded_batch, relative_error, save_small_bert

import opweld
import opweld.plugin as trtp

demo = opweld.load_pack(DEMO_PACK)


@opweld.pointwise
def halve(x):
    return x / 2


def define(graph):
    x = graph.input("x", "float32", [("n", 1, 2, 4)])
    graph.output("y", halve(demo.add_scalar(x)) * graph.weight("w", [1]))


def test_an_engine_pickles_as_its_recipe_and_reopens_through_the_cache(
    tmp_path, monkeypatch, device
):
    save_small_bert(tmp_path / "model")
    monkeypatch.chdir(tmp_path)
    engine = opweld.open_engine(
        "model", device=device, shapes={"input_ids": "1x1:2x8:4x9"}, rebuild=True
    )
    monkeypatch.chdir(ROOT)
    recipe = pickle.dumps(engine)
    assert len(recipe) < 1000
    again = pickle.loads(recipe)
    assert (again.key, again.was_built) == (engine.key, False)
    inputs = padded_batch(2, 9, 50)
    assert torch.equal(
        again.run(**inputs)["last_hidden_state"], engine.run(**inputs)["last_hidden_state"]
    )


@pytest.mark.parametrize("in_file", [False, True])
def test_a_graph_function_travels_with_its_weights_or_their_path(in_file, tmp_path):
    weights = {"w": torch.tensor([3], dtype=torch.bfloat16)}
    opweld.write_safetensors(tmp_path / "w.safetensors", weights)
    engine = opweld.open_engine(
        define,
        weights=tmp_path / "w.safetensors" if in_file else weights,
        packs=[demo],
        device="cpu",
    )
    assert (b"w.safetensors" in pickle.dumps(engine)) == in_file
    again = pickle.loads(pickle.dumps(engine))
    assert (again.was_built, again.run(x=np.ones(1, "float32"))["y"]) == (False, 3)


def in_new_process(given, expression, *folders):
    script = f"""
import pickle, sys, numpy
given, x = pickle.load(sys.stdin.buffer), numpy.ones(1, "float32")
print({expression})"""
    path = [*map(str, folders), str(ROOT / "tests/python"), os.environ.get("PYTHONPATH", "")]
    return subprocess.run(
        [sys.executable, "-c", script],
        input=pickle.dumps(given),
        env=os.environ | {"PYTHONPATH": os.pathsep.join(path)},
        capture_output=True,
        check=False,
    )


def test_operators_pickle_into_a_new_process():
    given = [demo.add_scalar, opweld.ops.relu, trtp.op.style.double_]
    assert in_new_process(given, "*(op(x) for op in given)").stdout == b"[2.] [1.] [2.]\n"


def test_a_python_operator_travels_with_an_engine_that_lists_it(tmp_path, monkeypatch):
    (tmp_path / "doubling.py").write_text("""
import opweld.plugin as trtp
def define(graph):
    graph.output("y", trtp.op.style.double_(graph.input("x", "float32", [1]) + 1))""")
    monkeypatch.syspath_prepend(tmp_path)
    from doubling import define

    def run(packs):
        engine = opweld.open_engine(define, packs=packs, device="cpu")
        return in_new_process(engine, 'given.run(x=x)["y"]', tmp_path)

    assert run([trtp.op.style]).stdout == b"[4.]\n"
    assert b"list op.style under packs" in run([]).stderr


def test_ray_actors_embed_a_dataset_with_one_build_among_them(tmp_path):
    pytest.importorskip("ray")
    import pyarrow.parquet
    import tokenizers

    model = save_small_bert(tmp_path / "model", max_position_embeddings=128)
    tokenizer = tokenizers.Tokenizer(
        tokenizers.models.WordLevel({str(i): i for i in range(50)}, "0")
    )
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    tokenizer.save(str(tmp_path / "model/tokenizer.json"))
    sentences = [" ".join(str((i * j) % 50) for j in range(1, 2 + i % 9)) for i in range(50)]
    (tmp_path / "in.txt").write_text("\n".join(sentences))

    options = [
        tmp_path / "in.txt",
        tmp_path / "out",
        "--model",
        tmp_path / "model",
        "--batch=4",
        "--workers=3",
        "--cache",
        tmp_path / "shared",
    ]
    settings = {"RAY_ADDRESS": "local", "RAY_DEDUP_LOGS": "0", "RAY_USAGE_STATS_ENABLED": "0"}
    result = subprocess.run(
        [sys.executable, ROOT / "examples/ray/embed.py", *options],
        env=os.environ | settings,
        capture_output=True,
        text=True,
        timeout=600,
    )
    log = result.stdout + result.stderr
    assert result.returncode == 0, log
    assert (log.count("built the engine"), log.count("found the engine")) == (1, 2), log

    rows = pyarrow.parquet.read_table(tmp_path / "out").to_pylist()
    assert sorted(row["text"] for row in rows) == sorted(sentences)
    for row in rows:
        tokens = model(torch.tensor([list(map(int, row["text"].split()))])).last_hidden_state
        assert (
            relative_error(
                np.array(row["embedding"]), torch.nn.functional.normalize(tokens.sum(1))[0]
            )
            < 1e-2
        )
