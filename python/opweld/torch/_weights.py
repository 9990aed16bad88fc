"""Noticing that a module's weights have been written to.

A tensor's version misses what goes through `.data`. So each weight's memory is also marked as
copy-on-write, with no second owner. PyTorch then clears the mark, and copies nothing, as soon as
anything asks to write there. A fused optimiser on a GPU does neither, so its steps are hooked.
"""

import contextlib
import operator
import threading
import weakref
from collections.abc import Sequence
from typing import Any

import torch
from torch.optim.optimizer import register_optimizer_step_post_hook

_lock = threading.Lock()
_watches: "weakref.WeakSet[Watch]" = weakref.WeakSet()
_version_of = operator.attrgetter("_version")


class Watch:
    """It starts when it is made, which must be after the weights were last read through DLPack."""

    def __init__(self, weights: Sequence[Any]) -> None:
        with _lock:
            # Marking them again would hide a change from the other watches.
            for watch in _watches:
                watch.has_changed()
            self._weights = list(weights)
            self._versioned = [each for each in weights if not each.is_inference()]
            self._marked = []
            for each in weights:
                # PyTorch cannot mark memory that it did not allocate, such as a mapped file's.
                with contextlib.suppress(RuntimeError):
                    torch._lazy_clone(each.detach())
                    self._marked.append(each)
            self._state = self._read_state()
            self._has_changed = False
            _watches.add(self)

    def _read_state(self) -> list[Any]:
        return [*map(torch._C._data_address, self._weights), *map(_version_of, self._versioned)]

    def has_changed(self) -> bool:
        if self._read_state() != self._state or not all(map(torch._C._is_cow_tensor, self._marked)):
            self._has_changed = True
        return self._has_changed

    def is_of(self, weights: Sequence[Any]) -> bool:
        """Whether these are its tensors, as they were."""
        return all(map(operator.is_, weights, self._weights)) and not self.has_changed()


def _notice_step(optimiser: Any, *_: Any) -> None:
    stepped = {id(each) for group in optimiser.param_groups for each in group["params"]}
    with _lock:
        for watch in _watches:
            watch._has_changed |= not stepped.isdisjoint(map(id, watch._weights))


register_optimizer_step_post_hook(_notice_step)
