"""Writes scale.onnx, whose node is the pack's operator, and runs it in ONNX Runtime."""

import numpy as np
import onnxruntime

import opweld

pack = opweld.load_pack("build/libmine.so")


def define(graph: opweld.Graph) -> None:
    graph.output("y", pack.scale(graph.input("x", "f32", [3]), factor=10))


opweld.export_onnx(define, "scale.onnx")

options = onnxruntime.SessionOptions()
options.register_custom_ops_library("build/libmine.so")
session = onnxruntime.InferenceSession("scale.onnx", options, ["CPUExecutionProvider"])
print(session.run(None, {"x": np.array([1, 2, 3], np.float32)})[0])
