import itertools
import json
import os
import re
import shlex
import shutil
import subprocess

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file
from support import BUILD, command, padded_batch, relative_error, save_small_bert


@pytest.fixture
def bert(tmp_path):
    return tmp_path / "a modèle", save_small_bert(tmp_path / "a modèle")


def test_run_builds_once_and_writes_the_outputs(bert, tmp_path, device):
    folder, reference = bert
    inputs = padded_batch(1, 9, 50)
    save_file(inputs, tmp_path / "in.safetensors")
    run = [
        "run",
        folder,
        "--input",
        tmp_path / "in.safetensors",
        "--output",
        tmp_path / "out.safetensors",
    ]
    run += ["--device", device, "--precision", "fp32", "--shape", "input_ids=1x1:1x9:3x11"]
    reports = [command(*run), command(*run), command(*run, "--rebuild")]
    assert [report["cache"] for report in reports] == ["built", "hit", "built"]
    assert len({report["key"] for report in reports}) == 1
    found = load_file(tmp_path / "out.safetensors")["last_hidden_state"]
    assert relative_error(found, reference(**inputs).last_hidden_state) < 1e-5


@pytest.mark.parametrize("stored", [np.asarray, np.asfortranarray, lambda x: x.astype(">i4")])
def test_an_engine_file_runs_on_npy_files(bert, tmp_path, stored):
    folder, reference = bert
    ids = padded_batch(2, 5, 50)["input_ids"]
    np.save(tmp_path / "ids.npy", stored(ids.numpy()))
    command("build", folder, "--device", "cpu", "-o", tmp_path / "a.engine")
    command(
        "run",
        tmp_path / "a.engine",
        "--input",
        f"input_ids={tmp_path}/ids.npy",
        "-o",
        tmp_path / "y.npy",
    )
    assert relative_error(np.load(tmp_path / "y.npy"), reference(ids).last_hidden_state) < 1e-5
    assert command("inspect", tmp_path / "a.engine")["inputs"]["input_ids"]["max"] == [64, 40]


def test_bench_times_the_shape_asked_for(bert, device):
    report = command("bench", bert[0], "--at", "input_ids=2x7", "--device", device)
    assert report["inputs"]["input_ids"]["shape"] == [2, 7]
    assert 0 < report["min_us"] <= report["median_us"] <= report["p90_us"]


def test_bench_profiles_each_step_and_writes_a_trace(bert, tmp_path, device):
    command("build", bert[0], "--device", device, "-o", tmp_path / "a.engine")
    report = command("bench", tmp_path / "a.engine", "--profile", "--trace", tmp_path / "a.json")
    names = [step["name"] for step in command("inspect", tmp_path / "a.engine")["steps"]]
    assert [step["name"] for step in report["steps"]] == names
    assert min(step["us"] for step in report["steps"]) >= 0
    slices = json.loads((tmp_path / "a.json").read_text())["traceEvents"][1:]
    assert [(event["ph"], event["name"]) for event in slices] == [("X", name) for name in names]
    assert all(a["ts"] + a["dur"] < b["ts"] for a, b in itertools.pairwise(slices))


def test_build_makes_an_engine_file_again_with_no_model(bert, tmp_path):
    old, new = tmp_path / "old.engine", tmp_path / "new.engine"
    command("build", bert[0], "--device", "cpu", "--graph-version", "7", "-o", old)
    shutil.rmtree(bert[0])
    error = command("bench", old, "--precision", "bf16", status=1)["error"]
    assert error.endswith(f"run: opweld build {old} --precision bf16")
    assert command("build", old, "--precision", "bf16", "-o", new)["cache"] == "built"
    assert command("bench", old, "--precision", "bf16", "--at", "input_ids=1x2")["cache"] == "hit"
    conditions = command("inspect", new)["conditions"]
    assert (conditions["precision"], conditions["graph_version"]) == ("bf16", "7")


def test_the_serve_example_answers_each_request_in_order(bert, tmp_path, device):
    folder, reference = bert
    command("build", folder, "--device", device, "--precision", "fp32", "-o", tmp_path / "a.engine")
    requests = [list(range(1, length)) for length in range(2, 30)]
    lines = subprocess.check_output(
        [BUILD / "examples/serve/serve", tmp_path / "a.engine"],
        input="99\n" + "\n".join(" ".join(map(str, ids)) for ids in requests),
        text=True,
    ).splitlines()
    assert "the index 99 is outside" in lines[0]
    for ids, line in zip(requests, lines[1:], strict=True):
        expected = reference(torch.tensor([ids])).last_hidden_state[0, 0, :4]
        assert relative_error([float(word) for word in line.split()], expected) < 1e-4


