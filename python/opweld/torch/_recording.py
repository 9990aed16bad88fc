"""Recording what each layer of a PyTorch module gives."""

import contextlib
import functools
import inspect
from collections.abc import Mapping
from typing import Any

import torch
from torch.utils import _pytree as pytree

from opweld._core import Error
from opweld.torch._program import leaves_by_name


def record_layers(module: torch.nn.Module, inputs: Mapping[str, Any]) -> dict[str, Any]:
    """The results of the module and of each module in it, under the names that taps have.

    The inputs are passed by name if `forward` takes those names, and else in their order.
    """
    if module.training:
        raise Error(f"the reference {type(module).__name__} is in training mode; call eval() on it")
    recorded: list[tuple[str, Any]] = []

    def record(path: str, layer: Any, arguments: Any, result: Any) -> None:
        # A later layer may work in place.
        tensors = (x for x in pytree.tree_leaves(result) if _is_real(x))
        recorded.extend((path, x.to("cpu", copy=True)) for x in tensors)

    device = next((weight.device for weight in module.parameters()), None)
    given = pytree.tree_map(
        lambda x: torch.asarray(x, device=device, copy=True) if hasattr(x, "shape") else x,
        dict(inputs),
    )
    with contextlib.ExitStack() as hooks, torch.no_grad():
        for path, layer in module.named_modules():
            if path:
                hooks.enter_context(layer.register_forward_hook(functools.partial(record, path)))
        result = module(**given) if _takes_names(module, given) else module(*given.values())

    leaves = leaves_by_name("", result).items()
    tensors = {name: x.cpu() for name, x in leaves if _is_real(x)}
    for path, tensor in recorded:
        name, count = path, 1
        while name in tensors:
            count += 1
            name = f"{path}#{count}"
        tensors[name] = tensor
    return tensors


def _is_real(value: Any) -> bool:
    """An engine has no complex type to compare with."""
    return isinstance(value, torch.Tensor) and not value.is_complex()


def _takes_names(module: torch.nn.Module, inputs: Mapping[str, Any]) -> bool:
    try:
        inspect.signature(module.forward).bind(**inputs)
    except TypeError:
        return False
    return True
