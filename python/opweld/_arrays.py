"""Other libraries' arrays, taken and given back with no copy."""

import sys
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from opweld import _core
from opweld._core import Error, Tensor

Array = Any
Allocate = Callable[[str, Sequence[int]], Tensor]

_DLPACK_CUDA = 2
# DLPack's and the CUDA array interface's number for the default stream.
_DEFAULT_STREAM = 1


class _Library:
    """One that opweld knows nothing of. Its arrays are answered with Tensors."""

    #: Makes an array like the one given; without it, results live in opweld's memory.
    empty: Callable[[Array, str, Sequence[int]], Array] | None = None

    def stream(self, array: Array) -> int:
        return 0

    def take(self, array: Array, stream: int) -> Tensor:
        if isinstance(array, Tensor):
            return array
        if hasattr(array, "__dlpack_device__") and array.__dlpack_device__()[0] == _DLPACK_CUDA:
            return _core.import_array(array.__dlpack__(stream=stream or _DEFAULT_STREAM))
        if hasattr(array, "__cuda_array_interface__") and not hasattr(array, "__dlpack__"):
            return _from_cuda_interface(array, stream)
        return _core.import_array(array)

    def give(self, tensor: Tensor) -> Array:
        return tensor

    def is_differentiated(self, array: Array) -> bool:
        return False

    def record(self, name: str, result: Array, inputs: Sequence[Array]) -> None:
        """Tells the library's autograd that `name` made a result of inputs that need gradients."""


class _NumPy(_Library):
    def take(self, array: Array, stream: int) -> Tensor:
        return _core.import_array(np.asarray(array), writable=isinstance(array, np.ndarray))

    def give(self, tensor: Tensor) -> Array:
        return np.asarray(tensor)


class _Torch(_Library):
    def stream(self, array: Array) -> int:
        if not array.is_cuda:
            return 0
        return int(sys.modules["torch"].cuda.current_stream(array.device).cuda_stream)

    def take(self, array: Array, stream: int) -> Tensor:
        if array.is_neg() or array.is_conj():
            return _core.import_array(array.detach().resolve_neg().resolve_conj(), writable=False)
        if stream != self.stream(array):
            return super().take(array.detach(), stream)
        return _core.import_array(sys.modules["torch"].utils.dlpack.to_dlpack(array))

    def empty(self, like: Array, dtype: str, shape: Sequence[int]) -> Array:
        return like.new_empty(shape, dtype=getattr(sys.modules["torch"], dtype))

    def give(self, tensor: Tensor) -> Array:
        # The work is on PyTorch's own stream, so there is nothing to wait for.
        return sys.modules["torch"].from_dlpack(tensor.__dlpack__())

    def is_differentiated(self, array: Array) -> bool:
        torch = sys.modules["torch"]
        if array.requires_grad and torch.is_grad_enabled():
            return True
        forward = torch.autograd.forward_ad
        return forward._current_level >= 0 and forward.unpack_dual(array).tangent is not None

    def record(self, name: str, result: Array, inputs: Sequence[Array]) -> None:
        from opweld._autograd import refuse_gradient

        refuse_gradient(name, result, inputs)


class _CuPy(_Library):
    def take(self, array: Array, stream: int) -> Tensor:
        # CuPy's DLPack export garbles negative strides.
        if any(stride < 0 for stride in array.strides):
            return _from_cuda_interface(array, stream)
        return super().take(array, stream)

    def stream(self, array: Array) -> int:
        return int(sys.modules["cupy"].cuda.get_current_stream(array.device.id).ptr)

    def empty(self, like: Array, dtype: str, shape: Sequence[int]) -> Array:
        with like.device:
            return sys.modules["cupy"].empty(shape, dtype)

    def give(self, tensor: Tensor) -> Array:
        return sys.modules["cupy"].from_dlpack(tensor)


class _Jax(_Library):
    def take(self, array: Array, stream: int) -> Tensor:
        return _core.import_array(array.block_until_ready(), writable=False)

    def give(self, tensor: Tensor) -> Array:
        check_fits_jax("a result", tensor)
        return sys.modules["jax"].dlpack.from_dlpack(tensor)


