"""Runs in a process of its own, since two of TensorRT's runtimes cannot share one.

nvidia_wheels.py lean PACK        prints each creator, and what its plugin says of itself
nvidia_wheels.py lean python      the same for operators that are called on a network's tensors
nvidia_wheels.py rtx python       builds a network that Python fills, and prints its ports
nvidia_wheels.py rtx ONNX         parses and builds, and prints the engine's size
nvidia_wheels.py rtx ONNX PACK... parses until it has created a plugin, and prints that message
"""

import importlib
import json
import os
import sys

import numpy as np

flavour, path, *packs = sys.argv[1:]
importlib.import_module(f"tensorrt_{flavour}_libs")
trt = importlib.import_module(f"tensorrt_{flavour}_bindings")
registry = trt.get_plugin_registry()


class Logger(trt.ILogger):
    def log(self, severity, message):
        # TensorRT-RTX has no layer for a user's plugin, and its parser aborts on coming to one.
        if message.startswith("Successfully created plugin"):
            print(json.dumps(message), flush=True)
            os._exit(0)
        if int(severity) <= int(trt.ILogger.WARNING):
            print(message, file=sys.stderr)


def create_plugins():
    registry.load_library(path)
    made = {}
    for creator in registry.all_creators:
        if creator.plugin_namespace != "demo":
            continue
        names = [field.name for field in creator.field_names]
        pads = np.array([1, 1], "int32")
        given = [trt.PluginField("pads", pads, trt.PluginFieldType.INT32)] * ("pads" in names)
        fields = trt.PluginFieldCollection(given)
        plugin = creator.create_plugin("layer", fields, trt.TensorRTPhase.BUILD)
        core = plugin.get_capability_interface(trt.PluginCapabilityType.CORE)
        made[creator.name] = [core.plugin_namespace, core.plugin_name, core.plugin_version, names]
    return made


def build():
    for pack in packs:
        registry.load_library(pack)
    logger = Logger()
    builder = trt.Builder(logger)
    network = builder.create_network(1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED))
    parser = trt.OnnxParser(network, logger)
    if not parser.parse_from_file(path):
        sys.exit("\n".join(parser.get_error(i).desc() for i in range(parser.num_errors)))
    config = builder.create_builder_config()
    profile = builder.create_optimization_profile()
    for i in range(network.num_inputs):
        tensor = network.get_input(i)
        shapes = ([n if extent < 0 else extent for extent in tensor.shape] for n in (1, 4, 9))
        profile.set_shape(tensor.name, *shapes)
    config.add_optimization_profile(profile)
    return builder.build_serialized_network(network, config).nbytes


class ITensor:
    """The lean runtime has no networks."""

    dtype, shape = trt.float32, (-1, 3, 4)


def call_on_tensors():
    import trt_style  # noqa: F401
    from support import DEMO_PACK

    import opweld

    style, x = opweld.plugin.op.style, ITensor()
    listed = sorted(each.name for each in registry.all_creators if each.plugin_namespace == "style")
    request = trt.QuickPluginCreationRequest
    layers = [
        style.shift(x, amount=2**40)(request.UNKNOWN),
        style.shift(x, amount=1)(request.STRICT_JIT),
        style.wrap(x, pads=np.array([1, 2], "int32"))(request.PREFER_AOT),
        opweld.load_pack(DEMO_PACK).add_scalar(x, value=0.1),
    ]
    assert all(layer[:2] == ([x], []) for layer in layers)
    cores = [
        plugin.get_capability_interface(trt.PluginCapabilityType.CORE) for *_, plugin in layers
    ]
    is_alike = (
        opweld.plugin.float16 in (trt.float16,)
        and opweld.plugin.TensorDesc([], trt.int64).dtype is opweld.plugin.int64
    )
    return [listed, [f"{core.plugin_namespace}::{core.plugin_name}" for core in cores], is_alike]


def fill(network, weights):
    x = network.add_input("x", trt.float32, (-1, 2))
    bias = network.add_constant((1, 2), np.asarray(weights.tensors["bias"])).get_output(0)
    y = network.add_elementwise(x, bias, trt.ElementWiseOperation.SUM).get_output(0)
    y.name = "y"
    network.mark_output(y)


def build_filled():
    import opweld

    weights = opweld.Weights({"bias": opweld.as_tensor(np.ones(2, "float32"))})
    network = opweld.tensorrt.Network(fill)
    plan, *facts = network._build(
        trt, weights, lambda port: [(1, 2), (2, 2), (8, 2)], 1 << 30, 1, False
    )
    return [plan.shape[0] > 0, *facts]


jobs = {"lean": (create_plugins, call_on_tensors), "rtx": (build, build_filled)}
print(json.dumps(jobs[flavour][path == "python"]()))
