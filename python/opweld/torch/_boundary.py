"""How the arguments and results of one of Dynamo's graphs relate to an engine's tensors."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch

from opweld.torch._kernels import expression_of
from opweld.torch._layouts import inverse, memory_order


class Arguments:
    """Each is a weight, an input of the engine, or a number that follows from their shapes."""

    def __init__(self, graph: torch.fx.Graph, weights: Mapping[str, int]) -> None:
        self.traced = [node.meta.get("val") for node in graph.find_nodes(op="placeholder")]
        #: The argument and axis that have each size.
        self._sizes = {
            expression_of(size): (i, axis)
            for i, x in enumerate(self.traced)
            for axis, size in enumerate(getattr(x, "shape", ()))
        }
        #: These two give positions by name.
        self.weights = weights
        self.inputs = {
            f"input_{i}": i
            for i, x in enumerate(self.traced)
            if i not in weights.values() and self._is_input(x)
        }

    def _is_input(self, value: Any) -> bool:
        if isinstance(value, torch.SymInt):
            return not value.node.expr.is_Number and value.node.expr not in self._sizes
        return isinstance(value, torch.Tensor)

    @property
    def symbols(self) -> set[Any]:
        """Those in the tensors' shapes."""
        return {symbol for size in self._sizes for symbol in size.free_symbols}

    def completed(self, given: Mapping[int, Any]) -> list[Any]:
        """All of them, from the inputs and weights by position."""

        def argument(i: int, traced: Any) -> Any:
            if i in given or not isinstance(traced, torch.SymInt):
                return given.get(i, traced)
            if traced.node.expr.is_Number:
                return int(traced)
            holder, axis = self._sizes[traced.node.expr]
            return given[holder].shape[axis]

        return [argument(i, x) for i, x in enumerate(self.traced)]


class Output:
    """A result that the engine computes. It is dense there, in the order of its axes in memory."""

    def __init__(self, position: int, traced: Any) -> None:
        self.name = f"output_{position}"
        self.position = position
        self.dtype = getattr(traced, "dtype", torch.int64)
        #: None for a number.
        self.device = getattr(traced, "device", None)
        self.sizes = list(map(expression_of, getattr(traced, "shape", ())))
        order = memory_order(traced) if self.device else None
        self._order = None if order == sorted(order or ()) else order
        self._free_axes = [axis for axis, size in enumerate(self.sizes) if not size.is_Number]

    def as_stored(self, result: Any) -> Any:
        return result.permute(self._order) if self._order else result

    def as_traced(self, stored: Any) -> Any:
        if self.device is None:
            return stored.item()
        result = stored.permute(inverse(self._order)) if self._order else stored
        if result.device != self.device:
            result = result.to(self.device)
        if self._free_axes:
            # So that the next graph is not first compiled for one size.
            torch._dynamo.maybe_mark_dynamic(result, self._free_axes)
        return result


class Results:
    """Each is an output of the engine, or a constant."""

    def __init__(self, graph: torch.fx.Graph) -> None:
        self._all = list(graph.output_node().args[0])
        self.outputs = [
            Output(i, x.meta["val"])
            for i, x in enumerate(self._all)
            if isinstance(x, torch.fx.Node)
        ]

    @property
    def symbols(self) -> set[Any]:
        return {symbol for x in self.outputs for size in x.sizes for symbol in size.free_symbols}

    def as_stored(self, results: Sequence[Any]) -> list[Any]:
        return [output.as_stored(results[output.position]) for output in self.outputs]

    def as_traced(self, stored: Sequence[Any]) -> list[Any]:
        results = self._all.copy()
        for output, tensor in zip(self.outputs, stored, strict=True):
            results[output.position] = output.as_traced(tensor)
        return results


def device_of(arguments: Arguments, results: Results) -> torch.device:
    """The engine's: the GPU, if any tensor is on one."""
    devices = [getattr(x, "device", None) for x in (*arguments.traced, *results.outputs)]
    return next((each for each in devices if each and each.type != "cpu"), torch.device("cpu"))
