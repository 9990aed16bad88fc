"""ONNX models written as text, and comparing an engine with ONNX Runtime on them."""

import numpy as np
import onnx
from onnx import numpy_helper
from runtimes import open_session

import opweld


def parse(text, opset=20, **weights):
    """`text` is a graph without its name, and maybe functions after it."""
    domains = f'"": {opset}, "com.microsoft": 1, "local": 1'
    model = onnx.parser.parse_model(f"<ir_version: 10, opset_import: [{domains}]> model {text}")
    for name, weight in weights.items():
        model.graph.initializer.append(numpy_helper.from_array(np.asarray(weight), name))
    return model


def write(folder, text, opset=20, **weights):
    onnx.save(parse(text, opset, **weights), folder / "model.onnx")
    return folder / "model.onnx"


def assert_as_in_onnx_runtime(engine, path, *input_sets, tolerance=1e-4):
    session = open_session(path)
    names = [output.name for output in session.get_outputs()]
    for given in input_sets:
        inputs = {name: np.asarray(x) for name, x in given.items()}
        found = engine.run(**inputs)
        for name, expected in zip(names, session.run(None, inputs), strict=True):
            scale = np.abs(expected[np.isfinite(expected)]).max(initial=1)
            margin = tolerance * scale if expected.dtype.kind == "f" else 0
            np.testing.assert_allclose(found[name], expected, 0, margin, err_msg=name, strict=True)


def check(path, device, *input_sets, **options):
    engine = opweld.open_engine(path, device=device, **options)
    assert_as_in_onnx_runtime(engine, path, *input_sets)
    return engine


def inputs_for(path, turn):
    """Random ones, in which the free axes have other extents at each turn."""
    random = np.random.default_rng(turn)
    extents = {}
    inputs = {}
    for port in onnx.load(path).graph.input:
        kind = port.type.tensor_type
        shape = [
            extents.setdefault(axis.dim_param, (2, 1, 3)[turn] + (7, 12, 5)[turn] * len(extents))
            if axis.dim_param
            else axis.dim_value
            for axis in kind.shape.dim
        ]
        dtype = onnx.helper.tensor_dtype_to_np_dtype(kind.elem_type)
        if dtype.kind == "f":
            inputs[port.name] = np.asarray(random.standard_normal(shape), dtype)
        else:
            count = {"bool": 2, "uint8": 256, "int8": 256}.get(dtype.name, 3)
            inputs[port.name] = np.asarray(random.integers(count, size=shape)).astype(dtype)
    return inputs
