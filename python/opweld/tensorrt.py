"""Operators in TensorRT's Python API, and its networks as engines."""

from opweld._pack import AnyPack, as_pack
from opweld._tensorrt import Network, add_creator

__all__ = ["Network", "register"]


def register(pack: AnyPack) -> None:
    """Adds a pack's operators to TensorRT's registry, for its ONNX parser and its runtime."""
    for op in as_pack(pack)._core.operators:
        add_creator(op)
