"""PyTorch's autograd for opweld's operators. A gradient that is not declared raises, where PyTorch
would count it as 0."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import torch

from opweld._gradient import Gradient, Run


def _refusal(name: str) -> RuntimeError:
    return RuntimeError(
        f"{name} has no gradient. Declare one, or detach the tensors that require it"
    )


# These two are operators, so that torch.compile can trace a backward pass that is never run.
@torch.library.custom_op("opweld::no_gradient", mutates_args=())  # type: ignore[untyped-decorator]
def _no_gradient(gradient: torch.Tensor, name: str) -> torch.Tensor:
    raise _refusal(name)


@torch.library.custom_op("opweld::unused", mutates_args=())  # type: ignore[untyped-decorator]
def _unused(gradient: torch.Tensor, name: str) -> torch.Tensor:
    """A compiled backward pass gets zeros, not None, for a result that nothing used."""
    if gradient.any():
        raise _refusal(name)
    return gradient.new_zeros(())


for _operator in (_no_gradient, _unused):
    _operator.register_fake(lambda gradient, name: gradient.new_empty(()))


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


def refuse_gradient(name: str, result: Any, inputs: Sequence[Any]) -> Any:
    """Makes a backward pass raise if it reaches `result`, which was computed from `inputs`."""
    if not result.is_floating_point():
        return result
    return _NoGradient.apply(result, name, *(each for each in inputs if each is not result))


@dataclasses.dataclass
class _Call:
    gradient: Gradient
    backward: Run
    attributes: Mapping[str, Any]
    input_count: int
    #: As declared. An in-place output is its input to PyTorch, whatever its own shape.
    output_shapes: list[Any] = dataclasses.field(default_factory=list)

    def as_declared(self, outputs: Sequence[Any]) -> list[Any]:
        """Of the outputs, or of their gradients."""
        aliases = self.gradient.forward.aliases
        return [
            x.reshape(shape) if alias >= 0 and x is not None and x.shape != shape else x
            for x, shape, alias in zip(outputs, self.output_shapes, aliases, strict=True)
        ]


class _Declared(torch.autograd.Function):  # type: ignore[misc]
    """Its tensors are the inputs, and then a token for each input that has no gradient."""

    @staticmethod
    def forward(call: _Call, run: Run, *arguments: Any) -> Any:
        outputs = run(arguments[: call.input_count], call.attributes)
        call.output_shapes = [each.shape for each in outputs]
        aliases = zip(outputs, call.gradient.forward.aliases, strict=True)
        return tuple(each if alias < 0 else arguments[alias] for each, alias in aliases)

    @staticmethod
    def setup_context(context: Any, arguments: Any, outputs: Any) -> None:
        call, _, *arguments = arguments
        inputs, gradient = arguments[: call.input_count], call.gradient
        context.call = call
        context.attributes = gradient.attributes(call.attributes)
        context.others = [None if torch.is_tensor(x) else x for x in inputs]
        context.shapes = [getattr(x, "shape", None) for x in inputs]
        context.outputs = [{"dtype": x.dtype, "device": x.device} for x in outputs]
        context.tokens = [(x.device, x.dtype) for x in arguments[call.input_count :]]
        context.save_for_backward(
            *(
                x if torch.is_tensor(x) and gradient.reads_input(i) else None
                for i, x in enumerate(inputs)
            ),
            *(x if i in gradient.outputs_read else None for i, x in enumerate(outputs)),
        )
        context.mark_dirty(*(inputs[alias] for alias in gradient.forward.aliases if alias >= 0))
        context.set_materialize_grads(False)

    @staticmethod
    def backward(context: Any, *given: Any) -> Any:
        call, saved = context.call, context.saved_tensors
        gradient, count = call.gradient, call.input_count
        reached = {i: each for i, each in enumerate(given) if each is not None}
        if not reached:
            return (None,) * len(context.needs_input_grad)
        arguments = gradient.arguments(
            [other if x is None else x for x, other in zip(saved, context.others, strict=False)],
            call.as_declared(saved[count:]),
            call.as_declared(given),
            lambda i: torch.zeros(call.output_shapes[i], **context.outputs[i]),
        )
        wanted = {i: x for i, x in enumerate(context.shapes) if context.needs_input_grad[2 + i]}
        found = gradient.by_input(call.backward(arguments, context.attributes), wanted)
        for i in reached.keys() - gradient.outputs_covered:
            zero = _unused(reached[i], gradient.output_name(i))
            found = {position: each + zero for position, each in found.items()}
        # These follow from a gradient, or torch.compile would raise in the forward pass.
        tokens = [next(iter(reached.values())).sum().to(*kind) for kind in context.tokens]
        return None, None, *map(found.get, range(count)), *tokens

    @staticmethod
    def jvp(context: Any, *tangents: Any) -> Any:
        raise RuntimeError(f"{context.call.gradient.forward.name} has no forward-mode gradient")


def differentiate(
    gradient: Gradient,
    forward: Run,
    backward: Run,
    inputs: Sequence[Any],
    attributes: Mapping[str, Any],
) -> list[Any]:
    """Calls `forward`, and records it so that a backward pass calls `backward`."""
    # Each has a node of its own, so that only a backward pass which wants that input raises.
    tokens = [
        refuse_gradient(gradient.input_name(i), x.new_zeros(()), [x])
        for i, x in enumerate(inputs)
        if torch.is_tensor(x) and x.requires_grad and not gradient.covers_input(i)
    ]
    call = _Call(gradient, backward, attributes, len(inputs))
    return call.as_declared(_Declared.apply(call, forward, *inputs, *tokens))
