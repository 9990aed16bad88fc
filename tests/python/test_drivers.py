"""Drivers and GPUs that are old or lack a feature, through a stand-in for the driver."""

import re
from pathlib import Path

import pytest
from support import HOSTED_PACK, needs_gpu, needs_nvrtc

pytestmark = needs_nvrtc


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
