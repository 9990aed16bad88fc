"""Runs in a process of its own, since two of TensorRT's runtimes cannot share one.

nvidia_wheels.py lean PACK        prints each creator, and what its plugin says of itself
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


print(json.dumps(create_plugins() if flavour == "lean" else build()))
