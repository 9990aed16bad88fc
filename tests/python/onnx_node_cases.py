"""ONNX's own node tests, and running one in an engine."""

import warnings

import numpy as np
from onnx import TensorProto, numpy_helper
from onnx.backend.test.case.node import collect_testcases

import opweld

TYPES = {
    getattr(TensorProto, name)
    for name in [
        "BOOL",
        "INT8",
        "INT16",
        "INT32",
        "INT64",
        "UINT8",
        "UINT16",
        "UINT32",
        "UINT64",
        "FLOAT16",
        "FLOAT",
        "DOUBLE",
    ]
}
# Their expected results hold NumPy's own random numbers, or need a decoder.
LEFT_OUT = {"Adagrad", "Adam", "Momentum", "Bernoulli", "RandomUniformLike", "ImageDecoder"}


def node_cases():
    """Those whose inputs and outputs are all plain tensors."""
    with warnings.catch_warnings(action="ignore"):
        cases = collect_testcases()
    return [
        case
        for case in cases
        if all(
            port.type.tensor_type.elem_type in TYPES
            for port in [*case.model.graph.input, *case.model.graph.output]
        )
        and "training" not in case.name
        and not LEFT_OUT & {node.op_type for node in case.model.graph.node}
    ]


def as_array(value):
    return numpy_helper.to_array(value) if isinstance(value, TensorProto) else np.asarray(value)


def open_case(path, inputs, device):
    """An input that gives axes must be a constant, as it is in real files."""
    try:
        return opweld.open_engine(path, device=device)
    except opweld.Error as error:
        if "must be a constant" not in str(error):
            raise
    integers = {name: x for name, x in inputs.items() if x.dtype.kind == "i" and x.ndim < 2}
    return opweld.open_engine(path, device=device, constants=integers)


def check_case(case, folder, device):
    """Raises opweld.Error if it is refused, and AssertionError if it is wrong."""
    path = folder / f"{case.name}.onnx"
    path.write_bytes(case.model.SerializeToString())
    graph = case.model.graph
    for given, wanted in case.data_sets:
        inputs = {port.name: as_array(x) for port, x in zip(graph.input, given, strict=False)}
        engine = open_case(path, inputs, device)
        found = engine.run(**{spec.name: inputs[spec.name] for spec in engine.inputs})
        for port, expected in zip(graph.output, map(as_array, wanted), strict=True):
            result = np.asarray(found[port.name])
            assert (result.dtype, result.shape) == (expected.dtype, expected.shape), port.name
            if expected.dtype.kind != "f":
                np.testing.assert_array_equal(result, expected, port.name)
                continue
            # A sum that nearly cancels keeps the rounding of its terms, and the expected results
            # were rounded to their own type at every step.
            largest = np.abs(expected[np.isfinite(expected)]).max(initial=0)
            rounding = 4 * float(np.finfo(expected.dtype).eps) * float(largest)
            np.testing.assert_allclose(
                result, expected, case.rtol, case.atol + rounding, err_msg=port.name
            )
