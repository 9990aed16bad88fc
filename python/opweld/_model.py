"""Where models and weights come from."""

import copyreg
import functools
import hashlib
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from opweld import _core
from opweld._arrays import Array, Exchange, as_tensor
from opweld._core import Error, Tensor, Weights
from opweld._pickling import require_same
from opweld._tokenizer import Text, Tokenizer

StrPath = str | os.PathLike[str]

_HUB_ID = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?")
_HUB_FILES = ["*.json", "model*.safetensors", "vocab.txt", "merges.txt"]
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
        self.folder = folder.absolute()
        self._source = portable(model)
        self._settings = _digest_of_settings(folder)

    def tokenize(
        self,
        texts: str | Sequence[Text],
        pairs: str | Sequence[str] | None = None,
        *,
        prompt: str | None = None,
        prompt_name: str | None = None,
    ) -> dict[str, Array]:
        """The inputs that sentence-transformers, or else transformers, would feed this model.

        Each text is a string or a pair of them; `pairs` gives the second halves apart instead. A
        prompt goes before each text: `prompt` itself, or the folder's one called `prompt_name`, or
        else the folder's default. The arrays are padded to the longest text.
        """
        return self._tokenizer.encode(texts, pairs, self._tokenizer.prompt(prompt, prompt_name))

    @functools.cached_property
    def _tokenizer(self) -> Tokenizer:
        return Tokenizer(self.folder)

    def _digests(self) -> dict[str, str]:
        return {"settings": self._settings, "weights": _core.digest_of_weights(self.weights)}

    def __reduce__(self) -> tuple[Any, ...]:
        return Model, (self._source,), self._digests()

    def __setstate__(self, digests: Mapping[str, str]) -> None:
        require_same(self._source, digests, self._digests())


def _digest_of_settings(folder: Path) -> str:
    files = [*folder.glob("*config*.json"), *folder.glob("modules.json")]
    files += folder.glob("[0-9]*/config.json")
    return hashlib.sha256(b"".join(file.read_bytes() for file in sorted(files))).hexdigest()


def portable(path: StrPath) -> StrPath:
    """The same file from any working folder. A hub id stays one."""
    return Path(path).absolute() if Path(path).exists() else path


def _weights_in(
    file: Path | None, arrays: Mapping[str, tuple[str, Array]], digest: str | None = None
) -> Weights:
    if file is not None:
        weights = _core.read_weights(file)
        require_same(file, {"weights": digest}, {"weights": _core.digest_of_weights(weights)})
        return weights
    return Weights(
        {name: as_tensor(raw).reinterpret(dtype) for name, (dtype, raw) in arrays.items()}
    )


def _reduce_weights(weights: Weights) -> tuple[Any, ...]:
    """Those of a file pickle as its path."""
    if weights.source:
        return _weights_in, (Path(weights.source).absolute(), {}, _core.digest_of_weights(weights))
    arrays = {}
    for name, tensor in weights.tensors.items():
        # NumPy lacks the small floats, so they travel as integers of their size.
        carrier = (
            "uint16"
            if tensor.dtype == "bfloat16"
            else "uint8"
            if tensor.dtype.startswith("float8")
            else tensor.dtype
        )
        arrays[name] = tensor.dtype, np.array(tensor.to("cpu").reinterpret(carrier))
    return _weights_in, (None, arrays)


copyreg.pickle(Weights, _reduce_weights)


def named_tensors(arrays: Mapping[str, Array]) -> dict[str, Tensor]:
    """For use on the default stream, which is made to wait for the arrays' own."""
    exchange = Exchange([])
    return {name: exchange.take(name, array) for name, array in arrays.items()}


def write_safetensors(
    path: StrPath, arrays: Mapping[str, Array], metadata: Mapping[str, str] | None = None
) -> None:
    """Writes host arrays. The file appears complete or not at all."""
    _core.write_safetensors(path, named_tensors(arrays), dict(metadata or {}))
