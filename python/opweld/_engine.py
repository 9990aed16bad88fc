"""Opening and running engines."""

import functools
import importlib.util
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias, Unpack

from opweld import _core
from opweld._arrays import Array, Exchange
from opweld._core import Error, Graph, Tensor, TensorSpec, Verdict, Weights
from opweld._model import StrPath, locate, named_tensors, portable
from opweld._options import Options, Samples, Shape, read_samples, settled, to_core
from opweld._pack import shape_array
from opweld._pickling import require_same
from opweld._tensorrt import Network

if TYPE_CHECKING:
    from torch.export import ExportedProgram

    from opweld.torch._program import Interface, Program

AnyModel: TypeAlias = "StrPath | Callable[[Graph], None] | ExportedProgram"
AnyWeights = StrPath | Weights | Mapping[str, Array] | None


def _take(
    arrays: Mapping[str, Array], shape_inputs: frozenset[str]
) -> tuple[Exchange, dict[str, Tensor]]:
    given = {name: array for name, array in arrays.items() if array is not None}
    exchange = Exchange(array for name, array in given.items() if name not in shape_inputs)
    return exchange, {
        name: exchange.take(name, shape_array(array) if name in shape_inputs else array)
        for name, array in given.items()
    }


class Execution:
    """The memory and state for one run at a time, on the caller's own buffers."""

    def __init__(self, core: _core.Execution, shape_inputs: frozenset[str]) -> None:
        self._core = core
        self._shape_inputs = shape_inputs

    def set_shapes(self, /, **shapes: Shape) -> None:
        """Sets the inputs' shapes. If it raises, the shapes are unchanged."""
        self._core.set_shapes(shapes)

    def output_shape(self, name: str) -> tuple[int, ...]:
        """An output's shape for the current input shapes. A data-dependent extent is its upper
        bound until `synchronize`."""
        return self._core.output_shape(name)

    def enqueue(self, buffers: Mapping[str, Array], stream: int | None = None) -> None:
        """Starts a run on dense inputs and outputs that are on the engine's device.

        Without `stream`, it uses the current stream of the arrays' library. The call is cheapest
        with a dict of buffers that have already been through `as_tensor`.
        """
        if self._core.try_enqueue(buffers, stream or 0):
            return
        if not isinstance(buffers, Mapping):
            raise Error(f"enqueue takes a mapping of names to arrays, not {type(buffers).__name__}")
        exchange, tensors = _take(buffers, self._shape_inputs)
        if not self._core.try_enqueue(tensors, exchange.stream if stream is None else stream):
            raise Error(f"the names of buffers must be text, but are {list(buffers)}")

    def synchronize(self) -> None:
        """Waits for the last `enqueue`, and raises any fault that it found."""
        self._core.synchronize()


class Engine:
    """A tuned graph with its weights. It is immutable, and threads may share it.

    It pickles as the arguments that opened it, and is opened again from them through the cache.
    Unpickling raises if they now give another model.
    """

    def __init__(self, core: _core.Engine, reopen: Callable[[], "Engine"]) -> None:
        self._core = core
        self._reopen = reopen
        self._shape_inputs = frozenset(spec.name for spec in core.inputs if spec.is_shape)
        self.inputs: list[TensorSpec] = core.inputs
        self.outputs: list[TensorSpec] = core.outputs
        #: As "cpu" or "cuda:0".
        self.device: str = core.device
        #: The model of the device.
        self.device_name: str = core.device_name
        self.precision: str = core.precision
        #: The layers with a precision of their own, as the option `keep` takes them.
        self.keep: dict[str, str] = dict(core.kept)
        self.backend: str = core.backend
        #: Its cache key: a digest of everything that went into it.
        self.key: str = core.key
        #: Whether opening it had to build it or, for other weights, to tune or compile any step.
        self.was_built: bool = core.was_built
        #: Why its runs cannot be recorded in a CUDA graph; empty if they can.
        self.capture_obstacle: str = core.capture_obstacle

    def run(self, /, **inputs: Array) -> dict[str, Array]:
        """Runs to the end, and returns the outputs as the same type of array as the inputs. If all
        the inputs are on the host, so are the outputs."""
        exchange, tensors = _take(inputs, self._shape_inputs)
        outputs = self._core.run(tensors, exchange.stream, exchange.allocate)
        return {spec.name: exchange.give(outputs[spec.name], "an engine") for spec in self.outputs}

    def execution(self) -> Execution:
        """A new execution, with memory of its own."""
        return Execution(self._core.execution(), self._shape_inputs)

    def save(self, path: StrPath) -> None:
        """Writes the engine file, complete or not at all."""
        self._core.save(path)

    def steps(self) -> str:
        """A line for each step: its name, operator, tactic and result, and any epilogue."""
        return self._core.steps()

    def _by_port(self, inputs: dict[str, Any]) -> dict[str, Array]:
        return inputs

    def __reduce__(self) -> tuple[Any, ...]:
        return self._reopen, (), self._core.model

    def __setstate__(self, model: Mapping[str, str]) -> None:
        require_same("the engine's model", model, self._core.model)

    def __repr__(self) -> str:
        return f"<opweld.Engine {self.precision} on {self.device}: {self.inputs} -> {self.outputs}>"


