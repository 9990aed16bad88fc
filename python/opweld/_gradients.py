"""opweld's operators have no gradients. This makes PyTorch say so, and not count them as 0."""

from collections.abc import Sequence
from typing import Any

import torch


# An operator of its own, so that torch.compile can trace a backward pass that is never run.
@torch.library.custom_op("opweld::no_gradient", mutates_args=())  # type: ignore[untyped-decorator]
def _no_gradient(gradient: torch.Tensor, name: str) -> torch.Tensor:
    raise RuntimeError(
        f"{name} has no gradient. Detach its inputs; or, for an operator in torch.ops, give it a "
        "formula with torch.library.register_autograd"
    )


_no_gradient.register_fake(lambda gradient, name: gradient.new_empty(()))


class _NoGradient(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(result: Any, name: str, *inputs: Any) -> Any:
        return result

    @staticmethod
    def setup_context(context: Any, arguments: Any, result: Any) -> None:
        _, context.operator, *inputs = arguments
        context.inputs = [(each.shape, each.dtype, each.device) for each in (result, *inputs)]
        context.mark_dirty(result)

    @staticmethod
    def backward(context: Any, gradient: Any) -> Any:
        missing = _no_gradient(gradient, context.operator)
        first, *others = (
            missing.to(device, dtype).expand(shape) for shape, dtype, device in context.inputs
        )
        return first, None, *others

    @staticmethod
    def jvp(context: Any, *tangents: Any) -> Any:
        raise RuntimeError(f"{context.operator} has no gradient")


def is_differentiated(tensor: Any) -> bool:
    if tensor.requires_grad and torch.is_grad_enabled():
        return True
    forward = torch.autograd.forward_ad
    return forward._current_level >= 0 and forward.unpack_dual(tensor).tangent is not None


def refuse_gradient(name: str, result: Any, inputs: Sequence[Any]) -> None:
    """Makes a backward pass raise if it reaches `result`, which was computed from `inputs`."""
    if result.is_floating_point():
        _NoGradient.apply(result, name, *(each for each in inputs if each is not result))
