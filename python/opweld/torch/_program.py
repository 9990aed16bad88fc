"""A program of `torch.export` as a model for engines."""

import contextlib
import dataclasses
import importlib.util
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch.export.graph_signature import InputKind, OutputKind
from torch.utils import _pytree as pytree

from opweld import _core
from opweld._core import Error
from opweld._model import StrPath
from opweld._options import Options, Samples, read_samples
from opweld.plugin._packing import ARCHITECTURES, building_pack
from opweld.plugin._triton import as_current_target
from opweld.torch._conversion import Converted, convert, quietly
from opweld.torch._onnx import without_mutations


def leaves_by_name(name: str, tree: Any) -> dict[str, Any]:
    """A leaf of a nested value is named after its path, as `batch_ids` or `levels_0`."""
    leaves: dict[str, Any] = {}
    for path, leaf in pytree.tree_flatten_with_path(tree)[0]:
        keys = [str(*dataclasses.astuple(entry)) for entry in path]
        if not name and not (keys and keys[0].isidentifier()):
            keys.insert(0, "output")
        leaves[_unused("_".join(filter(None, [name, *keys])), leaves)] = leaf
    return leaves


def _unused(name: str, taken: Any) -> str:
    return _unused(f"{name}_", taken) if name in taken else name


@dataclasses.dataclass(frozen=True)
class Interface:
    """How a call of the module relates to the engine's flat inputs and outputs."""

    parameters: Sequence[str]
    #: The inputs that are not tensors, and so were fixed by the export.
    fixed: Mapping[str, Any]
    results: pytree.TreeSpec
    #: For each leaf of the results: an output's name, or else the leaf itself in a list.
    leaves: Sequence[Any]
    #: For each input that the module changes, the output that has its new value.
    changed: Mapping[str, str]

    def flatten(self, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> dict[str, Any]:
        if len(arguments) > len(self.parameters):
            raise Error(
                f"{len(arguments)} arguments are too many for ({', '.join(self.parameters)})"
            )
        inputs: dict[str, Any] = {}
        for name, value in [*zip(self.parameters, arguments, strict=False), *keywords.items()]:
            inputs |= leaves_by_name(name, value)
        for name, value in self.fixed.items():
            if (given := inputs.pop(name, value)) is not value and (
                hasattr(given, "shape") or given != value
            ):
                raise Error(f"the export fixed {name} at {value!r}, but it is {given!r}")
        return {name: torch.tensor(x) if isinstance(x, int) else x for name, x in inputs.items()}

    def unflatten(self, inputs: Mapping[str, Any], outputs: Mapping[str, Any]) -> Any:
        for name, output in self.changed.items():
            inputs[name][...] = outputs[output]
        return self.results.unflatten(
            [outputs[x] if isinstance(x, str) else x[0] for x in self.leaves]
        )


@dataclasses.dataclass(frozen=True)
class Program:
    converted: Converted
    weights: Mapping[str, Any]
    interface: Interface
    #: The weights that are in the module's `state_dict`.
    state: Sequence[str]

    def completed(self, options: Options) -> _core.EngineOptions:
        return self.converted.completed(options, self.weights)

    def open(self, completed: _core.EngineOptions) -> _core.Engine:
        return self.converted.program.open(completed, self.state)

    def verify(self, samples: Samples, options: Options, tolerance: float | None) -> _core.Verdict:
        if isinstance(samples, Mapping):
            samples = self.interface.flatten((), samples)
        core = self.completed(options)
        return self.converted.program.verify(read_samples(samples), core, tolerance, self.state)

    def compare_layers(
        self,
        inputs: Samples,
        reference: dict[str, _core.Tensor],
        options: Options,
        tolerance: float | None,
    ) -> _core.LayerReport:
        if isinstance(inputs, Mapping):
            inputs = self.interface.flatten((), inputs)
        core = self.completed(options)
        return self.converted.program.compare_layers(
            read_samples(inputs), reference, core, tolerance
        )

    def export(
        self,
        path: Path,
        options: Options,
        pack: StrPath | None,
        architectures: Sequence[int] | None,
    ) -> list[Path]:
        kernels = self.converted.kernels
        library = Path(pack or path.with_name(f"lib{path.stem}_ops.so"))
        core = self.completed(options)
        if not kernels:
            return self.converted.program.export(path, core)
        if library.resolve() in (path.resolve(), Path(f"{path}.data").resolve()):
            raise Error(f"cannot write the pack to {library}: the model goes there")
        with building_pack(kernels, library, architectures or ARCHITECTURES):
            return [*self.converted.program.export(path, core), library]


def _load(path: Path) -> torch.export.ExportedProgram:
    try:
        with quietly(), path.open("rb") as file:
            return torch.export.load(file)
    except Exception as error:
        raise Error(f"PyTorch cannot read {path}: {error}") from error


def _functional(program: torch.export.ExportedProgram) -> torch.export.ExportedProgram:
    # To see what a Triton kernel writes, PyTorch asks for a GPU. Any gives the same answer.
    lacks_gpu = importlib.util.find_spec("triton") is not None and not torch.cuda.is_available()
    with (
        quietly(),
        without_mutations(),
        as_current_target(80) if lacks_gpu else contextlib.nullcontext(),
    ):
        return program.run_decompositions({}, decompose_custom_triton_ops=True)


def _parameters(program: torch.export.ExportedProgram, values: Sequence[Any]) -> dict[str, Any]:
    arguments, keywords = program.call_spec.in_spec.unflatten(values)
    names = program.module_call_graph[0].signature.forward_arg_names or []
    names = [*names, *(f"input_{i}" for i in range(len(names), len(arguments)))]
    return dict(zip(names, arguments, strict=False)) | dict(keywords)


def _is_computed(value: Any) -> bool:
    return isinstance(value, torch.Tensor | torch.SymInt)


def read_program(source: torch.export.ExportedProgram | Path) -> Program:
    original = _load(source) if isinstance(source, Path) else source
    program = _functional(original)
    nodes = program.graph.find_nodes(op="placeholder")
    specs = list(zip(program.graph_signature.input_specs, nodes, strict=True))
    given = [node for spec, node in specs if spec.kind == InputKind.USER_INPUT]
    parameters = _parameters(original, given)
    names: dict[torch.fx.Node, str] = {}
    for parameter, tree in parameters.items():
        for name, node in leaves_by_name(parameter, tree).items():
            if name in names.values():
                raise Error(f"two inputs would be called {name}; rename one")
            names[node] = name
    fixed = {names[node]: node.meta["val"] for node in given if not _is_computed(node.meta["val"])}

    weights = {}
    state = program.state_dict | program.constants
    for spec, node in specs:
        if spec.kind in (InputKind.CUSTOM_OBJ, InputKind.TOKEN):
            raise Error(f"an engine cannot hold {node.name}, a script object or a side effect")
        if node not in names:
            names[node] = _unused(spec.target, set(names.values()))
            weights[names[node]] = state[spec.target].detach()

    outputs: dict[str, int] = {}
    changed = {}
    returned = []
    taken = set(names.values())
    for position, spec in enumerate(program.graph_signature.output_specs):
        if spec.kind == OutputKind.USER_OUTPUT:
            returned.append(position)
        elif spec.kind == OutputKind.USER_INPUT_MUTATION:
            [name] = (names[node] for node in given if node.name == spec.target)
            changed[name] = _unused(f"{name}_changed", taken), position
        else:
            raise Error(
                f"the model changes {spec.target} as it runs, and an engine keeps no state; call "
                "eval() before the export, or make that tensor an input"
            )
    leaves: list[Any] = []
    results = program.graph.output_node().args[0]
    for name, position in leaves_by_name(
        "", program.call_spec.out_spec.unflatten(returned)
    ).items():
        if isinstance(results[position], torch.fx.Node):
            leaves.append(_unused(name, taken | outputs.keys()))
            outputs[leaves[-1]] = position
        else:
            leaves.append([results[position]])
    outputs |= dict(changed.values())

    inputs = {names[node]: node.meta["val"] for node in nodes if names[node] not in fixed}

    def run(module: Any, values: Sequence[Any]) -> list[Any]:
        known = dict(zip(inputs, values, strict=True)) | fixed
        found = module(*(known[names[node]] for node in nodes))
        return [found[position] for position in outputs.values()]

    interface = Interface(
        list(parameters),
        fixed,
        program.call_spec.out_spec,
        leaves,
        {name: output for name, (output, _) in changed.items()},
    )
    converted = convert(program.graph_module, inputs, list(outputs), run)
    return Program(converted, weights, interface, list(original.state_dict))