class ProgramEngine(Engine):
    """The engine of a PyTorch program. It can be called as the module was."""

    def __init__(
        self, core: _core.Engine, reopen: Callable[[], Engine], interface: "Interface"
    ) -> None:
        super().__init__(core, reopen)
        self._interface = interface
        given = {spec.name for spec in self.outputs}
        needed = [*interface.leaves, *interface.changed.values()]
        self._lacking = [name for name in needed if isinstance(name, str) and name not in given]

    def run(self, /, **inputs: Any) -> dict[str, Array]:
        """A nested input may be given whole, or by the names of its leaves."""
        return super().run(**self._by_port(inputs))

    def _by_port(self, inputs: dict[str, Any]) -> dict[str, Array]:
        return self._interface.flatten((), inputs)

    def __call__(self, /, *arguments: Any, **keywords: Any) -> Any:
        if self._lacking:
            raise Error(f"the engine lacks {self._lacking[0]}, which the module gives; use run")
        inputs = self._interface.flatten(arguments, keywords)
        return self._interface.unflatten(inputs, super().run(**inputs))


def open_engine(
    model: "AnyModel | Network",
    *,
    weights: AnyWeights = None,
    **options: Unpack[Options],
) -> Engine:
    """The engine for a model: a program of `torch.export` or its `.pt2` file, an ONNX file, a
    Hugging Face folder or id, an engine file or a graph function. The engine of a PyTorch program
    can also be called as the module was.

    It comes from the cache, or else is built, tuned and stored there. With `backend="tensorrt"`,
    the model may be an `opweld.tensorrt.Network` too.

    For a graph function, `weights` are the weights that it reads. For any other model they replace
    its own, or are a LoRA adapter to merge into them; an engine file then keeps its tactics and
    kernels.
    """
    options = settled(options)
    if isinstance(weights, str | os.PathLike):
        weights = portable(weights)
    elif isinstance(weights, Mapping):
        weights = _weights(weights)
    if program := _program(model):
        core = program.open(_with_weights(program.completed(options), weights))
        source = portable(model) if isinstance(model, str | os.PathLike) else model
        options["rebuild"] = False
        return ProgramEngine(
            core,
            functools.partial(open_engine, source, weights=weights, **options),
            program.interface,
        )
    if isinstance(model, Network):
        # Its function is handed the weights, so they are not merely mapped.
        owned = _core.read_weights(weights) if isinstance(weights, str | os.PathLike) else weights
        core = model._open(_weights(owned), to_core(options))
    elif callable(model):
        core = _core.open_function(model, _weights(weights), to_core(options))
    else:
        core = _core.open_path(locate(model), _with_weights(to_core(options), weights))
        model = portable(model)
    options["rebuild"] = False
    return Engine(core, functools.partial(open_engine, model, weights=weights, **options))


def export_onnx(
    model: AnyModel,
    path: StrPath,
    *,
    pack: StrPath | None = None,
    architectures: Sequence[int] | None = None,
    weights: AnyWeights = None,
    **options: Unpack[Options],
) -> list[Path]:
    """Writes what `open_engine` takes as ONNX, and returns the files written.

    Large weights go to `path` + `.data`. A pack's operator becomes a node in the pack's domain.
    A PyTorch program's Triton kernels are built into `pack`, by default `libNAME_ops.so` beside
    `NAME.onnx`, for `architectures` such as `[80, 90]`.
    """
    if program := _program(model, weights):
        return program.export(Path(path), settled(options), pack, architectures)
    if pack is not None or architectures is not None:
        raise Error("pack and architectures are for the Triton kernels of a PyTorch program")
    if callable(model):
        return _core.export_function(model, _weights(weights), path, to_core(settled(options)))
    return _core.export_path(locate(model), path, _with_weights(to_core(settled(options)), weights))


def verify(
    model: AnyModel,
    samples: Samples,
    *,
    weights: AnyWeights = None,
    **options: Unpack[Options],
) -> Verdict:
    """The quality gate: opens the engine, and compares it with fp32 on sample inputs.

    The tolerance is a relative L2 error. Its default depends on the precision.
    """
    tolerance = options.pop("tolerance", None)
    if program := _program(model, weights):
        return program.verify(samples, settled(options), tolerance)
    inputs, options = read_samples(samples), settled(options)
    if callable(model):
        return _core.verify_function(model, _weights(weights), inputs, to_core(options), tolerance)
    return _core.verify_path(
        locate(model), inputs, _with_weights(to_core(options), weights), tolerance
    )


def _program(model: Any, weights: AnyWeights = None) -> "Program | None":
    torch = sys.modules.get("torch")
    if torch and isinstance(model, torch.nn.Module):
        raise Error(
            f"{type(model).__name__} must be exported first, with example inputs:\n"
            "  opweld.open_engine(torch.export.export(module.eval(), (example,)))"
        )
    is_file = isinstance(model, str | os.PathLike) and Path(model).suffix == ".pt2"
    if not is_file and not (torch and isinstance(model, torch.export.ExportedProgram)):
        return None
    if weights is not None:
        raise Error("only open_engine gives a PyTorch program other weights")
    if missing := [name for name in ("torch", "onnxscript") if not importlib.util.find_spec(name)]:
        raise Error(f"a PyTorch program needs {missing[0]}; pip install 'opweld[torch]'")
    from opweld.torch._program import read_program

    return read_program(Path(model) if is_file else model)


def _weights(weights: AnyWeights) -> Weights:
    if weights is None or isinstance(weights, Mapping):
        return Weights(named_tensors(weights or {}))
    return weights if isinstance(weights, Weights) else _core.map_weights(portable(weights))


def _with_weights(core: _core.EngineOptions, weights: AnyWeights) -> _core.EngineOptions:
    """For a model that has weights of its own."""
    if isinstance(weights, str | os.PathLike):
        core.set_weights(locate(weights, with_base=False))
    elif weights is not None:
        core.set_weights(_weights(weights))
    return core
