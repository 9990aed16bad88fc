"""`torch.compile(module, backend="opweld")`."""

import dataclasses
import functools
import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch._dynamo.backends.common import aot_autograd
from torch.utils.dlpack import to_dlpack

from opweld import _core
from opweld._core import Error
from opweld._options import Options, settled, to_core
from opweld.torch._attention import written_out
from opweld.torch._conversion import Converted, convert, module_path
from opweld.torch._kernels import expression_of
from opweld.torch._layouts import inverse, memory_order
from opweld.torch._onnx import without_mutations
from opweld.torch._weights import Watch


def _take(tensor: Any) -> _core.Tensor:
    return _core.import_array(to_dlpack(tensor))


@dataclasses.dataclass
class _Instance:
    """The engine for one set of weights."""

    engine: _core.Engine
    watch: Watch
    #: Executions that are not running.
    idle: list[_core.Execution] = dataclasses.field(default_factory=list)
    #: The outputs' shapes, by the inputs'. None where they depend on the data.
    shapes: dict[tuple[Any, ...], list[Any] | None] = dataclasses.field(default_factory=dict)


class _CompiledGraph:
    """One of the graphs into which Dynamo cuts a program. Its first call builds the engine."""

    _boxed_call = True

    def __init__(
        self, module: torch.fx.GraphModule, weights: Mapping[int, str], options: Options
    ) -> None:
        self._values = [node.meta.get("val") for node in module.graph.find_nodes(op="placeholder")]
        self._weights = weights
        self._lock = threading.Lock()
        self._instances: dict[int, _Instance] = {}
        self._telling_weights = [*weights][:1] + [*weights][-1:]

        tensors = {i: x for i, x in enumerate(self._values) if isinstance(x, torch.Tensor)}
        #: The input and axis that have each size.
        self._sizes = {
            expression_of(size): (i, axis)
            for i, x in tensors.items()
            for axis, size in enumerate(x.shape)
        }
        self._inputs = {
            f"input_{i}": i
            for i, x in enumerate(self._values)
            if i not in weights
            and (i in tensors or (isinstance(x, torch.SymInt) and not self._is_known(x)))
        }
        self._results = list(module.graph.output_node().args[0])
        self._outputs = {
            f"output_{i}": i for i, x in enumerate(self._results) if isinstance(x, torch.fx.Node)
        }
        self._traced = [self._results[i].meta["val"] for i in self._outputs.values()]
        self._orders = [
            memory_order(x) if isinstance(x, torch.Tensor) else None for x in self._traced
        ]
        self._orders = [None if order == sorted(order or ()) else order for order in self._orders]
        self._dtypes = [getattr(x, "dtype", torch.int64) for x in self._traced]

        devices = [
            x.device for x in [*tensors.values(), *self._traced] if isinstance(x, torch.Tensor)
        ]
        self._device = next((each for each in devices if each.type != "cpu"), torch.device("cpu"))
        self._current_stream: Callable[[], int] = (
            functools.partial(torch._C._cuda_getCurrentRawStream, self._device.index)
            if self._device.type == "cuda"
            else int
        )
        self._options = settled(options | {"device": str(self._device)})
        #: Whether the engine's outputs are the graph's, as they are.
        self._is_plain = (
            len(self._outputs) == len(self._results)
            and not any(self._orders)
            and all(getattr(x, "device", None) == self._device for x in self._traced)
        )

        sizes = [expression_of(size) for x in self._traced for size in getattr(x, "shape", ())]
        known = {symbol for size in self._sizes for symbol in size.free_symbols}
        self._depends_on_data = any(size.free_symbols - known for size in sizes)
        # Now, so that Dynamo guards whatever the conversion assumes of the sizes.
        self._converted = self._convert(module)

    def _is_known(self, size: Any) -> bool:
        return bool(size.node.expr.is_Number or size.node.expr in self._sizes)

    def _convert(self, traced_graph: torch.fx.GraphModule) -> Converted:
        places = self._inputs | {name: i for i, name in self._weights.items()}

        def run(module: Any, values: Sequence[Any]) -> list[Any]:
            given = dict(zip(places.values(), values, strict=True))

            def argument(i: int, traced: Any) -> Any:
                if i in given or not isinstance(traced, torch.SymInt):
                    return given.get(i, traced)
                if traced.node.expr.is_Number:
                    return int(traced)
                holder, axis = self._sizes[traced.node.expr]
                return given[holder].shape[axis]

            found = module(*(argument(i, x) for i, x in enumerate(self._values)))
            outputs = zip(self._outputs.values(), self._orders, strict=True)
            return [found[i].permute(order) if order else found[i] for i, order in outputs]

        inputs = {name: self._values[i] for name, i in places.items()}
        return convert(traced_graph, inputs, list(self._outputs), run)

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def _open(self, key: int, arguments: Sequence[Any]) -> _Instance:
        with self._lock:
            weights = [arguments[i] for i in self._weights]
            known = self._instances.get(key)
            if known is None or not known.watch.is_of(weights):
                named = {
                    name: x.detach().to("cpu", copy=True)
                    for name, x in zip(self._weights.values(), weights, strict=True)
                }
                options = to_core(self._converted.completed(self._options, named))
                known = self._instances[key] = _Instance(
                    self._converted.program.open(options), Watch(weights)
                )
            return known

    def __call__(self, arguments: list[Any]) -> list[Any]:
        # Dynamo gives every module of a class the same graph.
        key = sum(id(arguments[i]) for i in self._telling_weights)
        inputs = [self._as_input(arguments[i]) for i in self._inputs.values()]
        instance = self._instances.get(key) or self._open(key, arguments)
        while (outputs := self._run(instance, inputs, arguments)) is None:
            instance = self._open(key, arguments)
        return outputs if self._is_plain else self._as_traced(outputs)

    def _as_input(self, value: Any) -> Any:
        if type(value) is not torch.Tensor or value.device != self._device:
            value = torch.as_tensor(value, device=self._device)
        return value.contiguous()

    def _run(
        self, instance: _Instance, inputs: Sequence[Any], arguments: Sequence[Any]
    ) -> list[Any] | None:
        """None if the engine has other weights. That is found out while the GPU works."""
        stream = self._current_stream()
        buffers = dict(zip(self._inputs, map(_take, inputs), strict=True))
        execution = instance.idle.pop() if instance.idle else instance.engine.execution()
        key = tuple([x.shape for x in inputs])
        if key not in instance.shapes:
            instance.shapes[key] = self._output_shapes(execution, key)
        if (shapes := instance.shapes[key]) is None:
            found = instance.engine.run(buffers, stream, None)
            outputs = [torch.from_dlpack(found[name].__dlpack__()) for name in self._outputs]
        else:
            outputs = [
                torch.empty(shape, dtype=dtype, device=self._device)
                for shape, dtype in zip(shapes, self._dtypes, strict=True)
            ]
            buffers.update(zip(self._outputs, map(_take, outputs), strict=True))
            execution.try_enqueue(buffers, stream)
        is_current = instance.watch.is_of([arguments[i] for i in self._weights])
        execution.synchronize()
        instance.idle.append(execution)
        return outputs if is_current else None

    def _output_shapes(self, execution: _core.Execution, shapes: Sequence[Any]) -> list[Any] | None:
        if self._depends_on_data:
            return None
        execution.set_shapes(dict(zip(self._inputs, shapes, strict=True)))
        return list(map(execution.output_shape, self._outputs))

    def _as_traced(self, outputs: Sequence[Any]) -> list[Any]:
        results = list(self._results)
        for i, x, traced, order in zip(
            self._outputs.values(), outputs, self._traced, self._orders, strict=True
        ):
            if isinstance(traced, torch.Tensor):
                results[i] = (x.permute(inverse(order)) if order else x).to(traced.device)
            else:
                results[i] = x.item()
        return results


