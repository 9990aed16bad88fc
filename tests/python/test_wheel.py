"""The manylinux wheel and the git URL, each in new environments outside the checkout."""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path
from unittest import mock

import numpy as np
import onnx_models
import pytest
import torch
from runtimes import open_session
from support import ROOT, command, relative_error, save_small_bert

WHEEL = Path(os.environ.get("OPWELD_TEST_WHEEL", ""))
pytestmark = pytest.mark.skipif(
    not WHEEL.name, reason="it builds everything again: scripts/test --wheel"
)


def run(*arguments, cwd=None, **settings):
    unset = ("PYTHONPATH", "VIRTUAL_ENV")
    environment = {name: value for name, value in os.environ.items() if name not in unset}
    result = subprocess.run(
        list(map(str, arguments)),
        cwd=cwd,
        env=environment | settings,
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


class Environment:
    def __init__(self, folder, *requirements, python):
        run(python, "-m", "venv", folder)
        self.bin = folder / "bin"
        self.python = self.bin / "python"
        [self.packages] = folder.glob("lib/python3*/site-packages")
        self.install(*requirements)

    def install(self, *requirements):
        pip = [self.python, "-m", "pip", "install", "-q", "--no-compile"]
        run(*pip, "--find-links", WHEEL.parent, *requirements)

    def run(self, program, *arguments):
        """With no program but the environment's on the PATH, and so no compiler."""
        return run(self.bin / program, *arguments, cwd=self.bin, PATH=self.bin)


def install_python(folder, version):
    channel = ["--override-channels", "-c", "conda-forge"]
    run("micromamba", "create", "-q", "-y", "-p", folder, *channel, f"python={version}")
    return folder / "bin/python"


@pytest.fixture(scope="module")
def python312(tmp_path_factory):
    return install_python(tmp_path_factory.mktemp("python") / "3.12", "3.12")


@pytest.fixture(scope="module")
def producer(python312, tmp_path_factory):
    folder = tmp_path_factory.mktemp("producer")
    return Environment(folder, f"{WHEEL}[hub,producer]", "triton", python=python312)


@pytest.fixture
def examples(tmp_path):
    return shutil.copytree(ROOT / "examples", tmp_path / "examples")


def build_with_cmake(source, environment):
    folder = source / "build"
    run("cmake", "-S", source, "-B", folder, f"-DCMAKE_PREFIX_PATH={environment.packages}")
    run("cmake", "--build", folder, "--parallel", os.cpu_count())
    return folder


def test_it_is_one_manylinux_binary_with_stubs_and_the_notices_of_its_libraries():
    assert WHEEL.name.endswith("-cp312-abi3-manylinux_2_34_x86_64.whl")
    names = zipfile.ZipFile(WHEEL).namelist()
    assert {"opweld/_core.abi3.so", "opweld/_core.pyi", "opweld/py.typed"} <= set(names)
    notices = {Path(name).stem for name in names if ".dist-info/licenses/" in name}
    assert {"LICENSE", "libfmt", "libminizip", "libssl", "nanobind", "zlib1g"} <= notices


def test_its_binaries_need_only_the_c_and_cpp_runtimes_and_have_no_run_path(producer):
    runtimes = {"libc", "libm", "libgcc_s", "libstdc++", "ld-linux-x86-64"}
    for name in ("_core.abi3.so", "bin/opweld", "lib/libopweld_c.so.1"):
        lines = run("objdump", "-p", producer.packages / "opweld" / name).splitlines()
        needed = {line.split()[1].split(".")[0] for line in lines if " NEEDED " in line}
        assert "libc" in needed and needed <= runtimes
        assert [line for line in lines if " RPATH " in line or " RUNPATH " in line] == []


RUN_ONNX = """
import sys, numpy, opweld
model, inputs, output = sys.argv[1:]
[y] = opweld.open_engine(model, device="cpu").run(**numpy.load(inputs)).values()
numpy.save(output, y)"""


def assert_runs_an_onnx_model(environment, folder):
    case = onnx_models.bert()
    model, inputs = folder / "model.onnx", folder / "inputs.npz"
    case.export(model, dynamo=False)
    arrays = {name: x.numpy() for name, x in case.inputs(1).items()}
    np.savez(inputs, **arrays)
    [expected] = open_session(model).run(None, arrays)

    environment.run("python", "-c", RUN_ONNX, model, inputs, folder / "y.npy")
    assert relative_error(np.load(folder / "y.npy"), expected) < 1e-5
    environment.run(
        "opweld", "run", model, "--device=cpu", "--input", inputs, "-o", folder / "z.npy"
    )
    assert relative_error(np.load(folder / "z.npy"), expected) < 1e-5

    cpu = json.loads(environment.run("opweld", "info", "--json"))["devices"][0]
    assert cpu["instruction sets"] == command("info")["devices"][0]["instruction sets"]


@pytest.mark.parametrize("version", ["3.12", "3.15"])
def test_it_runs_an_onnx_model_with_no_compiler(version, tmp_path):
    python = install_python(tmp_path / "python", version)
    assert_runs_an_onnx_model(Environment(tmp_path / "env", WHEEL, python=python), tmp_path)


KERNEL = """
#include <cuda_fp16.h>
#include <cuda/std/limits>
__global__ void largest(__half* y) { *y = cuda::std::numeric_limits<__half>::max(); }"""


def assert_finds_nvidias_wheels(environment, folder):
    wheels = environment.packages / "nvidia"

    # The loader says what it starts, which tells NVIDIA's wheels from a toolkit on the system.
    def libraries_of(*arguments):
        logs = Path(tempfile.mkdtemp(dir=folder))
        settings = {"PATH": environment.bin, "LD_DEBUG": "libs", "LD_DEBUG_OUTPUT": logs / "log"}
        run(environment.packages / "opweld/bin/opweld", *arguments, **settings)
        [log] = logs.iterdir()
        return set(map(Path, re.findall("calling init: (.*)", log.read_text())))

    nvrtc = wheels / "cu13/lib/libnvrtc.so.13"
    cudnn = wheels / "cudnn/lib/libcudnn.so.9"
    assert {nvrtc, cudnn, wheels / "cu13/lib/libcublasLt.so.13"} <= libraries_of("info")

    (folder / "k.cu").write_text(KERNEL)
    bundle = ["bundle", folder / "k.cu", "--kernel=largest", "-o", folder / "k.bundle"]
    assert nvrtc in libraries_of(*bundle, "--architectures=90")


def test_the_cuda_extra_brings_all_but_the_driver(python312, run_with_driver, tmp_path):
    environment = Environment(tmp_path / "env", f"{WHEEL}[cuda]", python=python312)
    assert_finds_nvidias_wheels(environment, tmp_path)
    script = """
x = opweld.as_tensor(numpy.arange(3)).to(opweld.find_device())
print(x.device, numpy.asarray(x.to("cpu")))"""
    with mock.patch.object(sys, "executable", environment.python):
        assert run_with_driver(script, FAKE_GPUS="90", PYTHONPATH="") == ("cuda:0 [0 1 2]", "")


RUN_TORCH = """
import torch
module = torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.GELU()).eval().requires_grad_(False)
x = torch.randn(4, 8)
torch.testing.assert_close(torch.compile(module, backend="opweld")(x), module(x))
import opweld
engine = opweld.open_engine(torch.export.export(module, (x,)), device="cpu")
torch.testing.assert_close(engine(x), module(x))
torch.testing.assert_close(opweld.ops.add(x, x), 2 * x)"""


def test_the_torch_extra_brings_both_ways_in_and_shares_cuda_13(python312, tmp_path):
    environment = Environment(tmp_path / "env", f"{WHEEL}[cuda,torch]", python=python312)
    environment.run("python", "-c", RUN_TORCH)
    assert list(environment.packages.glob("*_cu12-*.dist-info")) == []
    assert_finds_nvidias_wheels(environment, tmp_path)


def test_the_systems_compiler_builds_a_pack_for_the_main_job(producer, examples):
    pack = build_with_cmake(examples / "ops", producer) / "libdemo_ops.so"
    sentences = ["a small dog", "taxes are due", "a puppy"]
    ranked = producer.run("python", examples / "search.py", "--pack", pack, *sentences)
    assert ranked.index("a puppy") < ranked.index("taxes are due")


def test_it_builds_a_pack_from_python(producer, examples):
    source, pack = examples / "triton_op/ops.py", examples / "libmy_ops.so"
    run(producer.python, "-m", "opweld.build", source, "-o", pack, "--architectures=90")
    assert "my::rms_norm" in producer.run("opweld", "inspect", pack)


def test_a_model_package_builds_against_it(producer, examples):
    producer.install(examples / "model_package")
    script = """
import embedder, numpy
print(abs(embedder.open_engine().run(input_ids=numpy.array([[101, 102]]))["tokens"]).max())"""
    assert 1 < float(producer.run("python", "-c", script)) <= 2


def test_cpp_and_c_programs_link_its_libraries(producer, examples, tmp_path):
    bert = tmp_path / "bert"
    hidden = save_small_bert(bert)(torch.tensor([[1, 42, 2]])).last_hidden_state[0, 0]

    def assert_prints(expected, *arguments, **settings):
        found = np.array(run(*arguments, bert, **settings).split(), float)
        assert relative_error(found, expected) < 1e-4

    serve = build_with_cmake(examples / "serve", producer) / "serve"
    assert_prints(hidden[:4], "sh", "-c", 'echo 1 42 2 | "$0" "$1"', serve)
    assert_prints(hidden[:3].repeat(2), build_with_cmake(examples / "c_api", producer) / "embed")

    lib = producer.packages / "opweld/lib"
    flags = run("pkg-config", "--cflags", "--libs", "opweld", PKG_CONFIG_PATH=lib / "pkgconfig")
    run("cc", examples / "c_api/embed.c", *flags.split(), "-o", tmp_path / "embed")
    assert_prints(hidden[:3].repeat(2), tmp_path / "embed", LD_LIBRARY_PATH=lib)


def test_the_c_api_needs_no_dlpack_header_on_the_system(producer, tmp_path):
    lib = producer.packages / "opweld/lib"
    flags = run("pkg-config", "--cflags", "opweld", PKG_CONFIG_PATH=lib / "pkgconfig").split()
    # With an empty root, the compiler has only its own headers.
    bare = ["cc", "-ffreestanding", f"--sysroot={tmp_path}"]
    headers = run(*bare, *flags, "-M", producer.packages / "opweld/include/opweld/c_api.h")
    [dlpack] = (Path(name) for name in headers.split() if name.endswith("dlpack.h"))
    assert dlpack.resolve() == lib / "opweld/include/dlpack/dlpack.h"


def test_the_last_commit_installs_from_its_git_url(tmp_path):
    environment = Environment(tmp_path / "env", f"git+file://{ROOT}", python=sys.executable)
    assert_runs_an_onnx_model(environment, tmp_path)
