"""Times models that come in through `torch.export` beside torch.compile, in fp16 on a GPU.

Each row has a process. They export and compile side by side, and are then tuned, checked against
the model in fp32, and timed one at a time.
"""

import argparse
import fnmatch
import json
import multiprocessing
import os
import shutil
import statistics
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import peers
import torch
from model_cases import CASES
from speed import Run, medians

import opweld
from opweld._options import settled
from opweld.torch._program import read_program


def as_type(inputs: list[torch.Tensor], dtype: torch.dtype) -> list[torch.Tensor]:
    return [x.to(dtype) if x.is_floating_point() else x for x in inputs]


class Row:
    def __init__(self, name: str, batch: int, folder: Path, has_peer: bool) -> None:
        torch.manual_seed(0)
        self.cache = folder
        with torch.device("cuda"):
            model = CASES[name].make().eval().half()
            self.inputs = as_type(CASES[name].inputs(batch), torch.half)
        self.expected = model.float()(*as_type(self.inputs, torch.float))
        model.half()
        # This fills the cache of kernels. The engine is tuned again once the GPU is quiet, from the
        # same conversion.
        self.program = read_program(torch.export.export(model, tuple(self.inputs)))
        self.program.open(self.program.completed(settled({})))
        self.runs: dict[str, Run] = {}
        if has_peer:
            replay, _ = peers.captured(model, self.inputs, "default")
            wait = torch.cuda.current_stream().synchronize
            self.runs["torch.compile"] = lambda: (replay(), wait())

    def measure(self, keep: Path | None) -> dict[str, Any]:
        for tuned in ("engines", "timings"):
            shutil.rmtree(self.cache / tuned, ignore_errors=True)
        engine = opweld.Engine(self.program.open(self.program.completed(settled({}))), lambda: engine)
        if keep:
            engine.save(keep)
        buffers = {spec.name: x for spec, x in zip(engine.inputs, self.inputs, strict=True)}
        buffers |= engine.run(**buffers)
        found = buffers[engine.outputs[0].name].float()
        error = float((found - self.expected).norm() / self.expected.norm())
        execution = engine.execution()
        tensors = {name: opweld.as_tensor(x) for name, x in buffers.items()}
        self.runs["opweld"] = lambda: (execution.enqueue(tensors), execution.synchronize())
        return medians(self.runs) | {"error": float(f"{error:.1e}")}


@torch.no_grad()
def measure(name: str, batch: int, arguments: Any, ready: Any, turn: Any) -> dict[str, Any]:
    torch.backends.cudnn.allow_tf32 = False
    torch.set_num_threads(1)
    peers.tune_holding(turn)
    with tempfile.TemporaryDirectory() as folder:
        os.environ["OPWELD_CACHE_DIR"] = folder
        try:
            row = Row(name, batch, Path(folder), not arguments.no_peer)
        finally:
            ready.wait()
        with turn:
            result = row.measure(arguments.keep and arguments.keep / f"{name} {batch}.engine")
            print(f"{name}, batch {batch}: {result}", flush=True)
    if not result["error"] < 2e-2:
        raise SystemExit(f"{name} is off by {result['error']}")
    return result


def main(arguments: argparse.Namespace) -> None:
    rows = {
        f"{name}, batch {batch}": (name, batch)
        for name, case in CASES.items()
        for batch in (1, case.large_batch)
        if any(fnmatch.fnmatch(f"{name}, batch {batch}", glob) for glob in arguments.rows)
    }
    context = multiprocessing.get_context("spawn")
    with context.Manager() as manager, ProcessPoolExecutor(len(rows), context) as pool:
        shared = arguments, manager.Barrier(len(rows)), manager.Lock()
        jobs = {title: pool.submit(measure, *row, *shared) for title, row in rows.items()}
        results = {title: job.result() for title, job in jobs.items()}
    arguments.json.write_text(json.dumps(results, indent=1) + "\n")
    for title, is_single in [("batch 1", True), ("a large batch", False)]:
        ratios = [
            row["torch.compile"] / row["opweld"]
            for name, row in results.items()
            if "torch.compile" in row and (rows[name][1] == 1) == is_single
        ]
        if ratios:
            print(f"the geometric mean at {title} is {statistics.geometric_mean(ratios):.2f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", nargs="*", default=["*"], help="globs, as 'Qwen*batch 1'")
    parser.add_argument("--no-peer", action="store_true", help="time only opweld")
    parser.add_argument("--keep", type=Path, help="a folder for the engines, to profile them")
    parser.add_argument("--json", type=Path, default=Path("imported.json"))
    main(parser.parse_args())
