"""Giving PyTorch's dispatcher a pack's operators."""

import ctypes
import threading
from collections.abc import Mapping, Sequence
from typing import Any

import torch

from opweld import _core
from opweld._core import Error
from opweld._pack import AnyPack, Pack, as_pack
from opweld.torch._onnx import add_onnx_form
from opweld.torch._operator import TorchOperator

_lock = threading.Lock()
#: PyTorch drops what a Library registered when it dies.
_registered: dict[tuple[str, int], TorchOperator] = {}


def register(pack: AnyPack) -> Any:
    """Registers the operators, their shapes and their ONNX nodes. Returns `torch.ops.namespace`.

    An earlier version of an operator is `name_v1`. An in-place output is not returned.
    """
    core = as_pack(pack)._core
    newest = {op.name: core.op(op.name, 0).version for op in core.operators}
    with _lock:
        new = [
            TorchOperator(op, op.version == newest[op.name])
            for op in core.operators
            if not _is_registered(op)
        ]
        if new and new[0].core.library:
            _register_natively(new[0].core.library)
        for operator in new:
            operator.register()
            add_onnx_form(operator)
            _registered[operator.core.name, operator.core.version] = operator
    return getattr(torch.ops, core.name)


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


def trace_call(
    op: _core.Operator, inputs: Sequence[Any], attributes: Mapping[str, Any]
) -> list[Any]:
    """A direct call on tensors that are being traced. It returns every output."""
    register(op.library or Pack(_core.Pack(op.name.partition("::")[0], [op])))
    operator = _registered[op.name, op.version]
    results = operator.overload(operator.name)(*inputs, **attributes)
    new = iter(results if isinstance(results, tuple) else [results])
    return [inputs[alias] if alias >= 0 else next(new) for alias in op.aliases]
