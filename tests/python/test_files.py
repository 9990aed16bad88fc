"""No command or call loses a file, follows one that changes, or shows a private one."""

import os
import pickle
import shutil
import stat
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from support import DEMO_PACK, ROOT, command, edit_config, needs_nvrtc, refused, save_small_bert

import opweld

IDS = np.array([[1, 2, 3]])


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save_small_bert(tmp_path / "m")
    opweld.write_safetensors("in.safetensors", {"input_ids": IDS})
    np.save("ids.npy", IDS)
    shutil.copy(DEMO_PACK, "pack.so")
    opweld.open_engine("m", device="cpu").save("e.engine")
    os.link("m/model.safetensors", "hard")
    (tmp_path / "soft").symlink_to("in.safetensors")
    return tmp_path


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def scaled(graph):
    graph.output("y", graph.input("x", "f32", [2]) * graph.weight("w"))


def test_no_command_writes_over_a_file_that_it_read(folder):
    before = contents(folder)
    for line in [
        "run m --input in.safetensors -o in.safetensors",
        "run m --input in.safetensors -o soft",
        "run m --input input_ids=ids.npy -o ids.npy",
        "run e.engine --input in.safetensors -o e.engine",
        "build m -o m/model.safetensors",
        "build m -o hard",
        "build m -o m/config.json",
        "build m --pack pack.so -o pack.so",
        "build m --precision int8 --calibrate in.safetensors -o in.safetensors",
        "build m --verify in.safetensors -o in.safetensors",
        "bench e.engine --trace e.engine",
        "export m -o m/../m/model.safetensors",
        "export e.engine -o e.engine",
        "convert m hard",
    ]:
        device = [] if line.startswith("convert") else ["--device", "cpu"]
        assert "it is the input" in command(*line.split(), *device, status=1)["error"], line
    assert contents(folder) == before
    command("build", "e.engine", "-o", "e.engine")
    assert command("inspect", "e.engine")["kind"] == "engine"


@needs_nvrtc
def test_a_bundle_does_not_write_over_its_sources_or_itself(folder):
    (folder / "k.cu").write_text('#include "k.cuh"\n__global__ void k() {}')
    (folder / "k.cuh").write_text("\n")
    before = contents(folder)
    bundle = ["bundle", "k.cu", "--kernel", "k", "--architectures", "90", "-o", "k.bundle"]
    assert "it is the input" in command(*bundle, "--depfile", "k.cuh", status=1)["error"]
    assert contents(folder) == before
    assert "it is the input" in command(*bundle, "--depfile", "k.bundle", status=1)["error"]


def test_no_function_writes_over_a_file_that_it_read(folder):
    model = opweld.Model("m")

    def define(graph):
        graph.output("y", model.define(graph)["last_hidden_state"])

    before = contents(folder)
    for target in ("hard", "m/config.json"):
        with refused("it is the input"):
            opweld.open_engine("m", device="cpu").save(target)
        with refused("it is the input"):
            opweld.export_onnx("m", target)
        for weights in ("m", model.weights, dict(model.weights.tensors)):
            with refused("it is the input"):
                opweld.open_engine(define, weights=weights, device="cpu").save(target)
            with refused("it is the input"):
                opweld.export_onnx(define, target, weights=weights)
    with refused("it is the input"):
        opweld.export_onnx(
            "m", "soft", precision="int8", calibration="in.safetensors", device="cpu"
        )
    assert contents(folder) == before


def test_freezing_does_not_write_over_its_source(tmp_path):
    source = shutil.copy(ROOT / "examples/triton_op/ops.py", tmp_path)
    freeze = [sys.executable, "-m", "opweld.build", source, "-o", source, "--architectures", "90"]
    assert "it is the input" in subprocess.run(freeze, capture_output=True, text=True).stderr
    assert (tmp_path / "ops.py").read_text() == (ROOT / "examples/triton_op/ops.py").read_text()


def test_what_is_read_owns_its_memory(tmp_path):
    # In a process of its own, since the fault would be a crash.
    script = """
import numpy, opweld, torch
torch.save({"w": torch.ones(100_000)}, "c.pth")
w = torch.from_dlpack(opweld.read_weights("c.pth").tensors["w"])
w *= 2
torch.save({"w": w.clone()[:50_000], "all": w}, "c.pth")
print(int(w.sum()), int(torch.load("c.pth")["all"].sum()))"""
    result = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True)
    assert result.stdout.split() == [b"200000"] * 2, result.stderr


def test_an_open_engine_and_a_models_weights_do_not_follow_their_files(folder):
    engine, weights = opweld.open_engine("e.engine"), opweld.Model("m").weights
    before = engine.run(input_ids=IDS)["last_hidden_state"]
    for name in ("e.engine", "m/model.safetensors"):
        np.memmap(name, mode="r+")[:] = 0
    np.testing.assert_array_equal(engine.run(input_ids=IDS)["last_hidden_state"], before)
    assert np.asarray(weights.tensors["embeddings.LayerNorm.weight"]).all()


