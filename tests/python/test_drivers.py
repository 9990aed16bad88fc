"""Drivers and GPUs that are old or lack a feature, through a stand-in for the driver."""

import re
from pathlib import Path

import pytest
from support import DEMO_PACK, HOSTED_PACK, needs_gpu, needs_nvrtc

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


# Kernels do not run on the stand-in, so y is the copy of x that the first addition works in.
COPIER = f"""
import ctypes
def define(graph):
    x = graph.input("x", "f32", [("rows", 1, 4, 40), ("width", 1, 4, 99)])
    for _ in range(6):
        x = opweld.load_pack("{DEMO_PACK}").inplace_add(x)
    graph.output("y", x)
engine = opweld.open_engine(define, device="cuda")
launched = ctypes.c_int.in_dll(ctypes.CDLL("libcuda.so.1"), "launched_kernels")
random = numpy.random.default_rng(0)
"""


@pytest.mark.parametrize("side", ["cpu", "cuda"])
def test_run_replays_a_graph_at_each_shape_whatever_the_addresses(run_with_driver, side):
    script = f"""
kept = []
for round in range(3):
    before = launched.value
    for width in range(1, 100):
        x = random.random((2, width), "float32")
        given = opweld.as_tensor(x).to("{side}")
        kept.append((x, given, engine.run(x=given)["y"]))
print(before > 0, launched.value - before, all((y.to("cpu") == x).all() for x, _, y in kept))"""
    assert run_with_driver(COPIER + script, FAKE_GPUS="90") == ("True 0 True", "")


def test_only_a_common_shape_gets_a_graph_once_the_engine_is_warm(run_with_driver):
    script = """
def is_replayed(width):
    before = launched.value
    engine.run(x=numpy.ones((2, width), "float32"))
    return launched.value == before
rare = []
for _ in range(10):
    for _ in range(1100):
        is_replayed(1)
    rare.append(is_replayed(2))
print(any(rare), [is_replayed(3) for _ in range(9)].index(True))"""
    assert run_with_driver(COPIER + script, FAKE_GPUS="90") == ("False 6", "")


def test_a_batcher_fills_buckets_and_cuts_each_request_out_again(run_with_driver):
    script = """
arrays = [random.random((1 + i % 3, 1 + i % 99), "float32") for i in range(3000)]
with opweld.Batcher(engine, pad={"x": 0}) as batcher:
    futures = [batcher.submit(x=x) for x in arrays]
same = all(numpy.array_equal(future.result()["y"], x) for future, x in zip(futures, arrays))
print(repr(batcher.batching_obstacle), batcher.stats().batches < 3000, same)"""
    assert run_with_driver(COPIER + script, FAKE_GPUS="90") == ("'' True True", "")
