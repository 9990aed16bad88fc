"""Drivers and GPUs that are old or lack a feature, through a stand-in for the driver."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from support import HOSTED_PACK, ROOT, needs_gpu, needs_nvrtc

pytestmark = needs_nvrtc


@pytest.fixture(scope="module")
def run_with_driver(tmp_path_factory):
    folder = tmp_path_factory.mktemp("driver")
    names = re.findall(r"OPWELD_IMPORT\((\w+)\)", (ROOT / "src/device/cuda/driver.hpp").read_text())
    calls = "".join(f"CALL({name}{suffix})\n" for name in names for suffix in ("", "_v2"))
    source = (ROOT / "tests/support/fake_driver.c").read_text() + calls
    compiler = ["cc", "-shared", "-fPIC", "-xc", "-", "-o", folder / "libcuda.so.1"]
    subprocess.run(compiler, input=source, text=True, check=True)

    def run(script, **settings):
        own = {"LD_LIBRARY_PATH": str(folder), "OPWELD_CACHE_DIR": str(folder)}
        result = subprocess.run(
            [sys.executable, "-c", "import numpy, opweld\n" + script],
            env=os.environ | {"FAKE_VERSION": "13000"} | own | settings,
            capture_output=True,
            text=True,
        )
        return result.stdout.strip(), result.stderr

    return run


@pytest.mark.parametrize(
    ("settings", "chosen", "reason"),
    [
        ({"FAKE_GPUS": "75"}, "cuda:0", ""),
        ({"FAKE_GPUS": ""}, "cpu", ""),
        ({"FAKE_GPUS": "70"}, "cpu", "A fake is sm_70, and opweld needs sm_75"),
        ({"FAKE_GPUS": "61 90"}, "cuda:1", "A fake is sm_61"),
        ({"FAKE_GPUS": "90", "FAKE_VERSION": "12080"}, "cpu", "its driver is for CUDA 12.8"),
    ],
)
def test_auto_takes_a_gpu_that_can_be_used_and_says_why_not(
    run_with_driver, settings, chosen, reason
):
    found, messages = run_with_driver("print(opweld.find_device())", **settings)
    assert (found, bool(messages)) == (chosen, bool(reason))
    assert reason in messages
    assert reason in run_with_driver("opweld.find_device('cuda:0')", **settings)[1]


WITH_WORKSPACE = f"""
x = opweld.as_tensor(numpy.ones(3, "float32")).to("cuda")
y = opweld.load_pack("{HOSTED_PACK}").Unique(x, scale=2.0)
"""


def test_a_call_needs_no_memory_pool(run_with_driver):
    assert run_with_driver(WITH_WORKSPACE + "print(y.shape)", FAKE_GPUS="90") == ("(3,)", "")


@needs_gpu
def test_a_call_on_cuda_is_right_with_no_memory_pool(run_with_driver):
    real = re.search(r"/\S*libcuda\.so\S*", Path("/proc/self/maps").read_text())[0]
    script = WITH_WORKSPACE + "print(numpy.asarray(y.to('cpu')).tolist())"
    assert run_with_driver(script, REAL_DRIVER=real) == ("[103.0, 103.0, 103.0]", "")
