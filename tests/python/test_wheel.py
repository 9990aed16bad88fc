"""The wheel, in new environments outside the checkout. Each installs the last commit."""

import json
import os
import shutil
import subprocess
import sys
import zipfile

import pytest
from support import ROOT

pytestmark = pytest.mark.skipif(
    "OPWELD_TEST_WHEEL" not in os.environ, reason="it builds everything again: scripts/test --wheel"
)
URL = f"git+file://{ROOT}"


def run(*arguments, **options):
    unset = ("PYTHONPATH", "VIRTUAL_ENV")
    environment = {name: value for name, value in os.environ.items() if name not in unset}
    result = subprocess.run(
        list(map(str, arguments)), env=environment, capture_output=True, text=True, **options
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheels")
    run(sys.executable, "-m", "pip", "wheel", "--no-deps", "-w", folder, URL)
    [path] = folder.iterdir()
    return path


def test_it_has_the_library_the_command_headers_cmake_files_and_stubs(wheel):
    wanted = "lib/libopweld.a bin/opweld include/opweld/opweld.hpp _core.pyi py.typed"
    wanted += " lib/cmake/opweld/opweldConfig.cmake"
    assert {f"opweld/{name}" for name in wanted.split()} <= set(zipfile.ZipFile(wheel).namelist())


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_it_builds_packs_and_runs_the_main_job(source, wheel, tmp_path):
    examples = shutil.copytree(ROOT / "examples", tmp_path / "examples")
    run(sys.executable, "-m", "venv", tmp_path / "env")
    python = tmp_path / "env/bin/python"
    install = [python, "-m", "pip", "install", "-q", "--find-links", wheel.parent]
    # pip 23.2, which Python 3.11 comes with, cannot parse "opweld[hub] @ git+file:///...".
    run(*install, wheel if source == "wheel" else URL)
    run(python, "-m", "pip", "install", "-q", "opweld[hub,producer]", "triton")
    assert json.loads(run(tmp_path / "env/bin/opweld", "info", "--json"))["libraries"]["NVRTC"][
        "found"
    ]

    [packages] = tmp_path.glob("env/lib/python3*/site-packages")
    run(
        "cmake", "-S", examples / "ops", "-B", tmp_path / "build", f"-DCMAKE_PREFIX_PATH={packages}"
    )
    run("cmake", "--build", tmp_path / "build", "--parallel", os.cpu_count())
    sentences = ["a small dog", "taxes are due", "a puppy"]
    ranked = run(
        python,
        examples / "search.py",
        "--pack",
        tmp_path / "build/libdemo_ops.so",
        *sentences,
        cwd=tmp_path,
    )
    assert ranked.index("a puppy") < ranked.index("taxes are due")

    run(
        python,
        "-m",
        "opweld.build",
        examples / "triton_op/ops.py",
        "-o",
        tmp_path / "libmy_ops.so",
        "--architectures=90",
    )
    assert "my::rms_norm" in run(tmp_path / "env/bin/opweld", "inspect", tmp_path / "libmy_ops.so")

    run(*install, examples / "model_package")
    script = """
import embedder, numpy
print(abs(embedder.open_engine().run(input_ids=numpy.array([[101, 102]]))["tokens"]).max())"""
    assert 1 < float(run(python, "-c", script, cwd=tmp_path)) <= 2
