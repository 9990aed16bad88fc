"""From a functional graph of ATen operators to ONNX in memory, through PyTorch's own exporter.

Every weight is an input of that model, so that the model is small and outlives the weights' values.
"""

import dataclasses
import logging
import operator
import re
import threading
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from onnxscript import ir
from torch import export
from torch._dispatch.python import enable_python_dispatcher
from torch.export import graph_signature as signatures
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils import _pytree as pytree

from opweld import _core
from opweld._core import Error
from opweld._options import Options, to_core
from opweld._pack import Pack
from opweld.plugin._registry import Plugin
from opweld.torch import _kernels
from opweld.torch._kernels import Described, KernelCall, expression_of
from opweld.torch._layouts import as_stored, from_stored
from opweld.torch._registry import registered_operators

Range = tuple[list[int], list[int], list[int]]

_UNBOUNDED = 2**63 - 1
#: A larger bound comes from the width of some integer. Memory is not planned for it.
_LARGEST_BOUND = 2**20
_SIZES_INPUT = "traced_sizes"
#: PyTorch's tracing is not safe from several threads.
_lock = threading.RLock()


@dataclasses.dataclass(frozen=True)
class Converted:
    program: _core.Program
    #: For each input with free axes: their symbols, and its range.
    ranges: Mapping[str, tuple[set[Any], Range]]
    constants: Mapping[str, Any]
    kernels: Sequence[Plugin]

    def open(self, options: Options, weights: Mapping[str, Any]) -> _core.Engine:
        return self.program.open(self.completed(options, weights))

    def completed(self, options: Options, weights: Mapping[str, Any]) -> _core.EngineOptions:
        """With the weights, the operators, and the ranges that the settled options lack."""
        given: Any = options
        shapes = given.get("shapes", {})
        stated = set().union(*(self.ranges[name][0] for name in shapes if name in self.ranges))
        own = {
            name: bounds for name, (symbols, bounds) in self.ranges.items() if not symbols & stated
        }
        packs = [*registered_operators(), _kernels.pack_of(self.kernels)]
        completed: Options = given | {
            "shapes": own | shapes,
            "constants": {**self.constants, **weights, **given.get("constants", {})},
            "packs": [*given["packs"], *map(Pack, packs)],
        }
        return to_core(completed)


def _range_of(size: Any) -> tuple[int, int, int]:
    if expression_of(size).is_Number:
        return int(size), int(size), int(size)
    bounds = size.node.shape_env.bound_sympy(size.node.expr)
    # PyTorch traces as if every size were at least 2, but takes smaller ones.
    least = int(bounds.lower) if bounds.lower > 2 else int(bool(bounds.lower > 0))
    most = int(bounds.upper) if bounds.upper <= _LARGEST_BOUND else _UNBOUNDED
    return least, size.node.hint or max(least, 1), most


def _ranges(inputs: Mapping[str, Any]) -> dict[str, tuple[set[Any], Range]]:
    ranges = {}
    for name, value in inputs.items():
        sizes = getattr(value, "shape", ())
        if symbols := set().union(*(expression_of(size).free_symbols for size in sizes)):
            least, typical, most = map(list, zip(*map(_range_of, sizes), strict=True))
            ranges[name] = symbols, (least, typical, most)
    return ranges


def module_path(source: str) -> str:
    """`encoder.0` for Dynamo's `L['self']._modules['encoder']._modules['0']`."""
    inner = re.sub(r"^[LG]\['\w+'\]|\._(modules|parameters|buffers)\b", "", source)
    return re.sub(r"\['?([^\]']*)'?\]", r".\1", inner).strip(".")


