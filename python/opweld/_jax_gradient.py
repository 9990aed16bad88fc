"""`jax.grad` for opweld's operators. A gradient that is not declared raises."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.custom_derivatives import SymbolicZero

from opweld._core import Error, Resolved
from opweld._gradient import Gradient
from opweld._pack import Operator


def _refusal(name: str) -> Error:
    return Error(f"{name} has no gradient. Declare one, or use jax.lax.stop_gradient")


def _check_padding(gradient: Gradient, resolved: Resolved) -> None:
    taken = gradient.outputs_read | gradient.outputs_covered
    is_padded = not all(dim.is_constant for i in taken for dim in resolved.outputs[i].shape)
    for size in resolved.sizes:
        if is_padded and size.output not in gradient.outputs_read:
            raise Error(
                f"{gradient.operator.name} gets padded tensors in JAX, so it must also take their "
                f"size, {gradient.output_name(size.output)}"
            )


def with_gradient(
    op: Operator,
    run: Callable[..., list[Any]],
    call: Callable[[Operator, Sequence[Any], Mapping[str, Any]], list[Any]],
    inputs: Sequence[Any],
    attributes: Mapping[str, Any],
    resolved: Resolved,
) -> list[Any]:
    """Gives `run` the arrays among `inputs`. `call` runs the gradient operator."""
    # The two functions below outlive this trace, so they must not hold its arrays.
    arrays = {
        i: jax.ShapeDtypeStruct(x.shape, x.dtype)
        for i, x in enumerate(inputs)
        if isinstance(x, jax.Array)
    }
    others = [None if i in arrays else x for i, x in enumerate(inputs)]
    gradient = op._gradient()
    own_attributes = gradient.attributes(attributes) if gradient else {}
    function = jax.custom_vjp(run)

    def forward(*primals: Any) -> tuple[list[Any], Any]:
        outputs = function(*(each.value for each in primals))
        if gradient is None:
            return outputs, None
        given = dict(zip(arrays, primals, strict=True))
        return outputs, (
            {i: each.value for i, each in given.items() if gradient.reads_input(i)},
            {i: outputs[i] for i in gradient.outputs_read},
            dict.fromkeys(i for i, each in given.items() if each.perturbed),
        )

    def backward(saved: Any, cotangents: Sequence[Any]) -> tuple[Any, ...]:
        reached = {
            i: each
            for i, each in enumerate(cotangents)
            if not isinstance(each, SymbolicZero) and each.dtype != jax.dtypes.float0
        }
        if not reached:
            return (None,) * len(arrays)
        if gradient is None:
            raise _refusal(op.name)
        read, outputs, perturbed = saved
        wanted = {
            i: arrays[i].shape for i in perturbed if jnp.issubdtype(arrays[i].dtype, jnp.floating)
        }
        if missing := [i for i in wanted if not gradient.covers_input(i)]:
            raise _refusal(gradient.input_name(missing[0]))
        if uncovered := reached.keys() - gradient.outputs_covered:
            raise _refusal(gradient.output_name(min(uncovered)))
        _check_padding(gradient, resolved)
        arguments = gradient.arguments(
            [read.get(i, other) for i, other in enumerate(others)],
            [outputs.get(i) for i in range(len(cotangents))],
            [reached.get(i) for i in range(len(cotangents))],
            lambda i: jnp.zeros(
                cotangents[i].shape,
                jax.dtypes.canonicalize_dtype(jnp.dtype(resolved.outputs[i].dtype)),
            ),
        )
        found = gradient.by_input(call(gradient.operator, arguments, own_attributes), wanted)
        return tuple(found[i].astype(x.dtype) if i in found else None for i, x in arrays.items())

    function.defvjp(forward, backward, symbolic_zeros=True)
    return list(function(*(inputs[i] for i in arrays)))
