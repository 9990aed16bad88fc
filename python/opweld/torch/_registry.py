"""Giving PyTorch's dispatcher a pack's operators."""

import ctypes
import threading
from collections.abc import Mapping, Sequence
from typing import Any

import torch

from opweld import _core
from opweld._core import Error
from opweld._pack import AnyPack, Operator, as_pack
from opweld.torch._onnx import add_onnx_form
from opweld.torch._operator import TorchOperator

_lock = threading.Lock()
#: PyTorch drops what a Library registered when it dies.
_registered: dict[tuple[str, int], TorchOperator] = {}


def register(pack: AnyPack) -> Any:
    """Registers the operators with their gradients and ONNX nodes. Returns `torch.ops.namespace`.

    An earlier version of an operator is `name_v1`. An in-place output is not returned.
    """
    loaded = as_pack(pack)
    _register(list(loaded))
    return getattr(torch.ops, loaded._core.name)


def _register(operators: Sequence[Operator]) -> None:
    newest = {op.name: op.version for op in sorted(operators, key=lambda op: op.version)}
    with _lock:
        new = [
            TorchOperator(op, op.version == newest[op.name])
            for op in operators
            if not _is_registered(op._core)
        ]
        if new and new[0].core.library:
            _register_natively(new[0].core.library)
        for operator in new:
            operator.register(_registered)
            add_onnx_form(operator)
            _registered[operator.core.name, operator.core.version] = operator


def _is_registered(op: _core.Operator) -> bool:
    known = _registered.get((op.name, op.version))
    if known is not None and known.core.code != op.code:
        raise Error(f"PyTorch already has another operator called {op.name}, and cannot replace it")
    return known is not None


def _register_natively(library: str) -> None:
    entry = getattr(ctypes.CDLL(library), "opweld_register_torch", None)
    if entry is None:
        raise Error(f"{library} was built without PyTorch; add torch to its HOSTS")
    entry.restype = ctypes.c_char_p
    if failure := entry():
        raise Error(f"{library}: {failure.decode()}")


def registered_operators() -> list[_core.Pack]:
    with _lock:
        return [_core.Pack(each.space, [each.core]) for each in _registered.values()]


def _with_gradients(op: Operator) -> list[Operator]:
    chain = {op.name: op}
    while (gradient := op._gradient()) and gradient.operator.name not in chain:
        op = chain[gradient.operator.name] = gradient.operator
    return list(chain.values())


def trace_call(op: Operator, inputs: Sequence[Any], attributes: Mapping[str, Any]) -> list[Any]:
    """A direct call on tensors that are being traced. It returns every output."""
    _register(list(as_pack(op._core.library)) if op._core.library else _with_gradients(op))
    return _registered[op.name, op.version].call(inputs, attributes)
