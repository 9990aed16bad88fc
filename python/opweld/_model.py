"""Where models and weights come from."""

import os
import re
from collections.abc import Mapping
from pathlib import Path

from opweld import _core
from opweld._arrays import Array, Exchange
from opweld._core import Error, Tensor

StrPath = str | os.PathLike[str]

_HUB_ID = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?")
_HUB_FILES = ["*.json", "model*.safetensors", "vocab.txt"]
_HUB_CHECKPOINTS = ["pytorch_model*.bin"]


def locate(model: StrPath) -> Path:
    """The path itself, unless it is a name that only the Hugging Face hub could have."""
    path = Path(model)
    is_file_name = path.suffix in (".engine", ".onnx", ".safetensors")
    if not isinstance(model, str) or path.exists() or is_file_name or not _HUB_ID.fullmatch(model):
        return path
    try:
        from huggingface_hub import snapshot_download
    except ImportError:
        raise Error(f"{model} does not exist; for a hub id, pip install 'opweld[hub]'") from None
    try:
        folder = Path(snapshot_download(model, allow_patterns=_HUB_FILES))
        if not any(folder.glob("model*.safetensors")):
            folder = Path(snapshot_download(model, allow_patterns=_HUB_FILES + _HUB_CHECKPOINTS))
        return folder
    except Exception as error:
        raise Error(f"{model} is not a path, and the hub could not supply it: {error}") from error


class Model(_core.Model):
    """A Hugging Face folder or hub id, for a graph function to build on."""

    def __init__(self, model: StrPath) -> None:
        folder = locate(model)
        super().__init__(folder)
        self.folder = folder


def named_tensors(arrays: Mapping[str, Array]) -> dict[str, Tensor]:
    exchange = Exchange(arrays.values())
    return {name: exchange.take(name, array) for name, array in arrays.items()}


def write_safetensors(
    path: StrPath, arrays: Mapping[str, Array], metadata: Mapping[str, str] | None = None
) -> None:
    """Writes host arrays. The file appears complete or not at all."""
    _core.write_safetensors(path, named_tensors(arrays), dict(metadata or {}))
