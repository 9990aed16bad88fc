"""Calls the operator directly, and then inside an engine. Run it where `build/` is."""

import numpy as np

import opweld

pack = opweld.load_pack("build/libmine.so")
x = np.array([1, 2, 3], np.float32)
print(pack.scale(x, factor=10))


def define(graph: opweld.Graph) -> None:
    value = graph.input("x", "f32", [("n", 1, 3, 1024)])
    graph.output("y", pack.scale(value) + 1)


print(opweld.open_engine(define).run(x=x)["y"])
