"""An operator from a formula: called on arrays, and then fused into a GEMM."""

import numpy as np

import opweld


@opweld.pointwise
def squared_relu(x: opweld.Scalar) -> opweld.Scalar:
    return opweld.maximum(x, 0) ** 2


print(squared_relu(np.array([-1, 2, 3], np.float32)))


def define(graph: opweld.Graph) -> None:
    x = graph.input("x", "f32", [("rows", 1, 8, 64), 16])
    graph.output("y", squared_relu(x @ graph.constant(np.ones((16, 32), np.float32))))


print(opweld.open_engine(define).steps())
