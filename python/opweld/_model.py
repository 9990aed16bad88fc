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
from opweld._tokenizer import Text, Tokenizer, read_settings

StrPath = str | os.PathLike[str]

_HUB_ID = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?")
# The folders of sentence-transformers' modules start with a number, as 2_Dense does.
_HUB_SETTINGS = ["*.json", "vocab.txt", "merges.txt", "[0-9]*/vocab.txt", "[0-9]*/merges.txt"]
_HUB_WEIGHTS = ["model*.safetensors", "adapter_model.safetensors"]
_HUB_CHECKPOINTS = ["pytorch_model*.bin", "adapter_model.bin"]
# NumPy lacks the small floats, so they are pickled as integers of their size.
_CARRIERS = {"bfloat16": "uint16", "float8_e4m3fn": "uint8", "float8_e5m2": "uint8"}


def locate(model: StrPath, *, with_base: bool = True, revision: str | None = None) -> Path:
    """The path itself, unless it is a name that only the Hugging Face hub could have.

    For a folder that holds only an adapter, it downloads the base model too.
    """
    path = Path(model)
    is_file_name = path.suffix in (".engine", ".onnx", ".safetensors")
    if isinstance(model, str) and _HUB_ID.fullmatch(model) and not (path.exists() or is_file_name):
        path = _download(model, revision)
    if with_base and not any(path.glob("model*.safetensors")) and not any(path.glob("pytorch_*")):
        adapter = read_settings(path / "adapter_config.json")
        if base := adapter.get("base_model_name_or_path"):
            locate(str(base), with_base=False, revision=adapter.get("revision"))
    return path


def _download(name: str, revision: str | None) -> Path:
    try:
        from huggingface_hub import snapshot_download
        from huggingface_hub.utils import tqdm
    except ImportError:
        raise Error(f"{name} does not exist; for a hub id, pip install 'opweld[hub]'") from None

    class HiddenBar(tqdm):  # type: ignore[misc]
        def __init__(self, *arguments: Any, **keywords: Any) -> None:
            super().__init__(*arguments, **keywords | {"disable": True})

    def fetch(patterns: list[str]) -> Path:
        download = functools.partial(
            snapshot_download, name, revision=revision, allow_patterns=patterns
        )
        try:
            download(local_files_only=True)
        except FileNotFoundError:
            return Path(download())
        # The hub may have a later commit. It would draw its bars even with nothing to fetch.
        return Path(download(tqdm_class=HiddenBar))

    try:
        folder = fetch(_HUB_SETTINGS + _HUB_WEIGHTS + [f"[0-9]*/{each}" for each in _HUB_WEIGHTS])
        checkpoints = [
            str(Path(part.relative_to(folder), each))
            for part in [folder, *folder.glob("[0-9]*/")]
            if not any(part.glob("*.safetensors")) and not part.match("*_Pooling")
            for each in _HUB_CHECKPOINTS
        ]
        return fetch(checkpoints) if checkpoints else folder
    except Exception as error:
        raise Error(f"{name} is not a path, and the hub could not supply it: {error}") from error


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
        else the folder's default. The arrays are padded to the longest text. If the folder's
        pooling leaves the prompt out, they include `prompt_length`.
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
    files += folder.glob("[0-9]*/*config.json")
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
        carrier = _CARRIERS.get(tensor.dtype, tensor.dtype)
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
