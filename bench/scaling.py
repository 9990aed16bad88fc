"""The time and the peak memory of a build on the CPU, as a graph grows. Each has a new process."""

import argparse
import multiprocessing
import os
import resource
import tempfile
import time
from collections.abc import Callable

import numpy as np

import opweld
from opweld import ops

ROWS = ("rows", 1, 4, 16)


def formulas_and_views(graph: opweld.Graph, nodes: int) -> None:
    x = graph.input("x", "f32", [ROWS, 6, 8])
    for step in range(nodes // 2):
        x = ops.tanh(x)
        views = [x.transpose([0, 2, 1]), x.reshape([-1, 8, 6]), ops.flip(x, axis=1)]
        x = views[step % 3]
    graph.output("y", x)


def residual_layers(graph: opweld.Graph, nodes: int) -> None:
    random = np.random.default_rng(0)
    x = graph.input("x", "f32", [ROWS, 8])
    for _ in range(nodes // 4):
        x = ops.softmax(ops.relu(x @ graph.constant(random.random((8, 8), "float32"))) + x)
    graph.output("y", x)


def inputs(graph: opweld.Graph, count: int) -> None:
    values = [graph.input(f"x{i}", "f32", [ROWS, 8]) for i in range(count)]
    graph.output("y", sum(values[1:], values[0]))


def joined_inputs(graph: opweld.Graph, count: int) -> None:
    values = [graph.input(f"x{i}", "f32", [ROWS, 8]) for i in range(count)]
    graph.output("y", ops.concat(*values, axis=1))


def outputs(graph: opweld.Graph, count: int) -> None:
    x = graph.input("x", "f32", [ROWS, 8])
    for i in range(count):
        graph.output(f"y{i}", x * float(i))


def inputs_with_own_ranges(graph: opweld.Graph, count: int) -> None:
    for i in range(count):
        graph.output(f"y{i}", ops.exp(graph.input(f"x{i}", "f32", [(f"n{i}", 1, 4, 16), 8])))


def measure(define: Callable[[opweld.Graph, int], None], size: int) -> str:
    def peak() -> int:
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss

    with tempfile.TemporaryDirectory() as os.environ["OPWELD_CACHE_DIR"]:
        start, before = time.perf_counter(), peak()
        engine = opweld.open_engine(lambda graph: define(graph, size), device="cpu")
        built, memory = time.perf_counter() - start, (peak() - before) / 1000
        arrays = {each.name: np.ones(each.opt, "float32") for each in engine.inputs}
        start = time.perf_counter()
        engine.run(**arrays)
        return f"{built:.2f} s, {memory:.0f} MB, first run {time.perf_counter() - start:.3f} s"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", nargs="*", type=int, default=[500, 5000])
    sizes = parser.parse_args().sizes
    kinds = [formulas_and_views, residual_layers, inputs, joined_inputs, outputs]
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        for define in [*kinds, inputs_with_own_ranges]:
            for size in sizes:
                print(f"{define.__name__:24} {size:6} {pool.apply(measure, (define, size))}")