class _Retracer(torch.fx.Interpreter):  # type: ignore[misc]
    """Runs a graph on fake tensors, with a `launch` in place of each Triton kernel."""

    def __init__(self, module: torch.fx.GraphModule) -> None:
        super().__init__(module)
        self.extra_traceback = False
        self.kernels: dict[str, Plugin] = {}
        self._sizes: dict[Any, Any] = {}

    def run_node(self, node: torch.fx.Node) -> Any:
        stack = node.meta.get("nn_module_stack", {})
        node.meta["nn_module_stack"] = {
            key: (module_path(path), kind) for key, (path, kind) in stack.items()
        }
        if getattr(node.target, "__name__", "") == "triton_kernel_wrapper_functional":
            with self._set_current_node(node):
                return self._launch(node)
        result = super().run_node(node)
        for size in getattr(result, "shape", [result]):
            if isinstance(size, torch.SymInt):
                self._sizes.setdefault(size.node.expr, size)
        return result

    def call_function(self, target: Any, arguments: Any, keywords: Any) -> Any:
        # The exporter has no form for this.
        if target is torch.sym_sum:
            return sum(pytree.tree_leaves(arguments))
        # An engine's own softmax gives zeros for a row that is all minus infinity.
        if target is torch.ops.aten._safe_softmax.default:
            target = torch.ops.aten.softmax.int
        return super().call_function(target, arguments, keywords)

    def _launch(self, node: torch.fx.Node) -> dict[str, Any]:
        from torch._higher_order_ops.triton_kernel_wrap import kernel_side_table

        call = self.fetch_args_kwargs_from_env(node)[1]
        kernel = kernel_side_table.get_kernel(call["kernel_idx"])
        if call["tma_descriptor_metadata"]:
            raise Error(f"{kernel.fn} takes a descriptor from the host; make it in the kernel")
        arguments = kernel_side_table.get_constant_args(call["constant_args_idx"]) | call["kwargs"]
        # The kernel was given the strides that the tensors had when it was first traced.
        traced = {
            name: source.meta["val"]
            for name, source in node.kwargs["kwargs"].items()
            if isinstance(arguments[name], torch.Tensor)
        }
        stored = {name: as_stored(arguments[name], like) for name, like in traced.items()}
        outputs = {name: stored[name] for name in call["tensors_to_clone"]}
        inputs = {
            name: tensor
            for name, tensor in stored.items()
            if name not in outputs or not _is_uninitialised(node.kwargs["kwargs"][name])
        }
        if not outputs:
            return {}

        def described() -> KernelCall:
            numbers = {name: value for name, value in arguments.items() if name not in stored}
            symbolic = torch.SymInt | torch.SymFloat | torch.SymBool
            settings, grids = pytree.tree_map_only(
                symbolic, expression_of, (numbers, list(call["grid"]))
            )
            read, written = (
                {name: Described.of(x) for name, x in side.items()} for side in (inputs, outputs)
            )
            return KernelCall(kernel, read, written, settings, grids)

        # An empty tensor brings the sizes that no input has.
        if (unknown := described().unknown_symbols()) or not inputs:
            sizes = [self._sizes[symbol] for symbol in unknown]
            inputs[_SIZES_INPUT] = next(iter(outputs.values())).new_zeros([*sizes, 0])
        declared = described().declare()
        self.kernels.setdefault(declared.plugin_id, declared)
        results = _kernels.launch(
            list(inputs.values()), list(outputs.values()), declared.plugin_id.partition("::")[2]
        )
        return {
            name: from_stored(x, arguments[name], traced[name])
            for name, x in zip(outputs, results, strict=True)
        }


def _is_uninitialised(node: torch.fx.Node) -> bool:
    return re.match(r"aten\.(new_)?empty", str(node.target)) is not None


def _lift_constants(module: torch.fx.GraphModule) -> dict[str, Any]:
    """Makes its tensors the last inputs."""
    constants = {}
    graph = module.graph
    start = next(node for node in graph.nodes if node.op != "placeholder")
    for node in graph.find_nodes(op="get_attr"):
        value = operator.attrgetter(node.target)(module)
        if isinstance(value, torch.Tensor):
            with graph.inserting_before(start):
                lifted = graph.placeholder(node.name)
            lifted.meta["val"] = node.meta["val"]
            constants[lifted.name] = value
            node.replace_all_uses_with(lifted)
    return constants


