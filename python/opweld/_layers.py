"""Comparing each layer of a model with a reference."""

import importlib.util
import os
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Unpack

from opweld import _core
from opweld._core import Error, LayerReport, Tensor
from opweld._engine import AnyModel, AnyWeights, _program, _weights, _with_weights
from opweld._model import locate
from opweld._options import Options, Samples, read_samples, settled, to_core
from opweld._pack import as_pack


def compare_layers(
    model: AnyModel,
    samples: Samples,
    reference: Any,
    *,
    weights: AnyWeights = None,
    **options: Unpack[Options],
) -> LayerReport:
    """Compares the model's inner tensors and outputs with a reference, in one run on `samples`.

    The reference is a PyTorch module, `"onnxruntime"` for an ONNX file, or tensors by name: a
    mapping or a file. `taps` limits the comparison to some tensors. The tolerance is a relative L2
    error, and follows the precision unless it is given.
    """
    tolerance = options.pop("tolerance", None)
    options = settled(options)
    program = _program(model, weights)
    expected = _reference_tensors(reference, model, samples, options)
    if program:
        return program.compare_layers(samples, expected, options, tolerance)
    given, core = read_samples(samples), to_core(options)
    if callable(model):
        return _core.compare_function(model, _weights(weights), given, expected, core, tolerance)
    return _core.compare_path(
        locate(model), given, expected, _with_weights(core, weights), tolerance
    )


def _reference_tensors(
    reference: Any, model: Any, inputs: Samples, options: Options
) -> dict[str, Tensor]:
    torch = sys.modules.get("torch")
    if torch and isinstance(reference, torch.nn.Module):
        from opweld.torch._recording import record_layers

        return read_samples(record_layers(reference, _arrays(inputs, options)))
    if isinstance(reference, str) and reference == "onnxruntime":
        return read_samples(_run_in_onnx_runtime(model, _arrays(inputs, options), options))
    if not isinstance(reference, Mapping | str | os.PathLike):
        raise Error(
            'a reference is a PyTorch module, "onnxruntime", or a mapping or file of tensors, not '
            + type(reference).__name__
        )
    return read_samples(reference)


def _arrays(inputs: Samples, options: Options) -> dict[str, Any]:
    """With the inputs that the options fix, which the reference still needs."""
    if not isinstance(inputs, Mapping):
        import numpy as np

        inputs = {name: np.from_dlpack(x) for name, x in read_samples(inputs).items()}
    return {**inputs, **(options.get("constants") or {})}


def _run_in_onnx_runtime(model: Any, inputs: Mapping[str, Any], options: Options) -> dict[str, Any]:
    """Every tensor that a node of the main graph gives, with no optimisation."""
    if not isinstance(model, str | os.PathLike) or Path(model).suffix != ".onnx":
        raise Error("ONNX Runtime is a reference only for an ONNX file")
    if not all(map(importlib.util.find_spec, ("onnx", "onnxruntime"))):
        raise Error("this reference needs two packages; pip install onnx onnxruntime")
    import numpy as np
    import onnx
    import onnxruntime

    settings = onnxruntime.SessionOptions()
    settings.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    settings.add_session_config_entry(
        "session.model_external_initializers_file_folder_path", str(Path(model).absolute().parent)
    )
    packs = map(as_pack, options.get("packs") or ())
    try:
        for library in {op.library for pack in packs for op in pack._core.operators} - {""}:
            settings.register_custom_ops_library(library)
        proto = onnx.load(model, load_external_data=False)
        names = [output.name for output in proto.graph.output]
        made = [x for node in proto.graph.node if node.op_type != "Constant" for x in node.output]
        inner = sorted(set(made) - {"", *names})
        proto.graph.output.extend(onnx.ValueInfoProto(name=name) for name in inner)
        session = onnxruntime.InferenceSession(
            proto.SerializeToString(), settings, ["CPUExecutionProvider"]
        )
        arrays = {name: np.from_dlpack(x, device="cpu") for name, x in inputs.items()}
        results = session.run(names + inner, arrays)
    except Exception as error:
        raise Error(f"ONNX Runtime cannot run {model}: {error}") from error
    return {
        name: x
        for name, x in zip(names + inner, results, strict=True)
        if isinstance(x, np.ndarray) and x.dtype.kind in "biuf"
    }
