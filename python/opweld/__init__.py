"""Declare a GPU operator once, and run it in engines with no Python at run time."""

import importlib
from typing import TYPE_CHECKING

from opweld._arrays import as_tensor
from opweld._compare import compare
from opweld._core import (
    Comparison,
    Condition,
    Dim,
    Error,
    Graph,
    InternalError,
    Pointer,
    Scalar,
    Tensor,
    TensorSpec,
    Value,
    Verdict,
    Weights,
    abs,
    cdiv,
    ceil,
    clamp,
    cos,
    erf,
    exp,
    find_device,
    floor,
    log,
    maximum,
    minimum,
    pow,
    read_weights,
    row_length,
    row_max,
    row_mean,
    row_min,
    row_position,
    row_sum,
    rsqrt,
    sigmoid,
    sin,
    sqrt,
    tanh,
    where,
)
from opweld._core import version as __version__
from opweld._engine import Engine, Execution, export_onnx, open_engine, verify
from opweld._model import Model, write_safetensors
from opweld._pack import Operator, Pack, load_pack, ops
from opweld._pointwise import Pointwise, Rowwise, pointwise, rowwise

if TYPE_CHECKING:
    from opweld import jax, plugin, tensorrt, torch  # noqa: F401
else:

    def __getattr__(name: str) -> object:
        """A host's module imports that host, so it waits until it is asked for."""
        if name not in ("jax", "plugin", "tensorrt", "torch"):
            raise AttributeError(f"module 'opweld' has no attribute '{name}'")
        return importlib.import_module(f"opweld.{name}")


__all__ = [
    "Comparison",
    "Condition",
    "Dim",
    "Engine",
    "Error",
    "Execution",
    "Graph",
    "InternalError",
    "Model",
    "Operator",
    "Pack",
    "Pointer",
    "Pointwise",
    "Rowwise",
    "Scalar",
    "Tensor",
    "TensorSpec",
    "Value",
    "Verdict",
    "Weights",
    "__version__",
    "abs",
    "as_tensor",
    "cdiv",
    "ceil",
    "clamp",
    "compare",
    "cos",
    "erf",
    "exp",
    "export_onnx",
    "find_device",
    "floor",
    "load_pack",
    "log",
    "maximum",
    "minimum",
    "open_engine",
    "ops",
    "pointwise",
    "pow",
    "read_weights",
    "row_length",
    "row_max",
    "row_mean",
    "row_min",
    "row_position",
    "row_sum",
    "rowwise",
    "rsqrt",
    "sigmoid",
    "sin",
    "sqrt",
    "tanh",
    "verify",
    "where",
    "write_safetensors",
]
