"""Runs ONNX files in opweld and in ONNX Runtime on the CPU, and compares results and times.

    python bench/onnx_files.py MODEL.onnx...

Each MODEL.N.npz beside a file holds inputs for it. Both runtimes use every core, in fp32, and are
timed in turns. The error is the largest difference, over the largest magnitude of that output or 1.
How far ONNX Runtime is from itself with its optimiser off shows what rounding alone does.
"""

import argparse
import statistics
import time
from pathlib import Path

import numpy as np
import onnxruntime

import opweld


def open_session(path, optimises=True):
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    if not optimises:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(path, options)


def error_between(found, expected):
    if found.shape != expected.shape:
        return np.inf
    difference = np.abs(found.astype(np.float64) - expected).max(initial=0)
    return difference / np.abs(expected).max(initial=1)


def median_times(calls, seconds):
    """A runtime's threads spin for a while after a call, so each call follows a pause."""
    times = [[] for _ in calls]
    end = time.perf_counter() + seconds
    while time.perf_counter() < end or len(times[0]) < 3:
        for call, own in zip(calls, times, strict=True):
            time.sleep(0.1)
            call()
            start = time.perf_counter()
            call()
            own.append(time.perf_counter() - start)
    return [statistics.median(own) for own in times]


def compare(path, device, seconds):
    """Prints a row for each set of inputs, and returns the speed-ups."""
    session, plain = open_session(path), open_session(path, optimises=False)
    engine = opweld.open_engine(path, device=device)
    names = [output.name for output in session.get_outputs()]
    speedups = []
    for file in sorted(path.parent.glob(f"{path.stem}.*.npz")):
        inputs = dict(np.load(file))
        found = engine.run(**inputs)
        expected = session.run(names, inputs)
        error = max(map(error_between, (np.asarray(found[name]) for name in names), expected))
        rounding = max(map(error_between, plain.run(names, inputs), expected))
        shape = "x".join(map(str, next(iter(inputs.values())).shape))
        row = f"| {path.stem} | {shape} | {error:.1e} | {rounding:.1e} |"
        if seconds:
            calls = [lambda x=inputs: engine.run(**x), lambda x=inputs: session.run(names, x)]
            ours, theirs = median_times(calls, seconds)
            speedups.append(theirs / ours)
            row += f" {ours * 1e3:.1f} | {theirs * 1e3:.1f} | {speedups[-1]:.2f} |"
        print(row, flush=True)
    return speedups


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("files", nargs="+", type=Path)
    parser.add_argument("--device", default="cpu", help="opweld's")
    parser.add_argument("--seconds", type=float, default=3, help="for each row; 0 times nothing")
    arguments = parser.parse_args()
    print("| File | First input | Error | Its own | opweld, ms | ONNX Runtime, ms | Speed-up |")
    speedups = [
        speedup
        for path in arguments.files
        for speedup in compare(path, arguments.device, arguments.seconds)
    ]
    if speedups:
        print(
            f"geometric mean {statistics.geometric_mean(speedups):.2f}, least {min(speedups):.2f}"
        )


if __name__ == "__main__":
    main()
