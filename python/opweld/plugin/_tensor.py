"""What a body in Python gets for each tensor."""

import copy
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from opweld import _core
from opweld.plugin._descs import Shape
from opweld.plugin._enums import DataType, PluginError, TensorFormat


@dataclass(frozen=True, eq=False)
class Tensor:
    """A tensor that a Python body gets, which is valid until the body returns. It has DLPack and
    the array interfaces."""

    _memory: _core.Tensor
    _extents: Sequence[int]
    #: In elements.
    strides: Sequence[int]
    format: TensorFormat = TensorFormat.LINEAR
    scale: float = 1.0
    #: Whether an extent is only the upper bound of what a size tensor will hold.
    is_data_dependent: bool = False
    _stream: int = 0
    _aliased: "Tensor | None" = None

    @property
    def data_ptr(self) -> int:
        """The address of the first element."""
        return self._memory.data_ptr()

    @property
    def dtype(self) -> DataType:
        return DataType.of(self._memory.dtype)

    @property
    def shape(self) -> Shape:
        shape = Shape(self._extents)
        shape._is_immutable = True
        return shape

    @property
    def ndim(self) -> int:
        return len(self._extents)

    def numel(self) -> int:
        """The number of elements."""
        return math.prod(self._extents)

    @property
    def is_aliased(self) -> bool:
        """Whether it shares another tensor's memory."""
        return self._aliased is not None

    def get_aliased(self) -> "Tensor | None":
        """The tensor whose memory it shares, or None."""
        return self._aliased

    def aliased(self, shape: Iterable[int] | None = None) -> "Tensor":
        """Another tensor over the same memory. With `shape`, it is a dense view of the start of
        that memory, and one extent may be -1."""
        other = copy.copy(self)
        vars(other)["_aliased"] = self
        if shape is None:
            return other
        extents = list(Shape(shape))
        if (
            extents.count(-1) == 1
            and (known := -math.prod(extents)) > 0
            and self.numel() % known == 0
        ):
            extents[extents.index(-1)] = self.numel() // known
        if self.format != TensorFormat.LINEAR:
            raise PluginError(f"a tensor in {self.format.name} cannot take another shape")
        if min(extents, default=0) < 0 or math.prod(extents) > self.numel():
            raise PluginError(f"the shape {tuple(extents)} does not fit in {tuple(self._extents)}")
        memory = self._memory.pointer.view(extents)
        vars(other).update(
            _memory=memory, _extents=memory.shape, strides=memory.strides, is_data_dependent=False
        )
        return other

    def _strided(self) -> _core.Tensor:
        if self._memory.shape != tuple(self._extents):
            raise PluginError(f"no strides describe {self.format.name}; use data_ptr")
        return self._memory

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        # The interface's number for the default stream is 1.
        return {**self._strided().__cuda_array_interface__, "stream": self._stream or 1}

    @property
    def __array_interface__(self) -> dict[str, Any]:
        return self._strided().__array_interface__

    def __dlpack__(self, **options: Any) -> Any:
        # The body works on the stream that it was given, so there is nothing to wait for.
        return self._strided().__dlpack__(**{**options, "stream": None})

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._memory.__dlpack_device__()

    def __repr__(self) -> str:
        return f"Tensor({self._memory.dtype}, {tuple(self._extents)}, on {self._memory.device})"
