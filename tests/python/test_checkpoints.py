"""PyTorch's checkpoints, read with no PyTorch, and other files as users have them."""

import argparse
import collections
import json
import os
import pickle
import tarfile
import zipfile

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from support import ROOT, command, padded_batch, refused, relative_error, save_small_bert

import opweld

FORMS = {
    "zip": {},
    "legacy": {"_use_new_zipfile_serialization": False},
    "zip, protocol 5": {"pickle_protocol": 5},
    "legacy, protocol 4": {"_use_new_zipfile_serialization": False, "pickle_protocol": 4},
    "legacy, protocol 1": {"_use_new_zipfile_serialization": False, "pickle_protocol": 1},
}


@pytest.fixture(params=FORMS)
def save(request, tmp_path):
    def save(content, name="a café.pth"):
        torch.save(content, tmp_path / name, **FORMS[request.param])
        return tmp_path / name

    return save


def convert(path):
    report = command("convert", path, path.with_suffix(".safetensors"))
    return load_file(path.with_suffix(".safetensors")), report["skipped"]


def assert_same(found, expected):
    assert found.keys() == expected.keys()
    for name, tensor in expected.items():
        assert (found[name].dtype, found[name].shape) == (tensor.dtype, tensor.shape), name
        assert torch.equal(found[name].double(), tensor.detach().double()), name


def test_views_keep_their_values(save):
    base = torch.randn(4, 6)
    tagged = torch.ones(2)
    tagged.note = "an attribute"
    tensors = {
        "base": base,
        "tied": base,
        "offset": base[2:],
        "strided": base.T[1::2, 1:],
        "expanded": base[1].expand(3, 6),
        "scalar": base[3, 5],
        "empty": base[:0],
        "parameter": torch.nn.Parameter(base[1]),
        "tagged": tagged,
    }
    names = "bool int8 uint8 int16 int32 int64 float16 bfloat16 float64"
    tensors |= {name: (base * 9).to(getattr(torch, name))[1:] for name in names.split()}
    assert_same(convert(save(tensors))[0], tensors)


def test_the_newer_types_are_read(tmp_path):
    names = ["float8_e4m3fn", "float8_e5m2", "uint16", "uint32", "uint64"]
    tensors = {name: torch.arange(6).to(getattr(torch, name))[2:] for name in names}
    torch.save(tensors, tmp_path / "a.pt")
    assert_same(convert(tmp_path / "a.pt")[0], tensors)


def test_nesting_flattens_and_other_entries_are_listed(save):
    layer = torch.nn.Linear(2, 3)
    optimizer = torch.optim.SGD(layer.parameters(), 0.1, momentum=0.9)
    layer(torch.ones(2)).sum().backward()
    optimizer.step()
    content = {
        "model": layer.state_dict(),
        "optimizer": optimizer.state_dict(),
        "history": [torch.ones(1), 0.5],
        "epoch": 3,
        "best": np.float64(0.25),
        "args": argparse.Namespace(rate=0.1),
        "seen": collections.Counter("ab"),
        "recent": [np.ones(2), range(3), collections.deque([1.5])],
    }
    found, skipped = convert(save(content))
    expected = {"model.weight": layer.weight, "model.bias": layer.bias, "history.0": torch.ones(1)}
    for i, parameter in enumerate(layer.parameters()):
        expected[f"optimizer.state.{i}.momentum_buffer"] = parameter.grad
    assert_same(found, expected)
    assert skipped == [
        "optimizer.param_groups",
        "history.1",
        "epoch",
        "best",
        "args",
        "seen",
        "recent",
    ]


def test_a_lone_tensor_is_called_tensor(save):
    assert_same(convert(save(torch.arange(3)))[0], {"tensor": torch.arange(3)})


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


def test_what_is_not_a_known_tensor_is_refused_by_name_and_never_run(save, tmp_path):
    loop = {}
    loop["self"] = loop
    cases = {
        "posix.mkdir": {"w": torch.ones(1), "x": Trap(tmp_path / "sprung")},
        "torch.nn.modules.linear.Linear": torch.nn.Linear(1, 1),
        "ComplexFloatStorage": {"z": torch.ones(1, dtype=torch.complex64)},
        "_rebuild_sparse_tensor": {"s": torch.ones(1).to_sparse()},
        "resolve_neg": {"n": torch.ones(1)._neg_view()},
        "two of its tensors are called a.b": {"a": {"b": torch.ones(1)}, "a.b": torch.ones(1)},
        "nested over 200 deep": loop,
        "holds no tensor": {"epoch": 1},
    }
    for message, content in cases.items():
        assert message in command("convert", save(content), tmp_path / "out", status=1)["error"]
    assert not (tmp_path / "sprung").exists()
    assert not (tmp_path / "out").exists()


