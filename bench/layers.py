"""Times single layers beside torch.compile on a GPU. Results are checked first.

The layers compile side by side, in a process for each core. The timings then take turns.
"""

import argparse
import fnmatch
import json
import math
import multiprocessing
import os
import shutil
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import peers
import torch
from attention_cases import ATTENTIONS
from layer_cases import LAYERS as OTHERS
from layer_cases import Layer
from speed import Run, medians

import opweld

LAYERS = ATTENTIONS + OTHERS
TYPES = {"f16": torch.float16, "bf16": torch.bfloat16, "f32": torch.float32}


class Plain(torch.nn.Module):
    def __init__(self, layer: Layer, weights: list[torch.Tensor]) -> None:
        super().__init__()
        self.function = layer.theirs
        for index, weight in enumerate(weights):
            self.register_parameter(f"weight{index}", torch.nn.Parameter(weight, False))

    def forward(self, *inputs: torch.Tensor) -> Any:
        return self.function(*inputs, *self.parameters())


class Trial:
    def __init__(self, layer: Layer, has_peer: bool) -> None:
        torch.manual_seed(0)
        torch.backends.cudnn.allow_tf32 = False
        layer.prepare()
        self.layer = layer
        dtype = TYPES[layer.dtype]
        self.inputs = [torch.randn(shape, device="cuda").to(dtype) for shape in layer.inputs]
        self.weights = [
            (torch.randn(shape, device="cuda") / math.prod(shape[1:]) ** 0.5).to(dtype)
            for shape in layer.weights
        ]
        self.runs: dict[str, Run] = {}
        # This fills the cache of kernels. The engine is tuned again once the GPU is quiet.
        opweld.open_engine(self.define, device="cuda")
        if has_peer:
            replay, _ = peers.captured(Plain(layer, self.weights), self.inputs, "default")
            wait = torch.cuda.current_stream().synchronize
            self.runs["torch.compile"] = lambda: (replay(), wait())

    def define(self, graph: opweld.Graph) -> None:
        inputs = [
            graph.input(f"x{i}", self.layer.dtype, x.shape) for i, x in enumerate(self.inputs)
        ]
        graph.output("y", self.layer.ours(*inputs, *map(graph.constant, self.weights)))

    def measure(self) -> dict[str, Any]:
        engine = opweld.open_engine(self.define, device="cuda")
        buffers = {f"x{i}": x for i, x in enumerate(self.inputs)}
        buffers["y"] = engine.run(**buffers)["y"]
        expected = self.layer.theirs(*(x.float() for x in self.inputs + self.weights)).float()
        error = float((buffers["y"] - expected).norm() / expected.norm())
        if not error < 1e-2:
            raise SystemExit(f"{self.layer.name} is off by {error:.1e}")
        execution = engine.execution()
        tensors = {name: opweld.as_tensor(x) for name, x in buffers.items()}
        self.runs["opweld"] = lambda: (execution.enqueue(tensors), execution.synchronize())
        return medians(self.runs) | {"error": float(f"{error:.1e}")}


@torch.no_grad()
def measure_some(names: list[str], has_peers: bool, ready: Any, turn: Any) -> dict[str, Any]:
    cache = tempfile.TemporaryDirectory()
    os.environ["OPWELD_CACHE_DIR"] = cache.name
    try:
        peers.tune_holding(turn)
        trials = [Trial(layer, has_peers) for layer in LAYERS if layer.name in names]
        ready.wait()
    except BaseException:
        ready.abort()
        raise
    for tuned in ("engines", "timings"):
        shutil.rmtree(Path(cache.name, tuned), ignore_errors=True)
    results = {}
    with cache, turn:
        for trial in trials:
            results[trial.layer.name] = trial.measure()
            print(f"{trial.layer.name:56} {results[trial.layer.name]}", flush=True)
    return results


def main(arguments: argparse.Namespace) -> None:
    names = [
        layer.name
        for layer in LAYERS
        if any(fnmatch.fnmatch(layer.name, glob) for glob in arguments.rows)
    ]
    workers = min(len(names), len(os.sched_getaffinity(0)))
    context = multiprocessing.get_context("spawn")
    results: dict[str, Any] = {}
    with context.Manager() as manager, ProcessPoolExecutor(workers, context) as pool:
        shared = not arguments.no_peer, manager.Barrier(workers), manager.Lock()
        for job in [pool.submit(measure_some, names[i::workers], *shared) for i in range(workers)]:
            results |= job.result()
    arguments.json.write_text(json.dumps({name: results[name] for name in names}, indent=1) + "\n")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", nargs="*", default=["*"], help="globs, as 'softmax*'")
    parser.add_argument("--no-peer", action="store_true", help="time only opweld")
    parser.add_argument("--json", type=Path, default=Path("layers.json"))
    main(parser.parse_args())