def _as_program(module: torch.fx.GraphModule) -> export.ExportedProgram:
    def argument(node: torch.fx.Node) -> Any:
        is_tensor = isinstance(node.meta["val"], torch.Tensor)
        return (signatures.TensorArgument if is_tensor else signatures.SymIntArgument)(node.name)

    module.graph.eliminate_dead_code()
    module.graph.set_codegen(torch.fx.graph.CodeGen())
    module.recompile()
    inputs = module.graph.find_nodes(op="placeholder")
    outputs = module.graph.output_node().args[0]
    signature = signatures.ExportGraphSignature(
        [signatures.InputSpec(signatures.InputKind.USER_INPUT, argument(x), None) for x in inputs],
        [
            signatures.OutputSpec(signatures.OutputKind.USER_OUTPUT, argument(x), None)
            for x in outputs
        ],
    )
    trees = (
        pytree.tree_structure(((0,) * len(inputs), {})),
        pytree.tree_structure((0,) * len(outputs)),
    )
    calls = [export.ModuleCallEntry("", export.ModuleCallSignature([], [], *trees))]
    return export.ExportedProgram(module, module.graph, signature, {}, {}, calls)


@contextmanager
def quietly() -> Iterator[None]:
    """The exporter warns of its own internals, and of packages that the model does not use."""
    logger = logging.getLogger("torch.onnx")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logger.setLevel(level)


def _axis_names(shape_env: Any) -> dict[str, str]:
    """For each symbol, such as `s77`, the name of its `torch.export.Dim`. A .pt2 file has none."""
    return {
        str(shape_env.source_to_var[source]): name
        for source, name in shape_env.source_name_to_debug_name.items()
        if source in shape_env.source_to_var and name.isidentifier()
    }


def _rename_axes(value: ir.Value, names: Mapping[str, str]) -> None:
    def renamed(extent: Any) -> Any:
        if isinstance(extent, int) or extent.value is None:
            return extent
        return re.sub(r"\w+", lambda word: names.get(word[0], word[0]), extent.value)

    if value.shape is not None:
        value.shape = ir.Shape(list(map(renamed, value.shape)))


def _to_onnx(
    module: torch.fx.GraphModule,
    inputs: Sequence[str],
    outputs: Sequence[str],
    axis_names: Mapping[str, str],
) -> bytes:
    table = {torch.ops.opweld.launch.default: _kernels.add_launch_node}
    try:
        exported = torch.onnx.export(
            _as_program(module),
            dynamo=True,
            optimize=False,
            verbose=False,
            custom_translation_table=table,
        )
    except torch.onnx.OnnxExporterError as error:
        cause: BaseException = error
        while cause.__cause__ is not None:
            cause = cause.__cause__
        raise Error(f"PyTorch's ONNX exporter cannot take the model: {cause}") from error
    graph = exported.model.graph
    # The exporter may give one value as several outputs, or an input as one.
    for i, value in enumerate(graph.outputs):
        copy = ir.Node("", "Identity", [value])
        graph.append(copy)
        graph.outputs[i] = copy.outputs[0]
    ports = dict(zip([*graph.inputs, *graph.outputs], [*inputs, *outputs], strict=True))
    names = set(ports.values())
    for node in graph.all_nodes():
        for value in node.outputs:
            if value.name in names:
                value.name += "#"
    for value, name in ports.items():
        value.name = name
        _rename_axes(value, axis_names)
    return bytes(exported.model_proto.SerializeToString())


def convert(
    module: torch.fx.GraphModule, inputs: Mapping[str, Any], outputs: Sequence[str], run: Any
) -> Converted:
    """`inputs` are fake tensors and symbolic integers.

    `run(module, values)` gives the outputs for them, by calling `module` with its own arguments.
    """
    retracer = _Retracer(module)
    mode = torch._guards.detect_fake_mode([node.meta.get("val") for node in module.graph.nodes])
    with _lock, quietly(), torch.inference_mode(False), torch.no_grad():
        with mode, enable_python_dispatcher(), torch.fx.traceback.preserve_node_meta():
            trace = make_fx(lambda *values: tuple(run(retracer.run, values)), pre_dispatch=True)
            retraced = trace(*inputs.values())
        constants = _lift_constants(retraced)
        axis_names = _axis_names(mode.shape_env) if mode.shape_env else {}
        onnx = _to_onnx(retraced, [*inputs, *constants], outputs, axis_names)
    return Converted(
        _core.Program(onnx), _ranges(inputs), constants, list(retracer.kernels.values())
    )
