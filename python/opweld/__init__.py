"""Declare a GPU operator once, and run it in engines with no Python at run time."""

from opweld._arrays import as_tensor
from opweld._core import (
    Condition,
    Dim,
    Error,
    Graph,
    InternalError,
    Tensor,
    TensorSpec,
    Value,
    Weights,
    cdiv,
    maximum,
    minimum,
    read_weights,
    where,
)
from opweld._core import version as __version__
from opweld._engine import Engine, Execution, open_engine
from opweld._model import Model, write_safetensors
from opweld._pack import Operator, Pack, load_pack, ops

__all__ = [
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
    "Tensor",
    "TensorSpec",
    "Value",
    "Weights",
    "__version__",
    "as_tensor",
    "cdiv",
    "load_pack",
    "maximum",
    "minimum",
    "open_engine",
    "ops",
    "read_weights",
    "where",
    "write_safetensors",
]
