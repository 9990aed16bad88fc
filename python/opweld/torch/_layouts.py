"""Traced tensors as they lie in memory. An engine's tensors are always dense."""

from typing import Any

import torch
from torch.fx.experimental.symbolic_shapes import statically_known_true


def memory_order(tensor: Any) -> list[int] | None:
    """The axes from outermost to innermost, if the tensor has neither gaps nor repeats."""
    single = [i for i, size in enumerate(tensor.shape) if statically_known_true(size == 1)]
    left = [i for i in reversed(range(tensor.ndim)) if i not in single]
    order: list[int] = []
    stride = 1
    while left:
        found = [i for i in left if statically_known_true(tensor.stride(i) == stride)]
        if not found:
            return None
        order.insert(0, found[0])
        left.remove(found[0])
        stride = stride * tensor.shape[found[0]]
    for axis in single:
        order.insert(axis, axis)
    return order


def inverse(order: list[int]) -> list[int]:
    return [order.index(axis) for axis in range(len(order))]


def _offsets(tensor: Any, like: Any) -> Any:
    offsets = torch.zeros((), dtype=torch.int64, device=tensor.device)
    for size, stride in zip(tensor.shape, like.stride(), strict=True):
        offsets = offsets[..., None] + torch.arange(size, device=tensor.device) * stride
    return offsets


def as_stored(tensor: Any, like: Any) -> Any:
    """A dense tensor in whose memory the strides of `like` find the tensor's elements."""
    if (order := memory_order(like)) is not None:
        return tensor.permute(order)
    steps = zip(tensor.shape, like.stride(), strict=True)
    memory = tensor.new_zeros([1 + sum((size - 1) * stride for size, stride in steps)])
    return memory.scatter(0, _offsets(tensor, like).flatten(), tensor.flatten())


def from_stored(memory: Any, tensor: Any, like: Any) -> Any:
    """The reverse of `as_stored(tensor, like)`."""
    order = memory_order(like)
    return memory[_offsets(tensor, like)] if order is None else memory.permute(inverse(order))
