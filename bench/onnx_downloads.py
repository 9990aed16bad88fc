"""Writes published models as ONNX files, each with inputs of two shapes, for onnx_files.py.

    python bench/onnx_downloads.py FOLDER [NAME...]

Four are downloaded as ONNX. The rest are written by both of PyTorch's exporters; one needs timm.
"""

import argparse
import json
import shutil
import sys
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download
from matplotlib.cbook import get_sample_data
from PIL import Image

sys.path.append(str(Path(__file__).parents[1] / "tests/python"))
import onnx_models

SPOKEN = "ðə kwˈɪk bɹˈaʊn fˈɑːks dʒˈʌmps ˌoʊvɚ ðə lˈeɪzi dˈɑːɡ.", "həlˈoʊ wˈɜːld."  # noqa: RUF001


def photographs(batch, _, height, width):
    """Some models amplify rounding far more on noise than on a picture."""
    picture = Image.open(get_sample_data("grace_hopper.jpg")).resize((width, height))
    pixels = (np.float32(picture).transpose(2, 0, 1) - 115) / 58
    return np.stack([pixels, pixels[..., ::-1]][:batch])


def texts(random, turn):
    ids = random.integers(1000, 20000, [(8, 128), (1, 23)][turn])
    mask = np.ones_like(ids)
    mask[1:, -9:] = 0
    return {"input_ids": ids, "attention_mask": mask, "token_type_ids": ids * 0}


def piper_phonemes(random, turn):
    """These scales switch its noise off."""
    with Path(hf_hub_download(FILES["piper"][0], FILES["piper"][1] + ".json")).open() as file:
        numbers = json.load(file)["phoneme_id_map"]
    ids = np.array([[numbers[each][0] for each in "_".join(f"^{SPOKEN[turn]}$")]])
    return {"input": ids, "input_lengths": [ids.size], "scales": np.float32([0, 1, 0])}


def kokoro_phonemes(random, turn):
    ids = random.integers(1, 100, (1, (30, 11)[turn]))
    style = np.float32(random.normal(0, 0.1, (1, 256)))
    return {"input_ids": ids, "style": style, "speed": np.float32([1])}


FILES = {
    "minilm": ("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx", texts),
    "minilm_int8": ("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx", texts),
    "piper": (
        "rhasspy/piper-voices",
        "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx",
        piper_phonemes,
    ),
    "kokoro": ("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx", kokoro_phonemes),
}
EXPORTED = {make.__name__: make for make in onnx_models.PUBLISHED}


def inputs_of(case, turn):
    inputs = case.inputs(turn)
    return {"images": photographs(*inputs["images"].shape)} if "images" in inputs else inputs


def write(name, folder):
    if name in FILES:
        repository, file, inputs = FILES[name]
        shutil.copyfile(hf_hub_download(repository, file), folder / f"{name}.onnx")
        for turn in (0, 1):
            np.savez(folder / f"{name}.{turn}.npz", **inputs(np.random.default_rng(turn), turn))
        return
    make = EXPORTED[name]
    for exporter in ("traced", "dynamo"):
        case = make(onnx_models.PUBLISHED[make])
        case.export(folder / f"{name}-{exporter}.onnx", exporter == "dynamo")
        for turn in (0, 1):
            np.savez(folder / f"{name}-{exporter}.{turn}.npz", **inputs_of(case, turn))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", default=[*FILES, *EXPORTED])
    arguments = parser.parse_args()
    arguments.folder.mkdir(exist_ok=True)
    for name in arguments.names:
        write(name, arguments.folder)


if __name__ == "__main__":
    main()
