"""`torch.compile(module, backend="opweld")`."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch._dynamo.backends.common import aot_autograd
from torch._functorch.aot_autograd import make_boxed_func
from torch.utils._python_dispatch import is_traceable_wrapper_subclass

from opweld._core import Error
from opweld._options import Options
from opweld.torch._attention import written_out
from opweld.torch._compiled_graph import CompiledGraph
from opweld.torch._conversion import module_path
from opweld.torch._onnx import without_mutations


def _weight_names(module: torch.fx.GraphModule, example_inputs: Sequence[Any]) -> dict[int, str]:
    """The parameters and buffers among a graph's inputs, by position."""
    names: dict[int, str] = {}
    for i, node in enumerate(module.graph.find_nodes(op="placeholder")):
        source = getattr(node, "_dynamo_source", None)
        if source is not None and getattr(example_inputs[i], "_dynamo_static_input_type", None):
            path = module_path(source.name() if callable(source.name) else source.name)
            names[i] = path if path and path not in names.values() else node.name
    return names


def _refuse_training(*_: Any) -> None:
    raise Error(
        "this call needs gradients, and an engine has none; call the model under "
        "torch.no_grad() or torch.inference_mode()"
    )


def _has_plain_values(module: torch.fx.GraphModule) -> bool:
    """AOTAutograd takes lists and subclasses of tensors apart."""
    inputs = [node.meta.get("example_value") for node in module.graph.find_nodes(op="placeholder")]
    values = [node.meta.get("example_value") for node in module.graph.nodes]
    return all(isinstance(x, torch.Tensor | torch.SymInt) for x in inputs) and not any(
        map(is_traceable_wrapper_subclass, values)
    )


def _has_effects(facts: Any) -> bool:
    """Whether AOTAutograd has more to do than to return the functional graph's results."""
    return bool(
        facts.num_mutated_inp_runtime_indices
        or facts.num_outputs_aliased
        or facts.num_intermediate_bases
        or facts.tokens
        or facts.grad_enabled_mutation is not None
    )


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
    if options and (options.get("taps") or options.get("only")):
        raise Error("a compiled module keeps its results; for taps or only, use open_engine")
    names, count = _weight_names(module, example_inputs), len(example_inputs)
    is_plain = _has_plain_values(module)
    # AOTAutograd's wrappers take longer than the launch, so they are left out where they are idle.
    unwrapped: Callable[..., Any] | None = None

    def compile_functional(graph: torch.fx.GraphModule, inputs: Sequence[Any]) -> Any:
        nonlocal unwrapped
        results = graph.graph.output_node().all_input_nodes
        # What is left is arithmetic on Python's own numbers.
        if not any(isinstance(x.meta["val"], torch.Tensor) for x in results):
            return make_boxed_func(graph)
        facts = torch._guards.TracingContext.get().fw_metadata
        is_in_step = len(inputs) == count
        known = names if is_in_step else {}
        weights = {
            known.get(i, f"weight_{i}"): i
            for i in facts.static_input_indices
            # A weight that the graph changes is an ordinary input.
            if not facts.input_info[i].mutates_data
        }
        run = CompiledGraph(graph, weights, options or {}).run
        if is_plain and is_in_step and not _has_effects(facts):
            unwrapped = run
        return make_boxed_func(run)

    backend = aot_autograd(
        fw_compiler=_refuse_training,
        inference_compiler=compile_functional,
        keep_inference_input_mutations=False,
    )
    with without_mutations(), written_out(module):
        wrapped: Callable[..., Any] = backend(module, example_inputs)
    return unwrapped or wrapped