def _weight_names(module: torch.fx.GraphModule, example_inputs: Sequence[Any]) -> dict[int, str]:
    """The parameters and buffers among a graph's inputs, by position."""
    names: dict[int, str] = {}
    for i, node in enumerate(module.graph.find_nodes(op="placeholder")):
        source = getattr(node, "_dynamo_source", None)
        if source is not None and getattr(example_inputs[i], "_dynamo_static_input_type", None):
            path = module_path(source.name() if callable(source.name) else source.name)
            names[i] = path if path and path not in names.values() else node.name
    return names


def compile_graph(
    module: torch.fx.GraphModule,
    example_inputs: Sequence[Any],
    *,
    options: Options | None = None,
    mode: str | None = None,
) -> Callable[..., Any]:
    """`options` are those of `open_engine`."""
    if mode not in (None, "default"):
        raise Error(f"opweld has no mode {mode}; it always tunes, and replays CUDA graphs")
    names = _weight_names(module, example_inputs)

    def refuse_training(*_: Any) -> None:
        raise Error(
            "this call needs gradients, and an engine has none; call the model under "
            "torch.no_grad() or torch.inference_mode()"
        )

    def compile_functional(graph: torch.fx.GraphModule, inputs: Sequence[Any]) -> Any:
        results = graph.graph.output_node().all_input_nodes
        # What is left is arithmetic on Python's own numbers.
        if not any(isinstance(x.meta["val"], torch.Tensor) for x in results):
            return torch._functorch.aot_autograd.make_boxed_func(graph)
        facts = torch._guards.TracingContext.get().fw_metadata
        # A weight that the graph changes is an ordinary input.
        kept = [i for i in facts.static_input_indices if not facts.input_info[i].mutates_data]
        is_in_step = len(inputs) == len(example_inputs)
        weights = {i: names.get(i, f"weight_{i}") if is_in_step else f"weight_{i}" for i in kept}
        return _CompiledGraph(graph, weights, options or {})

    backend = aot_autograd(
        fw_compiler=refuse_training,
        inference_compiler=compile_functional,
        keep_inference_input_mutations=False,
    )
    with without_mutations(), written_out(module):
        compiled: Callable[..., Any] = backend(module, example_inputs)
    return compiled