def check_fits_jax(what: str, tensor: Tensor) -> None:
    """Without `jax_enable_x64`, JAX narrows 64-bit numbers and does not say so."""
    held = sys.modules["jax"].dtypes.canonicalize_dtype(tensor.dtype)
    if held.name == tensor.dtype:
        return
    wide = np.asarray(tensor.to("cpu"))
    with np.errstate(over="ignore"):
        if not np.array_equal(wide.astype(held), wide, equal_nan=True):
            raise Error(f"{what} has a {tensor.dtype} that does not fit {held}; set jax_enable_x64")


_OTHER = _Library()
_LIBRARIES = {
    "numpy": _NumPy(),
    "torch": _Torch(),
    "cupy": _CuPy(),
    "jax": _Jax(),
    "jaxlib": _Jax(),
}


def _library_of(array: Array) -> _Library:
    for base in type(array).__mro__:
        if library := _LIBRARIES.get(base.__module__.partition(".")[0]):
            return library
    return _OTHER


def _from_cuda_interface(array: Array, stream: int) -> Tensor:
    interface = array.__cuda_array_interface__
    dtype = np.dtype(interface["typestr"])
    strides = interface.get("strides")
    if interface.get("mask") is not None or not dtype.isnative:
        raise Error("masked and big-endian CUDA arrays are not supported")
    if strides is not None:
        if any(stride % dtype.itemsize for stride in strides):
            raise Error(f"the strides {strides} are not multiples of {dtype.itemsize} bytes")
        strides = [stride // dtype.itemsize for stride in strides]
    address, read_only = interface["data"]
    tensor = _core.from_pointer(
        address, dtype.name, interface["shape"], strides, not read_only, array
    )
    if interface.get("stream") not in (None, stream or _DEFAULT_STREAM):
        _core.synchronize(tensor.device, interface["stream"])
    return tensor


def _is_on_gpu(array: Array) -> bool:
    if hasattr(array, "__dlpack_device__"):
        return bool(array.__dlpack_device__()[0] == _DLPACK_CUDA)
    return hasattr(array, "__cuda_array_interface__")


def _precedence(array: Array) -> tuple[bool, bool]:
    return not _is_on_gpu(array), isinstance(array, Tensor)


def is_traced(array: Array) -> bool:
    """Whether it stands for a tensor while PyTorch exports a module."""
    return type(array).__name__ in ("FakeTensor", "FunctionalTensor")


def is_differentiated(array: Array) -> bool:
    """Whether its library's autograd would now follow what is computed from it."""
    return _library_of(array).is_differentiated(array)


def dtype_name(tensor: Array) -> str:
    """That of one of PyTorch's tensors, as `float32`."""
    return str(tensor.dtype).removeprefix("torch.")


def as_tensor(array: Array) -> Tensor:
    """A Tensor over the memory of any DLPack or `__cuda_array_interface__` array."""
    return _library_of(array).take(array, 0)


class Exchange:
    """The arrays of one call. The first sets the stream and the type of the results; those on a
    GPU come before others, and other libraries' before Tensors."""

    def __init__(self, arrays: Iterable[Array]) -> None:
        given = list(arrays)
        self._model = min(given, key=_precedence) if given else np.empty(0)
        self._library = _library_of(self._model)
        self._known: dict[object, Array] = {}
        self._tracked: list[Array] = []
        self.stream = self._library.stream(self._model)

    @property
    def allocate(self) -> Allocate | None:
        empty = self._library.empty
        return empty and (lambda dtype, shape: self.take("", empty(self._model, dtype, shape)))

    def take(self, name: str, array: Array) -> Tensor:
        library = _library_of(array)
        try:
            tensor = library.take(array, self.stream)
        except (Error, BufferError) as error:
            raise Error(f"{name}: {error}") from None
        self._known[_identity(tensor)] = array
        if library.is_differentiated(array):
            self._tracked.append(array)
        return tensor

    def give(self, result: Tensor, maker: str) -> Array:
        array = self._known.get(_identity(result))
        if array is None:
            array = self._library.give(result)
        if self._tracked:
            _library_of(array).record(maker, array, self._tracked)
        return array


def _identity(tensor: Tensor) -> object:
    return tensor.data_ptr(), tensor.dtype, tensor.shape, tensor.strides
