"""The options of an engine, checked and converted for the library."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypedDict

from opweld import _core
from opweld._arrays import Array
from opweld._core import Error, Tensor
from opweld._model import StrPath, named_tensors, portable
from opweld._pack import AnyPack, as_pack

Shape = Sequence[int]
Expected = Mapping[str, tuple[str | None, Shape | None]]
#: Inputs by name, with the samples along their first axis, or a safetensors file of them.
Samples = StrPath | Mapping[str, Array]


class Options(TypedDict, total=False):
    """The keywords of `open_engine`, `export_onnx`, `verify` and `compare_layers`.

    None stands for the default. A key of `replace`, `keep` or `ranges` is a glob for layers.
    """

    #: "auto" (the default), "cpu", "cuda" or "cuda:N".
    device: str | None
    #: "fp32", "fp16", "bf16", "int8", "fp8" or "auto". The default is the types that the model
    #: states.
    precision: str | None
    #: For each input: `(min, opt, max)`, one fixed shape, or text such as `"1x1:8x128:64x512"`.
    shapes: Mapping[str, str | Shape | tuple[Shape, Shape, Shape]] | None
    #: Fixed values for some inputs of an ONNX file. The engine then does not have those inputs.
    constants: Mapping[str, Array] | None
    #: The packs whose operators an ONNX file or an engine file needs.
    packs: Iterable[AnyPack] | None
    #: Lets f32 GEMMs on a GPU use TF32, which has 10 bits of mantissa.
    tf32: bool
    #: Skips the tokens that attention's mask marks as padding. The outputs hold zeros for them.
    skip_padding: bool
    #: Builds and tunes even if the cache has the engine.
    rebuild: bool
    #: A label that becomes part of the cache key. An engine file must have it, if it is given.
    name: str
    #: A second label, for the version of a graph function or a network.
    graph_version: str | int
    #: Opening fails unless these inputs have this `(dtype, shape)`, with -1 for any extent.
    inputs: Expected | None
    #: The same for outputs.
    outputs: Expected | None
    #: Names or globs of inner tensors, which become outputs too.
    taps: str | Iterable[str] | None
    #: Names or globs of the outputs or inner tensors to give, in place of the model's outputs.
    only: str | Iterable[str] | None
    #: What to put in each matching layer's place: an operator, or `(operator, attributes)`.
    replace: Mapping[str, Any] | None
    #: A precision of their own for the matching layers.
    keep: Mapping[str, str] | None
    #: For int8, fp8 and auto: sample inputs along their first axis, or a safetensors file of them.
    calibration: Samples | None
    #: The relative L2 error from fp32 that `precision="auto"` may have, or that the gate allows.
    tolerance: float | None
    #: The largest magnitude of a GEMM's input, for int8 and fp8.
    ranges: Mapping[str, float] | None
    #: "native" or "tensorrt".
    backend: str | None
    #: For TensorRT: the most scratch memory that its builder may plan for.
    workspace_bytes: int
    #: For TensorRT: from 0, the quickest build, to 5. The default is 3.
    optimization_level: int
    #: For TensorRT: plugin libraries that are not packs.
    plugins: Iterable[StrPath] | None


def settled(options: Options) -> Options:
    """A copy that can be used again, and from any working folder."""
    if unknown := options.keys() - Options.__optional_keys__:
        raise TypeError(
            f"{min(unknown)} is not an option; they are {', '.join(Options.__annotations__)}"
        )
    copy: Any = {
        name: dict(value) if isinstance(value, Mapping) else value
        for name, value in options.items()
        if value is not None
    }
    for name in ("shapes", "constants", "replace", "keep", "ranges"):
        given = copy.get(name, {})
        if not isinstance(given, dict) or any(value is None for value in given.values()):
            raise Error(f"{name} must be a dict that gives each name a value, not {copy[name]!r}")
    for name in {"taps", "only"} & copy.keys():
        globs = copy[name]
        is_list = isinstance(globs, Iterable) and not isinstance(globs, str)
        copy[name] = list(globs) if is_list else [globs]
        if not all(isinstance(glob, str) for glob in copy[name]):
            raise Error(f"{name} must be a name or a list of names, not {globs!r}")
    copy["packs"] = list(map(as_pack, copy.get("packs", ())))
    copy["plugins"] = list(map(portable, copy.get("plugins", ())))
    if not isinstance(copy.get("calibration", {}), Mapping):
        copy["calibration"] = portable(copy["calibration"])
    result: Options = copy
    return result


def read_samples(samples: Samples) -> dict[str, Tensor]:
    if isinstance(samples, Mapping):
        return named_tensors(samples)
    return dict(_core.read_weights(samples).tensors)


def to_core(options: Options) -> _core.EngineOptions:
    """Converts options that have been through `settled`."""
    given: Any = options
    core = _core.EngineOptions()
    core.device, core.name = given.get("device", "auto"), given.get("name", "")
    core.tf32, core.rebuild = given.get("tf32", False), given.get("rebuild", False)
    core.skip_padding = given.get("skip_padding", False)
    core.graph_version = str(given.get("graph_version", ""))
    core.packs = [pack._core for pack in given["packs"]]
    core.taps, core.only = given.get("taps", []), given.get("only", [])
    core.calibration = read_samples(given.get("calibration", {}))
    core.tolerance = given.get("tolerance")
    core.constants = named_tensors(given.get("constants", {}))
    core.expect(given.get("inputs", {}), given.get("outputs", {}))
    core.set_tensorrt(
        given.get("workspace_bytes", 0), given.get("optimization_level", 3), given["plugins"]
    )
    if "precision" in given:
        core.set_precision(given["precision"])
    if "backend" in given:
        core.set_backend(given["backend"])
    for name, shape_range in given.get("shapes", {}).items():
        core.set_range(name, shape_range)
    for layers, precision in given.get("keep", {}).items():
        core.keep(layers, precision)
    for layers, largest in given.get("ranges", {}).items():
        core.add_range(layers, largest)
    for layers, replacement in given.get("replace", {}).items():
        operator, attributes = replacement if isinstance(replacement, tuple) else (replacement, {})
        if not hasattr(operator, "_for_layers"):
            raise Error(f"{layers} must be replaced by an operator, not {operator!r}")
        core.replace(layers, operator._for_layers(attributes), dict(attributes))
    return core
