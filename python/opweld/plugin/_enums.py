"""TensorRT's enumerations, with its names and numbers. Its own members are accepted too."""

import enum
import functools
from typing import Any, Self

import numpy as np

from opweld._core import Error


class PluginError(Error, ValueError):
    """A refusal that code written for TensorRT catches as a ValueError."""


class _Enum(enum.Enum):
    @classmethod
    def of(cls, given: Any) -> Self:
        """The member for a name, or for TensorRT's own member."""
        name = given if isinstance(given, str) else getattr(given, "name", "")
        is_ours = isinstance(given, str) or type(given).__name__ == cls.__name__
        if is_ours and name in cls.__members__:
            return cls[name]
        raise PluginError(f"{given!r} is not a {cls.__name__}; use {', '.join(cls.__members__)}")

    def __eq__(self, other: object) -> bool:
        is_alike = type(other).__name__ == type(self).__name__
        return is_alike and getattr(other, "name", None) == self.name

    def __hash__(self) -> int:
        return hash(self.value)

    def __int__(self) -> int:
        return int(self.value)


class DataType(_Enum):
    """Element types, with TensorRT's names. TensorRT lacks those from `DOUBLE` on."""

    FLOAT = 0
    HALF = 1
    INT8 = 2
    INT32 = 3
    BOOL = 4
    UINT8 = 5
    FP8 = 6
    BF16 = 7
    INT64 = 8
    DOUBLE = 100
    INT16 = 101
    UINT16 = 102
    UINT32 = 103
    UINT64 = 104
    FP8_E5M2 = 105

    @classmethod
    def of(cls, given: Any) -> Self:
        """From a member, or a name such as "float32"."""
        named = [each for each in cls if isinstance(given, str) and each.long_name == given]
        return named[0] if named else super().of(given)

    @property
    def long_name(self) -> str:
        """Its name as NumPy, PyTorch and the rest of opweld spell it."""
        return _LONG_NAMES.get(self.name, self.name.lower())

    @property
    def itemsize(self) -> int:
        """Bytes in one element."""
        return {"FP8": 1, "FP8_E5M2": 1, "BF16": 2}.get(self.name) or np.dtype(
            self.long_name
        ).itemsize


_LONG_NAMES = {
    "FLOAT": "float32",
    "HALF": "float16",
    "FP8": "float8_e4m3fn",
    "BF16": "bfloat16",
    "DOUBLE": "float64",
    "FP8_E5M2": "float8_e5m2",
}


class TensorFormat(_Enum):
    """How channels are arranged in memory, with TensorRT's names and meanings."""

    LINEAR = 0
    CHW2 = 1
    HWC8 = 2
    CHW4 = 3
    CHW16 = 4
    CHW32 = 5
    DHWC8 = 6
    CDHW32 = 7
    HWC = 8
    HWC16 = 11
    DHWC = 12


class QuickPluginCreationRequest(_Enum):
    """Chooses the body that runs on a GPU: `aot_impl` for AOT, or `impl` for JIT."""

    UNKNOWN = 0
    PREFER_JIT = 1
    PREFER_AOT = 2
    STRICT_JIT = 3
    STRICT_AOT = 4


def nptype(dtype: Any) -> type[np.generic]:
    """NumPy's type for a DataType."""
    known = DataType.of(dtype)
    if known in (DataType.BF16, DataType.FP8, DataType.FP8_E5M2):
        raise PluginError(f"NumPy has no {known.long_name}")
    found: type[np.generic] = np.dtype(known.long_name).type
    return found


@functools.cache
def make_enums_comparable(tensorrt: Any) -> None:
    """Makes TensorRT's enums compare equal to ours, so that `dtype in (trt.float32,)` holds. By
    themselves they return False for any other type, rather than NotImplemented."""

    def deferring(compare: Any) -> Any:
        return lambda a, b: NotImplemented if isinstance(b, _Enum) else compare(a, b)

    # The lean runtime has no formats.
    for theirs in (getattr(tensorrt, name, None) for name in ("DataType", "TensorFormat")):
        if theirs is not None:
            theirs.__eq__, theirs.__ne__ = deferring(theirs.__eq__), deferring(theirs.__ne__)
