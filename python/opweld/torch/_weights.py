"""Noticing that a module's weights have been written to.

A tensor's version misses what goes through `.data`. So each weight's memory is also marked as
copy-on-write, with no second owner. PyTorch then clears the mark, and copies nothing, as soon as
anything asks to write there. A fused optimiser on a GPU does neither, so its steps are hooked.
"""

import contextlib
import itertools
import operator
import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch.optim.optimizer import register_optimizer_step_post_hook

from opweld._arrays import as_tensor
from opweld._core import Tensor

_lock = threading.Lock()
_watches: "weakref.WeakSet[Watch]" = weakref.WeakSet()
_version_of = operator.attrgetter("_version")


class Watch:
    """It does not keep the weights alive, and calls `on_death` when one of them is freed."""

    def __init__(self, weights: Sequence[Any], on_death: Callable[[], object]) -> None:
        def notice_death(_: object) -> None:
            self._has_changed = True
            on_death()

        for each in weights:
            # PyTorch cannot mark memory that it did not allocate, such as a mapped file's.
            with contextlib.suppress(RuntimeError):
                torch._lazy_clone(each.detach())
        self._has_changed = False
        self._references = [weakref.ref(each, notice_death) for each in weights]
        self._has_version = [not each.is_inference() for each in weights]
        self._state = self._state_of(weights)

    def _state_of(self, weights: Sequence[Any]) -> list[Any]:
        return [
            *map(torch._C._data_address, weights),
            *map(torch.Tensor.storage_offset, weights),
            *map(torch._C._is_cow_tensor, weights),
            *map(_version_of, itertools.compress(weights, self._has_version)),
        ]

    def weights(self) -> Iterator[Any]:
        """With None for one that has been freed."""
        return map(operator.call, self._references)

    def is_of(self, weights: Sequence[Any]) -> bool:
        """Whether these are its tensors, as they were."""
        if self._has_changed or not all(map(operator.is_, weights, self.weights())):
            return False
        if self._state_of(weights) != self._state:
            self._has_changed = True
        return not self._has_changed


def read_and_watch(
    weights: Sequence[Any], on_death: Callable[[], object]
) -> tuple[list[Tensor], Watch]:
    """Tensors over the weights' own memory, and a watch that starts now."""
    with _lock:
        # DLPack clears the marks, and the new watch sets them. The others must look before that.
        for other in _watches:
            other.is_of(list(other.weights()))
        tensors = [as_tensor(each.detach()) for each in weights]
        watch = Watch(weights, on_death)
        _watches.add(watch)
    return tensors, watch


def _notice_step(optimiser: Any, *_: Any) -> None:
    stepped = {id(each) for group in optimiser.param_groups for each in group["params"]}
    with _lock:
        for watch in _watches:
            watch._has_changed |= not stepped.isdisjoint(map(id, watch.weights()))


register_optimizer_step_post_hook(_notice_step)
