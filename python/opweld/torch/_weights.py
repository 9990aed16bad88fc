"""Noticing that a module's weights have been written to.

A tensor's version misses what goes through `.data`, or a fused optimiser. So each weight's memory
is marked as copy-on-write, with no second owner. PyTorch then clears the mark, and copies nothing,
as soon as anything asks to write there.
"""

import threading
import weakref
from collections.abc import Sequence
from typing import Any

import torch

_lock = threading.Lock()
_watches: "weakref.WeakSet[Watch]" = weakref.WeakSet()


def _mark(weight: Any) -> bool:
    """False for memory that PyTorch did not allocate, such as that of a mapped file."""
    try:
        torch._lazy_clone(weight.detach())
    except RuntimeError:
        return False
    return True


def _version(weight: Any) -> int:
    return 0 if weight.is_inference() else int(weight._version)


class Watch:
    """It starts when it is made, which must be after the weights were last read through DLPack."""

    def __init__(self, weights: Sequence[Any]) -> None:
        with _lock:
            # Marking them again would hide a change from the other watches.
            for watch in _watches:
                watch.has_changed()
            marks = list(map(_mark, weights))
            self._marked = [x for x, is_marked in zip(weights, marks, strict=True) if is_marked]
            self._others = [x for x, is_marked in zip(weights, marks, strict=True) if not is_marked]
            self._weights = list(weights)
            self._addresses = list(map(torch._C._data_address, weights))
            self._versions = list(map(_version, self._others))
            self._has_changed = False
            _watches.add(self)

    def has_changed(self) -> bool:
        self._has_changed |= (
            not all(map(torch._C._is_cow_tensor, self._marked))
            or self._addresses != list(map(torch._C._data_address, self._weights))
            or self._versions != list(map(_version, self._others))
        )
        return self._has_changed
