"""The guides, followed as written: each `sh` block runs, and prints the `text` block after it."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from support import BUILD, ROOT, needs_nvrtc
from test_minilm import MODEL

import opweld

STEP = re.compile(r"```sh\n(.*?)```\n(?:\n```text\n(.*?)```)?", re.DOTALL)
END_OF_STEP = "--- end of step ---\n"


@pytest.fixture
def checkout(tmp_path):
    shutil.copytree(
        ROOT / "examples", tmp_path / "examples", ignore=shutil.ignore_patterns("build")
    )
    return tmp_path


def is_shown(expected, printed):
    """`...` stands for any text, and the widths of columns do not count."""
    parts = (re.escape(" ".join(part.split())) for part in expected.split("..."))
    return re.search(".*".join(parts), " ".join(printed.split())) is not None


def follow(page, checkout):
    """Runs a page's commands in one shell, on the CPU, and returns what each block printed."""
    steps = STEP.findall((ROOT / "docs" / page).read_text())
    assert any(expected for _, expected in steps)
    script = "".join(f"{commands}printf -- '{END_OF_STEP}'\n" for commands, _ in steps)
    path = [BUILD, Path(sys.executable).parent, os.environ["PATH"]]
    settings = {
        "PATH": os.pathsep.join(map(str, path)),
        "VIRTUAL_ENV": sys.prefix,
        "CUDA_VISIBLE_DEVICES": "",
        "JAX_PLATFORMS": "cpu",
    }
    result = subprocess.run(
        ["bash", "-ec", script],
        cwd=checkout,
        env=os.environ | settings,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    assert result.returncode == 0, result.stdout
    outputs = result.stdout.split(END_OF_STEP)[:-1]
    for (commands, expected), printed in zip(steps, outputs, strict=True):
        assert is_shown(expected, printed), f"{page}:\n{commands}printed\n{printed}"
    return outputs


def test_an_onnx_file_is_run_lowered_served_and_debugged(checkout):
    for page in ("onnx.md", "precision.md", "serving.md", "debugging.md"):
        follow(page, checkout)


def test_a_pytorch_model_gives_the_same_number_in_cpp(checkout):
    from_python, from_cpp = follow("pytorch.md", checkout)
    [expected] = re.findall(r"^-?\d\.\d+$", from_python, re.MULTILINE)
    assert float(from_cpp.split()[-1]) == pytest.approx(float(expected), abs=2e-4)


@needs_nvrtc
def test_an_operator_is_written_and_put_in_each_host(checkout):
    for page in ("tutorial.md", "hosts.md"):
        follow(page, checkout)


@needs_nvrtc
def test_a_tensorrt_plugin_moves(checkout):
    follow("tensorrt-plugin.md", checkout)


def test_the_readmes_program_fuses_its_activation_into_the_model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    source = (ROOT / "examples/quick_start.py").read_text()
    made = {}
    exec(source.replace("sentence-transformers/all-MiniLM-L6-v2", MODEL), made)

    reference = transformers.AutoModel.from_pretrained(
        opweld.Model(MODEL).folder, dtype=torch.float32, hidden_act="quick_gelu"
    )
    inputs = {name: torch.as_tensor(x) for name, x in made["inputs"].items()}
    hidden = reference(**inputs).last_hidden_state * inputs["attention_mask"][..., None]
    expected = torch.nn.functional.normalize(hidden.sum(1)).detach()
    np.testing.assert_allclose([made["dog"], made["puppy"]], expected, atol=1e-5)

    on_cpu = opweld.open_engine("minilm.engine", device="cpu", rebuild=True)
    unchanged = opweld.open_engine(MODEL, device="cpu")
    assert on_cpu.steps().count("\n") == unchanged.steps().count("\n")
