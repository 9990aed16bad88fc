"""An operator's declared gradient, for any host's autograd."""

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from opweld import _core
from opweld._core import Error

if TYPE_CHECKING:
    from opweld._pack import Operator

#: Calls an operator on its inputs, with a variadic one's tensors apart, and gives every output.
Run = Callable[[Sequence[Any], Mapping[str, Any]], Sequence[Any]]


class Gradient:
    """`operator` gives the gradients of `forward`. Tensors are told by their positions."""

    def __init__(self, forward: _core.Operator, operator: "Operator") -> None:
        self.forward = forward
        self.operator = operator
        self._sources, self._targets = _core.link_gradient(forward.schema, operator._core.schema)
        #: The inputs and outputs that it reads, and the outputs whose gradients it takes.
        self._inputs_read, self.outputs_read, self.outputs_covered = (
            {position for own, position in self._sources if own == kind}
            for kind in ("input", "output", "output_gradient")
        )

    def reads_input(self, position: int) -> bool:
        return min(position, len(self.forward.inputs) - 1) in self._inputs_read

    def covers_input(self, position: int) -> bool:
        return position in self._targets

    def input_name(self, position: int) -> str:
        name, _ = self.forward.inputs[min(position, len(self.forward.inputs) - 1)]
        return f"the input {name} of {self.forward.name}"

    def output_name(self, position: int) -> str:
        return f"the output {self.forward.schema.outputs[position]} of {self.forward.name}"

    def attributes(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """Its own, for a forward call with these. The forward operator's defaults count."""
        values = self.forward.schema.complete(dict(given))
        return {name: values[name] for name, _ in self.operator._core.attributes if name in values}

    def arguments(
        self,
        inputs: Sequence[Any],
        outputs: Sequence[Any],
        output_gradients: Sequence[Any],
        zeros_like_output: Callable[[int], Any],
    ) -> list[Any]:
        """The gradient of an unused output is None. It stays so only for an optional input."""
        tensors = {"input": inputs, "output": outputs, "output_gradient": output_gradients}
        arguments: list[Any] = []
        for (source, i), (_, kind) in zip(self._sources, self.operator._core.inputs, strict=True):
            if kind == "variadic":
                arguments += inputs[i:]
            elif tensors[source][i] is None and kind == "required":
                arguments.append(zeros_like_output(i))
            else:
                arguments.append(tensors[source][i])
        return arguments

    def by_input(
        self, results: Sequence[Any], shapes: Mapping[int, Sequence[Any]]
    ) -> dict[int, Any]:
        """From its results, the gradients of the inputs that `shapes` describes."""
        return {
            i: self._summed(result, shapes[i], i)
            for i, result in zip(self._targets, results, strict=True)
            if i in shapes
        }

    def _summed(self, result: Any, shape: Sequence[Any], position: int) -> Any:
        """Over the axes along which the input was broadcast."""
        added = result.ndim - len(shape)
        unequal = [i for i in range(len(shape)) if added < 0 or result.shape[added + i] != shape[i]]
        if added < 0 or any(shape[i] != 1 for i in unequal):
            raise Error(
                f"{self.operator.name} gives the shape {list(result.shape)} for "
                f"{self.input_name(position)}, which is {list(shape)}"
            )
        axes = (*range(added), *(added + i for i in unequal))
        return result.sum(axes).reshape(shape) if axes else result
