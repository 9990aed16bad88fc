"""Other people's runtimes, as the tests drive them."""

import importlib.util
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import pytest

needs_wheels = pytest.mark.skipif(
    importlib.util.find_spec("tensorrt_rtx_libs") is None, reason="NVIDIA's wheels are for x86-64"
)


def open_session(path, packs=(), optimized=True):
    options = onnxruntime.SessionOptions()
    for pack in packs:
        options.register_custom_ops_library(str(pack))
    if not optimized:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(path, options)


def run_session(session, **inputs):
    names = [output.name for output in session.get_outputs()]
    arrays = {name: np.asarray(array) for name, array in inputs.items()}
    return dict(zip(names, session.run(None, arrays), strict=True))


def in_wheel(*arguments):
    script = Path(__file__).with_name("nvidia_wheels.py")
    result = subprocess.run([sys.executable, script, *arguments], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return json.loads(result.stdout.splitlines()[-1])
