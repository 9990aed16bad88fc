"""Times imported models beside opweld's own graph functions, in fp16 on a GPU.

    python bench/imports.py FOLDER --write     # Exports the models, side by side.
    python bench/imports.py FOLDER

Each model is written by both of PyTorch's exporters, with free axes. The engines have the same
ranges, and are timed in turns as in speed.py. A build is timed with an empty cache.
"""

import argparse
import functools
import itertools
import multiprocessing
import os
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import peers
import torch
from own_models import made_up
from turns import medians

import opweld

sys.path.append(str(Path(__file__).parents[1] / "tests/python"))
from onnx_models import Case

MODELS = ["BERT-base", "ViT-base", "ResNet-50"]
EXPORTERS = ["traced", "dynamo"]


def write(folder, name, exporter):
    model = peers.save_model(name, folder / f"{name}-{exporter}")
    shapes = {"pixel_values": ("batch", 3, 224, 224)}
    if name == "BERT-base":
        names = "input_ids", "attention_mask", "token_type_ids"
        shapes = dict.fromkeys(names, ("batch", "tokens"))
    case = Case(model, shapes, {"batch": (2, 3), "tokens": (64, 23)})
    case.export(folder / f"{name}-{exporter}.onnx", exporter == "dynamo")


def prepare(source, inputs, device):
    """Returns a run, its result, and the seconds that the build took."""
    name, x = next(iter(inputs.items()))
    ends = [(1, 1), (64, 512)] if x.ndim == 2 else [(n, *x.shape[1:]) for n in (1, 64)]
    shapes = {name: (ends[0], tuple(x.shape), ends[1])}
    with tempfile.TemporaryDirectory() as cache:
        os.environ["OPWELD_CACHE_DIR"] = cache
        start = time.perf_counter()
        engine = opweld.open_engine(source, device=device, precision="fp16", shapes=shapes)
        seconds = time.perf_counter() - start
    execution = engine.execution()
    execution.set_shapes(**{name: x.shape for name, x in inputs.items()})
    output = engine.outputs[0].name
    result = torch.empty(execution.output_shape(output), device=device)
    buffers = {name: opweld.as_tensor(x) for name, x in (inputs | {output: result}).items()}

    def run():
        execution.enqueue(buffers)
        execution.synchronize()

    run()
    return run, result, seconds


def compare(folder, name, batch, device):
    inputs = made_up((batch, 128) if name == "BERT-base" else (batch,), False, device)
    runs = {}
    runs["own"], expected, _ = prepare(folder / f"{name}-traced", inputs, device)
    builds = {}
    for exporter in EXPORTERS:
        path = folder / f"{name}-{exporter}.onnx"
        runs[exporter], found, builds[exporter] = prepare(path, inputs, device)
        if not (found - expected).norm() < 1e-2 * expected.norm():
            raise SystemExit(f"the result of {path} is wrong")
    times = medians(runs)
    cells = [
        f"{times[key]:.0f} ({times[key] / times['own']:.2f}) | {builds[key]:.1f}"
        for key in EXPORTERS
    ]
    print(f"| {name}, batch {batch} | {times['own']:.0f} | {' | '.join(cells)} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--write", action="store_true")
    parser.add_argument("--device", default="cuda")
    arguments = parser.parse_args()
    if arguments.write:
        with ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn")) as pool:
            jobs = zip(*itertools.product(MODELS, EXPORTERS), strict=True)
            list(pool.map(functools.partial(write, arguments.folder), *jobs))
        return
    # NVRTC has a cache of its own, with which no build after the first would be cold.
    os.environ["CUDA_CACHE_DISABLE"] = "1"
    print("| µs | Graph function | Traced | Build, s | Dynamo | Build, s |")
    for name, batch in itertools.product(MODELS, (1, 64)):
        compare(arguments.folder, name, batch, arguments.device)


if __name__ == "__main__":
    main()
