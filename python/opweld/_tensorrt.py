"""What opweld does through TensorRT's Python API."""

import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from opweld import _core
from opweld._core import Error, Weights

_MODULES = ("tensorrt", "tensorrt_bindings", "tensorrt_lean", "tensorrt_lean_bindings")
_TYPES = {"FLOAT": "f32", "HALF": "f16", "BF16": "bf16", "FP8": "f8e4m3"}
_WAITING_LAYERS = ("NON_ZERO", "NMS", "TRIP_LIMIT", "CONDITION")
Port = tuple[str, str, Sequence[int], bool]


def modules() -> Iterator[Any]:
    return (sys.modules[name] for name in _MODULES if hasattr(sys.modules.get(name), "ILogger"))


def is_loaded() -> bool:
    return any(modules())


def _tensorrt() -> Any:
    if is_loaded():
        return next(modules())
    try:
        import tensorrt
    except ImportError:
        raise Error("TensorRT's Python module is missing; pip install tensorrt-cu13") from None
    return tensorrt


def is_tensor(value: object) -> bool:
    return type(value).__name__ == "ITensor"


def add_creator(op: _core.Operator) -> None:
    bindings = sys.modules[_tensorrt().ILogger.__module__].__file__
    _core.add_plugin(str(bindings), op)


def layer_of(
    op: _core.Operator, given: Sequence[tuple[str, str, Any]], attributes: Mapping[str, Any]
) -> tuple[list[Any], list[Any], Any]:
    """The inputs, the shape inputs and the plugin, as `network.add_plugin` takes them."""
    trt = _tensorrt()
    for name, kind, value in given:
        if not is_tensor(value) and (value is not None or kind != "optional"):
            raise Error(
                f"{op.name}: {name} must be one of the network's tensors too, not {value!r:.80}"
            )
    omitted = [i for i, (_, _, value) in enumerate(given) if value is None]
    values: dict[str, Any] = _core.node_attributes(
        op, dict(attributes), omitted, len(given), aliases=True
    )

    add_creator(op)
    space, _, name = op.name.partition("::")
    creator = trt.get_plugin_registry().get_creator(name, str(op.version), space)
    # A field does not own its data.
    arrays = {
        field.name: np.frombuffer(value + b"\0", "uint8")
        if isinstance(value := values[field.name], bytes)
        else np.atleast_1d(value)
        for field in creator.field_names
        if field.name in values
    }
    kinds = {
        "u": trt.PluginFieldType.CHAR,
        "i": trt.PluginFieldType.INT64,
        "f": trt.PluginFieldType.FLOAT64,
    }
    fields = [trt.PluginField(key, array, kinds[array.dtype.kind]) for key, array in arrays.items()]
    plugin = creator.create_plugin(name, trt.PluginFieldCollection(fields), trt.TensorRTPhase.BUILD)
    if plugin is None:
        raise Error(f"{op.name}: TensorRT could not create the plugin; its log says why")
    placeholder = next(value for _, _, value in given if value is not None)
    tensors = [
        placeholder if value is None else value for _, kind, value in given if kind != "shape"
    ]
    return tensors, [value for _, kind, value in given if kind == "shape"], plugin


@dataclass(frozen=True)
class Network:
    """A model for `open_engine`: `fill(network, weights)` adds inputs, layers and outputs to a
    strongly typed `INetworkDefinition`. It runs only if the cache lacks the engine, so
    `graph_version` must be given, and changed whenever the function is."""

    fill: Callable[[Any, Weights], None]

    def _build(
        self,
        trt: Any,
        weights: Weights,
        range_of: Callable[[Port], Sequence[Sequence[int]]],
        workspace_bytes: int,
        level: int,
        tf32: bool,
    ) -> tuple[_core.Tensor, list[Port], list[Port], bool]:
        builder = trt.Builder(logger := _logger(trt))
        flag = getattr(trt.NetworkDefinitionCreationFlag, "STRONGLY_TYPED", None)
        network = builder.create_network(0 if flag is None else 1 << int(flag))
        self.fill(network, weights)
        inputs = [_port(network.get_input(i)) for i in range(network.num_inputs)]
        outputs = [_port(network.get_output(i)) for i in range(network.num_outputs)]

        config = builder.create_builder_config()
        config.builder_optimization_level = level
        config.set_preview_feature(trt.PreviewFeature.ALIASED_PLUGIN_IO_10_03, True)
        if not tf32:
            config.clear_flag(trt.BuilderFlag.TF32)
        if workspace_bytes:
            config.set_memory_pool_limit(trt.MemoryPoolType.WORKSPACE, workspace_bytes)
        profile = builder.create_optimization_profile()
        for port in inputs:
            (profile.set_shape_input if port[3] else profile.set_shape)(port[0], *range_of(port))
        config.add_optimization_profile(profile)
        plan = builder.build_serialized_network(network, config)
        if plan is None:
            raise Error(f"TensorRT could not build the engine: {'; '.join(logger.errors)}")
        waits = any(
            network.get_layer(i).type.name in _WAITING_LAYERS for i in range(network.num_layers)
        )
        return _core.import_array(np.frombuffer(plan, "uint8"), False), inputs, outputs, waits

    def _open(self, weights: Weights, options: _core.EngineOptions) -> _core.Engine:
        return _core.open_network(
            lambda *settings: self._build(_tensorrt(), weights, *settings), weights, options
        )


def _port(tensor: Any) -> Port:
    dtype = _TYPES.get(tensor.dtype.name, tensor.dtype.name.lower())
    return (
        tensor.name,
        dtype,
        tuple(tensor.shape),
        tensor.is_network_input and tensor.is_shape_tensor,
    )


# TensorRT keeps the first logger that it is given, for as long as the process runs.
_loggers: dict[str, Any] = {}


def _logger(trt: Any) -> Any:
    def log(self: Any, severity: Any, message: str) -> None:
        if int(severity) <= int(trt.ILogger.ERROR):
            self.errors.append(message)
        elif int(severity) == int(trt.ILogger.WARNING):
            print(f"opweld: TensorRT: {message}", file=sys.stderr)

    logger = _loggers.setdefault(trt.__name__, type("Logger", (trt.ILogger,), {"log": log})())
    logger.errors = []
    return logger
