"""Ctrl-C stops work that would otherwise go on for minutes, or for ever."""

import fcntl
import os
import signal
import subprocess
import sys
import time

from support import needs_gpu

PRELUDE = """
import signal, sys, numpy, opweld
from opweld import ops
signal.signal(signal.SIGINT, signal.default_int_handler)
def small(graph):
    graph.output("y", graph.input("x", "f32", [1]) + 1)
def attention(graph, most):
    x = graph.input("x", "f32", [1, 2, ("n", 1, 1, most), 64])
    graph.output("y", ops.attention(x, x, x))
def ones(n):
    return numpy.ones((1, 2, n, 64), "float32")
def stopped(work):
    try:
        print("started", flush=True)
        work()
    except KeyboardInterrupt:
        print("stopped", flush=True)
"""


def interrupt(script, cache):
    """Returns what the script prints once it has been stopped."""
    with subprocess.Popen(
        [sys.executable, "-c", PRELUDE + script],
        env=os.environ | {"OPWELD_CACHE_DIR": str(cache)},
        stdout=subprocess.PIPE,
        text=True,
    ) as process:
        try:
            assert process.stdout.readline() == "started\n"
            time.sleep(1)
            process.send_signal(signal.SIGINT)
            first, *rest = process.communicate(timeout=30)[0].splitlines()
        finally:
            process.kill()
    assert first == "stopped"
    return rest


def test_a_run_stops_within_one_step_and_the_engine_still_works(tmp_path):
    script = """
engine = opweld.open_engine(lambda graph: attention(graph, 400_000), device="cpu")
x = ones(400_000)
stopped(lambda: engine.run(x=x))
print(engine.run(x=ones(2))["y"].sum())"""
    assert interrupt(script, tmp_path) == ["256.0"]


@needs_gpu
def test_the_wait_for_cuda_stops_and_the_engine_still_works(tmp_path):
    script = """
import time
engine = opweld.open_engine(lambda graph: attention(graph, 600_000), device="cuda")
x = ones(600_000)
stopped(lambda: engine.run(x=x))
start = time.monotonic()
print(engine.run(x=ones(2))["y"].sum(), time.monotonic() - start > 0.2)"""
    # The next run waits for the one that was left going.
    assert interrupt(script, tmp_path) == ["256.0 True"]


def test_a_direct_call_stops(tmp_path):
    assert interrupt("x = ones(400_000)\nstopped(lambda: ops.attention(x, x, x))", tmp_path) == []


def test_signals_during_a_long_product_harm_nothing():
    script = """
signal.signal(signal.SIGALRM, lambda *_: None)
signal.setitimer(signal.ITIMER_REAL, 0.001, 0.001)
x = ones(100_000)
print([ops.attention(ones(256), x, x).sum().round().item() for _ in range(3)])
signal.setitimer(signal.ITIMER_REAL, 0)"""
    printed = subprocess.check_output([sys.executable, "-c", PRELUDE + script], text=True)
    assert printed == f"{[2.0 * 256 * 64] * 3}\n"


def test_a_build_stops_and_leaves_nothing(tmp_path):
    script = """
def slow(graph):
    x = graph.constant(ones(400_000))
    graph.output("y", graph.input("x", "f32", [1]) + ops.attention(x, x, x))
stopped(lambda: opweld.open_engine(slow, device="cpu"))"""
    assert interrupt(script, tmp_path) == []
    assert list(tmp_path.glob("engines/*")) == []


def test_the_wait_for_a_build_in_another_process_stops(tmp_path):
    opening = "opweld.open_engine(small, device='cpu')"
    environment = os.environ | {"OPWELD_CACHE_DIR": str(tmp_path)}
    subprocess.run([sys.executable, "-c", PRELUDE + opening], env=environment, check=True)
    [entry] = tmp_path.glob("engines/*")
    entry.unlink()
    with entry.with_suffix(".opweld-lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        assert interrupt(f"stopped(lambda: {opening})", tmp_path) == []