def test_a_missing_gpu_is_an_error_and_auto_takes_the_cpu(bert):
    hidden = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    error = command("build", bert[0], "--device", "cuda", status=1, env=hidden)["error"]
    assert re.match("the device cuda(:0)? is not available: ", error)
    assert command("build", bert[0], env=hidden)["device"] == "cpu"
    info = command("info", env=hidden)
    assert [device["device"] for device in info["devices"]] == ["cpu"]
    assert info["libraries"]["driver"]["reason"] in error


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["run"], "MODEL is required"),
        (["run", "model"], "run needs --input"),
        (["build", "model", "--shape", "1x2"], "--shape takes NAME=VALUE"),
        (["build", "model", "--shape", "x=1x2:3"], "write MIN:OPT:MAX"),
        (["build", "model", "--calibrate", "x.npy"], "--calibrate of a .npy file takes NAME="),
        (["build", "model", "--device", "tpu"], "tpu is not a device"),
        (["build", "model", "--precision", "fp4"], "use fp32, fp16, bf16"),
    ],
)
def test_wrong_usage_exits_with_2(arguments, message):
    assert message in command(*arguments, status=2)["error"]


def test_a_failed_run_leaves_the_output_file_alone(bert, tmp_path):
    np.save(tmp_path / "ids.npy", np.array([[99]]))
    (tmp_path / "out").write_text("earlier")
    report = command(
        "run", bert[0], "--input", f"input_ids={tmp_path}/ids.npy", "-o", tmp_path / "out", status=1
    )
    assert "the index 99 is outside" in report["error"]
    assert (tmp_path / "out").read_text() == "earlier"


def test_check_prints_a_table_and_a_command_that_replays_each_failure():
    check = [
        BUILD / "opweld",
        "check",
        BUILD / "tests/libbroken_ops.so",
        "--device",
        "cpu",
        "--seed",
        "7",
    ]
    result = subprocess.run(check, capture_output=True, text=True)
    lines = result.stdout.splitlines()
    assert (result.returncode, lines[0].split()) == (
        1,
        ["operator", "tactic", "types", "runs", "error", "us"],
    )
    replays = [
        (lines[i - 1], line) for i, line in enumerate(lines) if line.startswith("  opweld check")
    ]
    assert len(replays) == 7
    for failure, replay in replays:
        [row] = command(*shlex.split(replay)[1:], status=1)["rows"]
        assert failure.endswith(row["failure"])


def test_cudnn_comes_from_the_chosen_toolkit_then_its_wheel_then_the_system(tmp_path):
    folders = ["chosen", "venv/lib/python3.12/site-packages/nvidia/cudnn", "system"]
    chosen, wheel, system = (tmp_path / folder / "lib/libcudnn.so.9" for folder in folders)
    for library in (chosen, wheel, system):
        library.parent.mkdir(parents=True)
        subprocess.run(["c++", "-shared", "-xc++", "/dev/null", "-o", library], check=True)

    # These libraries are empty, so the error names the one that was opened.
    def opened(**settings):
        settings |= {"VIRTUAL_ENV": tmp_path / "venv", "CUDA_HOME": tmp_path / "system"}
        return command("info", env=settings)["libraries"]["cuDNN"]["reason"]

    assert f"{chosen} is too old" in opened(CUDAToolkit_ROOT=tmp_path / "chosen")
    assert f"{wheel} is too old" in opened()
    wheel.unlink()
    assert f"{system} is too old" in opened()


def test_info_finds_the_hosts_of_the_environment(tmp_path):
    for wheel in ["torchvision-0.25", "torch-2.11.0+cu130", "onnxruntime_gpu-1.23", "jaxlib-0.9"]:
        (tmp_path / f"lib/python3.12/site-packages/{wheel}.dist-info").mkdir(parents=True)
    hosts = command("info", env=os.environ | {"VIRTUAL_ENV": str(tmp_path)})["hosts"]
    assert hosts["torch"] == {"found": True, "version": "2.11.0+cu130"}
    assert hosts["onnxruntime"] == {"found": True, "version": "1.23"}
    assert hosts["jax"]["reason"].endswith("pip install jax")
