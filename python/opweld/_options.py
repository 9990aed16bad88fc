"""The keywords of `open_engine`, `export_onnx`, `verify` and `compare_layers`."""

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
    """None stands for the default. A key of `replace`, `keep` or `ranges` is a glob for layers."""

    device: str | None
    precision: str | None
    #: `(min, opt, max)`, one fixed shape, or text such as `"1x1:8x128:64x512"`.
    shapes: Mapping[str, str | Shape | tuple[Shape, Shape, Shape]] | None
    #: Inputs of an ONNX file that always have these values.
    constants: Mapping[str, Array] | None
    packs: Iterable[AnyPack] | None
    tf32: bool
    skip_padding: bool
    rebuild: bool
    #: These two join the key.
    name: str
    graph_version: str | int
    #: The `(dtype, shape)` that the caller relies on, with -1 for any extent.
    inputs: Expected | None
    outputs: Expected | None
    #: Names or globs of inner tensors, which become outputs too.
    taps: str | Iterable[str] | None
    #: Names or globs of the outputs or inner tensors to give, in place of the model's outputs.
    only: str | Iterable[str] | None
    #: An operator, or `(operator, attributes)`.
    replace: Mapping[str, Any] | None
    #: A precision.
    keep: Mapping[str, str] | None
    calibration: Samples | None
    #: The largest magnitude of a product's input.
    ranges: Mapping[str, float] | None
    backend: str | None
    #: These three are TensorRT's.
    workspace_bytes: int
    optimization_level: int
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
    """Of options that are settled."""
    given: Any = options
    core = _core.EngineOptions()
    core.device, core.name = given.get("device", "auto"), given.get("name", "")
    core.tf32, core.rebuild = given.get("tf32", False), given.get("rebuild", False)
    core.skip_padding = given.get("skip_padding", False)
    core.graph_version = str(given.get("graph_version", ""))
    core.packs = [pack._core for pack in given["packs"]]
    core.taps, core.only = given.get("taps", []), given.get("only", [])
    core.calibration = read_samples(given.get("calibration", {}))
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
