"""A PyTorch function as the CPU body that a check compares with."""

import inspect
from collections.abc import Sequence
from typing import Any

import torch

from opweld._arrays import dtype_name
from opweld.plugin._enums import PluginError
from opweld.plugin._signatures import Function, Parameters, taking
from opweld.plugin._tensor import Tensor


def _argument(tensor: Tensor) -> Any:
    """A narrow float is widened, so that the reference's own rounding is not counted."""
    given = torch.from_dlpack(tensor)
    is_narrow = given.is_floating_point() and given.element_size() < 4
    return given.to(torch.float32 if is_narrow else given.dtype, copy=True)


def _store(result: Any, output: Tensor, index: int) -> None:
    result, memory = torch.as_tensor(result), torch.from_dlpack(output)
    fits = (
        result.ndim == memory.ndim and all(map(int.__le__, result.shape, memory.shape))
        if output.is_data_dependent
        else result.shape == memory.shape
    )
    if not fits or result.is_floating_point() != memory.is_floating_point():
        found, declared = (f"{dtype_name(x)}{list(x.shape)}" for x in (result, memory))
        raise PluginError(f"it gives {found} for output {index}, which is declared as {declared}")
    memory.view(-1)[: result.numel()] = result.flatten()


def as_body(function: Function, declared: Parameters) -> Function:
    parameters = inspect.signature(function).parameters if declared.attributes else {}
    takes_all = any(each.kind is each.VAR_KEYWORD for each in parameters.values())
    attributes = [name for name in declared.attributes if takes_all or name in parameters]
    count = len(declared.inputs)

    def body(outputs: Sequence[Tensor], *given: Any) -> None:
        keywords = dict(zip(attributes, given[count:], strict=True))
        with torch.inference_mode(False), torch.enable_grad():
            results = function(*map(_argument, given[:count]), **keywords)
        results = results if isinstance(results, tuple | list) else [results]
        if len(results) != len(outputs):
            raise PluginError(f"it gives {len(results)} results for {len(outputs)} outputs")
        with torch.no_grad():
            for index, (result, output) in enumerate(zip(results, outputs, strict=True)):
                _store(result, output, index)

    return taking(["outputs", *declared.inputs, *attributes], body)
