"""A pack's operators as JAX functions, which work under `jit`, `vmap` and `grad`."""

import functools
import math
import operator
from collections.abc import Mapping, Sequence
from types import SimpleNamespace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from opweld import _core
from opweld._arrays import as_tensor, check_fits_jax
from opweld._core import Dim, Error, Operand
from opweld._jax_gradient import with_gradient
from opweld._pack import AnyPack, Operator, as_pack, one_or_all

__all__ = ["register"]

_TARGET = "opweld"


def register(pack: AnyPack) -> Any:
    """Returns an object with a function for each operator; an earlier version is `name_v1`.

    An in-place output is a new array. One whose shape depends on the data is padded with zeros to
    its bound, and its size is another output. A shape input and the attributes are static.
    """
    _register_handlers()
    loaded = as_pack(pack)
    functions = {}
    for op in loaded:
        name = op.name.partition("::")[2]
        is_newest = loaded[name].version == op.version
        function = functions[name if is_newest else f"{name}_v{op.version}"] = functools.partial(
            _call, op
        )
        function.__doc__ = op.__doc__
        op._gradient()  # It raises if Python declared a gradient that does not fit.
        # A program that was compiled elsewhere may call it.
        _core.jax_call(op._core, {}, [], [])
    return SimpleNamespace(**functions)


@functools.cache
def _register_handlers() -> None:
    for device, platform in (("cpu", "cpu"), ("cuda", "CUDA")):
        jax.ffi.register_ffi_target(_TARGET, _core.jax_handler(device), platform=platform)


def _as_array(what: str, value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "iu":
        check_fits_jax(what, as_tensor(value))
    return jnp.asarray(value)


def _call(op: Operator, /, *inputs: Any, **attributes: Any) -> Any:
    return one_or_all(_outputs(op, inputs, attributes))


def _outputs(op: Operator, inputs: Sequence[Any], keywords: Mapping[str, Any]) -> list[Any]:
    attributes = dict(keywords)
    given = op._gather(list(inputs), attributes)
    arrays = {
        i: _as_array(f"{op.name}: {name}", value)
        for i, (name, kind, value) in enumerate(given)
        if value is not None and kind != "shape"
    }
    try:
        shapes = {
            i: list(map(operator.index, value))
            for i, (_, kind, value) in enumerate(given)
            if value is not None and kind == "shape"
        }
    except TypeError:
        raise Error(f"{op.name}: a shape input must be static integers") from None
    operands: list[Operand | None] = [None] * len(given)
    for i, array in arrays.items():
        if any(map(jax.export.is_symbolic_dim, array.shape)):
            raise Error(f"{op.name}: {given[i][0]} needs a fixed shape, not {array.shape}")
        operands[i] = Operand(array.dtype.name, list(map(Dim, array.shape)))
    for i, numbers in shapes.items():
        operands[i] = Operand.of_numbers(list(map(Dim, numbers)))
    resolved = _core.resolve(op._core, operands, attributes)

    omitted = [i for i, operand in enumerate(operands) if operand is None]
    description = _core.jax_call(op._core, attributes, omitted, list(shapes.values()))
    bounds = [
        tuple(int(resolved.upper_bound(dim)) for dim in each.shape) for each in resolved.outputs
    ]
    rooms = [
        _room(op, each.dtype, shape) for each, shape in zip(resolved.outputs, bounds, strict=True)
    ]
    aliases = {
        list(arrays).index(alias): i
        for i, alias in enumerate(op._core.aliases)
        if alias >= 0 and arrays[alias].shape == rooms[i].shape
    }
    # A formula takes a batch at once, if no input's rank is left to broadcasting.
    ranks = {array.ndim for array in arrays.values()}
    is_batched = op._core.is_pointwise and len(ranks) == 1 and ranks != {0}
    call = jax.ffi.ffi_call(
        _TARGET,
        rooms,
        vmap_method="broadcast_all" if is_batched else "sequential",
        input_output_aliases=aliases,
    )

    def run(*tensors: Any) -> list[Any]:
        raw = call(*tensors, call=np.frombuffer(description, np.uint8))
        results = [
            each if each.shape == shape else each[..., 0]
            for each, shape in zip(raw, bounds, strict=True)
        ]
        sizes = {repr(size.symbol): results[size.output] for size in resolved.sizes}
        return [
            _padded(each, output.shape, sizes)
            for each, output in zip(results, resolved.outputs, strict=True)
        ]

    values = [arrays.get(i, shapes.get(i)) for i in range(len(given))]
    return with_gradient(op, run, _outputs, values, attributes, resolved)


def _room(op: Operator, dtype: str, shape: tuple[int, ...]) -> Any:
    """Without `jax_enable_x64`, a 64-bit integer is written as two of 32 bits, and the low one
    kept. The handler raises if that changes a value."""
    held = jax.dtypes.canonicalize_dtype(jnp.dtype(dtype))
    if held.name == dtype:
        return jax.ShapeDtypeStruct(shape, held)
    if dtype == "float64":
        raise Error(f"{op.name} gives float64, which needs jax_enable_x64")
    return jax.ShapeDtypeStruct((*shape, 2), held)


def _apply(name: str, a: Any, b: Any) -> Any:
    function = {"min": jnp.minimum, "max": jnp.maximum}.get(name) or getattr(operator, name)
    return function(a, b) * 1


def _padded(array: Any, shape: Sequence[Dim], sizes: dict[str, Any]) -> Any:
    """The body wrote a dense tensor of the true extents. Each element moves to its own index."""
    if all(dim.is_constant for dim in shape) or array.size == 0:
        return array
    extents = [_core.lower(dim, sizes, _apply) for dim in shape]
    indices = jnp.indices(array.shape, sparse=True)
    is_real = functools.reduce(operator.and_, map(operator.lt, indices, extents))
    if not all(dim.is_constant for dim in shape[1:]):
        offsets = sum(index * math.prod(extents[axis + 1 :]) for axis, index in enumerate(indices))
        array = array.ravel()[jnp.where(is_real, offsets, 0)]
    return jnp.where(is_real, array, jnp.zeros((), array.dtype))