def test_every_cut_off_checkpoint_is_named_as_such(save):
    path = save({"w": torch.ones(3)})
    for size in range(path.stat().st_size - 1, 0, -1):
        os.truncate(path, size)
        with refused("a café.pth: ", "cut short"):
            opweld.read_weights(path)


def test_other_archives_and_pickles_are_named(tmp_path):
    (tmp_path / "plain.pt").write_bytes(pickle.dumps({"epoch": 1}))
    with tarfile.open(tmp_path / "tar.pt", "w") as archive:
        archive.add(tmp_path / "plain.pt", "sys_info")
    with zipfile.ZipFile(tmp_path / "script.pt", "w") as archive:
        archive.writestr("script/data.pkl", "")
        archive.writestr("script/constants.pkl", "")
    with zipfile.ZipFile(tmp_path / "notes.zip", "w") as archive:
        archive.writestr("notes.txt", "")
    messages = {
        "plain.pt": "a pickle that torch.save did not write",
        "tar.pt": "a tar archive",
        "script.pt": "TorchScript",
        "notes.zip": "not a PyTorch checkpoint",
    }
    for name, message in messages.items():
        with refused(message):
            opweld.read_weights(tmp_path / name)


def test_a_compressed_checkpoint_from_a_big_endian_machine_is_read(tmp_path):
    torch.save({"w": torch.tensor([1.5, -2])}, tmp_path / "a.pt")
    changed = {"a/byteorder": b"big", "a/data/0": np.array([1.5, -2], ">f4").tobytes()}
    with (
        zipfile.ZipFile(tmp_path / "a.pt") as source,
        zipfile.ZipFile(tmp_path / "b.pt", "w", zipfile.ZIP_DEFLATED) as target,
    ):
        for name in source.namelist():
            target.writestr(name, changed.get(name, source.read(name)))
    assert convert(tmp_path / "b.pt")[0]["w"].tolist() == [1.5, -2]
    assert command("inspect", tmp_path / "b.pt")["tensors"] == {"w": {"dtype": "f32", "shape": [2]}}


def test_a_folder_with_only_a_checkpoint_gives_the_same_engine(save, tmp_path):
    reference = save_small_bert(tmp_path)
    key = opweld.open_engine(tmp_path, device="cpu").key
    (tmp_path / "model.safetensors").unlink()
    save(reference.state_dict(), "pytorch_model.bin")
    engine = opweld.open_engine(tmp_path, device="cpu", rebuild=True)
    inputs = padded_batch(2, 5, 50)
    found = engine.run(**inputs)["last_hidden_state"]
    assert relative_error(found, reference(**inputs).last_hidden_state) < 1e-5
    assert engine.key == key


def test_a_config_and_folder_as_tools_leave_them_give_the_same_engine(tmp_path):
    save_small_bert(tmp_path / "blobs")
    key = opweld.open_engine(tmp_path / "blobs", device="cpu").key
    config = json.loads((tmp_path / "blobs/config.json").read_text())
    text = json.dumps(config | {"limit": [0, float("inf")], "note": "NaN é"}, indent=2)
    snapshot = tmp_path / "un modèle"
    snapshot.mkdir()
    (snapshot / "config.json").write_text(text, encoding="utf-8-sig", newline="\r\n")
    (tmp_path / "blobs/model.safetensors").rename(tmp_path / "blobs/53aa")
    (snapshot / "model.safetensors").symlink_to("../blobs/53aa")
    assert opweld.open_engine(snapshot, device="cpu").key == key


@pytest.mark.parametrize("name", ["config.json", "model.safetensors", "a.engine", "a.npy"])
def test_failed_downloads_are_named(tmp_path, name):
    save_small_bert(tmp_path)
    np.save(tmp_path / "a.npy", np.ones(99))
    (tmp_path / "a.engine").write_bytes(
        (ROOT / "tests/fixtures/engine/format1-cpu.engine").read_bytes()
    )
    whole = (tmp_path / name).read_bytes()
    cases = {
        b"version https://git-lfs.github.com/spec/v1\noid sha256:00\n": "Git LFS pointer",
        b"<!DOCTYPE html>\n<html>403</html>": "HTML page",
        whole[: len(whole) // 2]: "cut short",
        b"": "empty",
    }
    for content, message in cases.items():
        (tmp_path / name).write_bytes(content)
        arguments = ["inspect", tmp_path / name] if name[0] == "a" else ["build", tmp_path]
        error = command(*arguments, status=1)["error"]
        assert f"{name}: " in error
        assert message in error
