"""Running one of the graphs into which Dynamo cuts a program."""

import dataclasses
import functools
import threading
from collections.abc import Mapping, Sequence
from typing import Any

import torch

from opweld import _core
from opweld._arrays import Exchange
from opweld._core import Error
from opweld._options import Options, settled
from opweld.torch._boundary import Arguments, Results, device_of
from opweld.torch._conversion import Converted, convert
from opweld.torch._weights import Watch, read_and_watch


def _dense_copy(device: torch.device, value: Any) -> Any:
    return torch.as_tensor(value).to(device, copy=True, memory_format=torch.contiguous_format)


class _ExecutionSizedByData:
    """As a TorchExecution, for outputs whose shapes are known only when the run has ended."""

    def __init__(
        self, engine: _core.Engine, inputs: Mapping[str, int], device: torch.device
    ) -> None:
        self._engine, self._inputs, self._device = engine, inputs, device

    def start(self, arguments: tuple[Any, ...]) -> list[Any]:
        inputs = {name: _dense_copy(self._device, arguments[i]) for name, i in self._inputs.items()}
        exchange = Exchange([torch.empty(0, device=self._device)])
        tensors = {name: exchange.take(name, x) for name, x in inputs.items()}
        found = self._engine.run(tensors, exchange.stream, None)
        outputs = [exchange.give(found[spec.name], "an engine") for spec in self._engine.outputs]
        return [x.to(self._device) for x in outputs]

    def synchronize(self) -> None:
        pass


@dataclasses.dataclass
class _Instance:
    """The engine for one set of weights."""

    engine: _core.Engine
    watch: Watch
    #: Executions that are not running.
    idle: list[Any] = dataclasses.field(default_factory=list)


def _convert(module: torch.fx.GraphModule, arguments: Arguments, results: Results) -> Converted:
    places = {**arguments.inputs, **arguments.weights}

    def run(graph: Any, values: Sequence[Any]) -> list[Any]:
        given = dict(zip(places.values(), values, strict=True))
        return results.as_stored(graph(*arguments.completed(given)))

    inputs = {name: arguments.traced[i] for name, i in places.items()}
    return convert(module, inputs, [output.name for output in results.outputs], run)


class CompiledGraph:
    """Dynamo gives every module of a class the same graph. Each gets an engine at its first call,
    which lives as long as its weights."""

    def __init__(
        self, module: torch.fx.GraphModule, weights: Mapping[str, int], options: Options
    ) -> None:
        self._arguments = Arguments(module.graph, weights)
        self._results = Results(module.graph)
        self._device = device_of(self._arguments, self._results)
        self._options = settled(options | {"device": str(self._device)})
        # Now, so that Dynamo guards whatever the conversion assumes of the sizes.
        self._converted = _convert(module, self._arguments, self._results)
        self._weights = list(weights.values())
        self._lock = threading.Lock()
        self._instances: dict[int, _Instance] = {}

    def run(self, *arguments: Any) -> list[Any]:
        """Only what comes before the launch, or after the wait, adds to a GPU's time. So it
        launches first, and finds out meanwhile whether the engine has the right weights."""
        weights = self._weights
        key = id(arguments[weights[0]]) + id(arguments[weights[-1]]) if weights else 0
        instance = self._instances.get(key) or self._open(key, arguments)
        try:
            execution = instance.idle.pop()
        except IndexError:
            execution = self._new_execution(instance.engine)
        try:
            results = self._results.as_traced(execution.start(arguments))
            is_current = instance.watch.is_of(self._weights_in(arguments))
            execution.synchronize()
            instance.idle.append(execution)
            if is_current:
                return results
        except Error:
            # The bad index may have been among the earlier weights.
            if instance.watch.is_of(self._weights_in(arguments)):
                raise
        self._open(key, arguments)
        return self.run(*arguments)

    def _weights_in(self, arguments: Sequence[Any]) -> list[Any]:
        return [arguments[i] for i in self._weights]

    def _open(self, key: int, arguments: Sequence[Any]) -> _Instance:
        with self._lock:
            weights = self._weights_in(arguments)
            known = self._instances.get(key)
            if known is None or not known.watch.is_of(weights):
                forget = functools.partial(self._instances.pop, key, None)
                tensors, watch = read_and_watch(weights, forget)
                named = dict(zip(self._arguments.weights, tensors, strict=True))
                engine = self._converted.open(self._options, named)
                known = self._instances[key] = _Instance(engine, watch)
            return known

    def _new_execution(self, engine: _core.Engine) -> Any:
        inputs = self._arguments.inputs
        if self._results.symbols - self._arguments.symbols:
            return _ExecutionSizedByData(engine, inputs, self._device)
        outputs = [
            (output.name, torch.empty(0, dtype=output.dtype, device=self._device).new_empty)
            for output in self._results.outputs
        ]
        prepare = functools.partial(_dense_copy, self._device)
        return _core.TorchExecution(engine, list(inputs.items()), outputs, prepare)
