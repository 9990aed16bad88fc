"""Times pointwise operators beside eager PyTorch and torch.compile. Results are checked first."""

import argparse
import functools
import json
import os
import statistics
import tempfile
import time
from collections.abc import Callable

import torch
from torch.nn.functional import silu

import opweld
from opweld import as_tensor, ops

Run = Callable[[], object]


@opweld.pointwise
def swiglu(a: opweld.Scalar, b: opweld.Scalar) -> opweld.Scalar:
    return a * opweld.sigmoid(a) * b


@opweld.pointwise
def to_unit_range(x: opweld.Scalar) -> opweld.Scalar:
    return x.to("float16") * (1 / 255)


def in_turns(runs: dict[str, Run], measure: Callable[[Run], float]) -> dict[str, float]:
    """Each run's median over rounds that alternate among them."""
    rounds = [{name: measure(run) for name, run in runs.items()} for _ in range(12)][1:]
    return {name: statistics.median(each[name] for each in rounds) for name in runs}


def device_seconds(run: Run, calls: int = 20) -> float:
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    run()
    start.record()
    for _ in range(calls):
        run()
    end.record()
    end.synchronize()
    return start.elapsed_time(end) / 1e3 / calls


def host_seconds(run: Run, calls: int) -> float:
    start = time.perf_counter()
    for _ in range(calls):
        run()
    seconds = time.perf_counter() - start
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return seconds / calls


def bandwidths() -> None:
    a, b, out = torch.randn(3, 8192, 8192, device="cuda", dtype=torch.float16)
    row = b[0].clone()
    image = torch.randint(256, (64, 1024, 1024, 3), device="cuda", dtype=torch.uint8)
    planes = torch.empty(64, 3, 1024, 1024, device="cuda", dtype=torch.float16)
    channels = as_tensor(image).flip(3).permute([0, 3, 1, 2])
    transposed, flipped = b.T, as_tensor(a).flip(1)
    flipped_out, planes_out = as_tensor(out), as_tensor(planes)

    def image_in_torch(x: torch.Tensor) -> torch.Tensor:
        return (x.flip(3).permute(0, 3, 1, 2).half() * (1 / 255)).contiguous()

    cases = {
        "a + b": (lambda: ops.add(a, b), lambda a, b: a + b, (a, b)),
        "a + row": (lambda: ops.add(a, row), lambda a, row: a + row, (a, row)),
        "a + b.T": (lambda: ops.add(a, transposed), lambda a, b: a + b.T, (a, b)),
        "contiguous b.T": (lambda: ops.copy(transposed, out=out), lambda b: b.T.contiguous(), (b,)),
        "flip": (lambda: ops.copy(flipped, out=flipped_out), lambda a: a.flip(1), (a,)),
        "silu(a) * b": (lambda: swiglu(a, b), lambda a, b: silu(a) * b, (a, b)),
        "u8 image": (lambda: to_unit_range(channels, out=planes_out), image_in_torch, (image,)),
    }
    for name, (ours, peer, inputs) in cases.items():
        first = host_seconds(ours, 1)
        expected = peer(*inputs)
        torch.testing.assert_close(torch.from_dlpack(ours()), expected, rtol=2e-3, atol=1e-5)
        runs = {
            "opweld": ours,
            "eager": functools.partial(peer, *inputs),
            "torch.compile": functools.partial(torch.compile(peer), *inputs),
            "copy": lambda: out.copy_(a),
        }
        seconds = in_turns(runs, device_seconds)
        moved = sum(x.nbytes for x in (*inputs, expected))
        rates = {
            side: (2 * a.nbytes if side == "copy" else moved) / s for side, s in seconds.items()
        }
        report = {f"{side} GB/s": round(rate / 1e9) for side, rate in rates.items()}
        report |= {
            "of copy": round(rates["opweld"] / rates["copy"], 3),
            "first call s": round(first, 3),
        }
        print(json.dumps({"case": name} | report))


def call_costs(device: str) -> None:
    a, b = torch.randn(2, 16, device=device)
    runs = {
        "ops.add": lambda: ops.add(a, b),
        "swiglu": lambda: swiglu(a, b),
        "torch.add": lambda: torch.add(a, b),
    }
    seconds = in_turns(runs, functools.partial(host_seconds, calls=500))
    print(
        json.dumps(
            {"case": f"tiny call on {device}"}
            | {f"{k} us": round(s * 1e6, 2) for k, s in seconds.items()}
        )
    )


def cpu_swiglu() -> None:
    a, b = torch.randn(2, 1 << 24)
    torch.testing.assert_close(swiglu(a, b), silu(a) * b)
    runs = {"opweld": lambda: swiglu(a, b), "eager": lambda: silu(a) * b}
    seconds = in_turns(runs, functools.partial(host_seconds, calls=3))
    report = {f"{side} ms": round(s * 1e3, 1) for side, s in seconds.items()}
    print(json.dumps({"case": "silu(a) * b, 16M f32", "threads": torch.get_num_threads()} | report))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cuda")
    device = parser.parse_args().device
    os.environ["OPWELD_THREADS"] = str(torch.get_num_threads())
    # An empty cache, and none for NVRTC, so that each first call compiles.
    os.environ["CUDA_CACHE_DISABLE"] = "1"
    with tempfile.TemporaryDirectory() as os.environ["OPWELD_CACHE_DIR"]:
        bandwidths() if device == "cuda" else cpu_swiglu()
        call_costs(device)