def test_weights_edited_through_a_live_map_miss_the_cache(tmp_path):
    path = tmp_path / "w.safetensors"
    opweld.write_safetensors(path, {"w": np.ones(2, "float32")})
    mapped = np.memmap(path, "float32", "r+")
    for value in (2, 3):
        mapped[-2:] = value
        engine = opweld.open_engine(scaled, weights=path, device="cpu")
        assert engine.run(x=np.ones(2, "float32"))["y"].tolist() == [value] * 2
    assert not Path(os.environ["OPWELD_CACHE_DIR"], "digests").exists()


def test_unpickling_raises_if_the_files_now_hold_another_model(folder):
    things = [opweld.open_engine("m", device="cpu"), opweld.Model("m"), opweld.read_weights("m")]
    pickles = [pickle.dumps(each) for each in (*things, opweld.open_engine("e.engine"))]
    for each in pickles:
        pickle.loads(each)
    edit_config(folder / "m", layer_norm_eps=0.1)
    for each in pickles[:2]:
        with refused("is not what was pickled"):
            pickle.loads(each)
    save_small_bert(folder / "m", intermediate_size=40)
    opweld.open_engine("m", device="cpu").save("e.engine")
    for each in pickles:
        with refused("is not what was pickled", "weights"):
            pickle.loads(each)


def test_unpickling_raises_if_a_pack_has_changed(folder):
    pack = opweld.load_pack("pack.so")
    for thing in (pack, pack.add_scalar):
        stored = pickle.dumps(thing)
        (folder / "new.so").write_bytes(DEMO_PACK.read_bytes() + b"\0")
        (folder / "new.so").replace("pack.so")
        load = [sys.executable, "-c", "import pickle, sys; pickle.load(sys.stdin.buffer)"]
        assert (
            b"differs in its code" in subprocess.run(load, input=stored, capture_output=True).stderr
        )


@pytest.mark.parametrize("existed", [False, True])
def test_the_default_cache_is_private_and_a_named_one_follows_the_umask(folder, existed):
    plain = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(("OPWELD_CACHE", "XDG"))
    }
    default, named = folder / ".cache/opweld", folder / "named"
    if existed:
        default.mkdir(0o755, parents=True)
    for settings in ({"HOME": folder}, {"OPWELD_CACHE_DIR": named}):
        command("build", "m", "--device", "cpu", env=plain | settings, umask=0o022)
    assert [stat.S_IMODE(each.stat().st_mode) for each in (default, named)] == [0o700, 0o755]


def test_the_cache_stays_within_its_size_and_drops_the_least_recently_used(tmp_path, monkeypatch):
    monkeypatch.setenv("OPWELD_CACHE_DIR", str(tmp_path))
    assert command("info")["cache_limit"] == 10**10
    monkeypatch.setenv("OPWELD_CACHE_SIZE", "1.4MB")

    def define(graph):
        graph.output("y", graph.input("x", "f32", [1]) * graph.weight("w"))

    def builds(version):
        for age, entry in enumerate(sorted(tmp_path.glob("*/*"), key=os.path.getmtime)):
            os.utime(entry, (age, age))
        weights = {"w": torch.full([100_000], float(version))}
        return opweld.open_engine(define, weights=weights, device="cpu").was_built

    versions = [1, 2, 3, 1, 4, 1, 3, 2]
    assert [version for version in versions if builds(version)] == [1, 2, 3, 4, 2]
    assert command("cache", "list")["bytes"] <= 1.4e6
    monkeypatch.setenv("OPWELD_CACHE_SIZE", "much")
    with refused("OPWELD_CACHE_SIZE is much"):
        builds(1)


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_inputs_may_come_from_an_npz_file(folder, save):
    save("one.npz", IDS)
    save("two.npz", input_ids=IDS, attention_mask=IDS > 0)
    expected = opweld.open_engine("e.engine").run(input_ids=IDS)["last_hidden_state"]
    for given in ("input_ids=one.npz", "two.npz", "input_ids=two.npz", "input_ids=in.safetensors"):
        command("run", "e.engine", "--input", given, "-o", "out.npy")
        np.testing.assert_array_equal(np.load("out.npy"), expected)
    error = command("run", "e.engine", "--input", "x=two.npz", status=1)["error"]
    assert "two.npz has no tensor called x; it has attention_mask, input_ids" in error


def test_messages_name_an_onnx_file_and_a_hub_id(folder):
    opweld.export_onnx("m", "model.onnx")
    assert "model.onnx is an ONNX model" in command("inspect", "model.onnx", status=1)["error"]
    assert "it is an ONNX model" in command("convert", "model.onnx", "out", status=1)["error"]
    assert "`hf download some/model`" in command("build", "some/model", status=1)["error"]
