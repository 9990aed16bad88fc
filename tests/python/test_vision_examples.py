import json
import os
import runpy
import subprocess
import sys

import numpy as np
import pytest
import torch
import transformers
from PIL import Image
from safetensors.torch import load_file, save_file
from support import BUILD, ROOT, relative_error, save_random

import opweld


def test_the_classifier_normalises_its_pixels_in_one_step(tmp_path, device):
    small = {"embedding_size": 8, "hidden_sizes": [32], "depths": [1], "num_labels": 5}
    reference = save_random(tmp_path, transformers.ResNetForImageClassification, **small)
    settings = {"image_mean": [0.5, 0.4, 0.3], "image_std": [0.2, 0.3, 0.4]}
    (tmp_path / "preprocessor_config.json").write_text(json.dumps(settings))
    image = np.random.default_rng(0).integers(256, size=(224, 224, 3), dtype="uint8")
    pixels = torch.tensor((image / 255 - settings["image_mean"]) / settings["image_std"]).float()
    expected = reference(pixels.permute(2, 0, 1)[None]).logits.softmax(1)

    script = ROOT / "examples/classify.py"
    engine = runpy.run_path(script)["open_classifier"](opweld.Model(tmp_path), device)
    assert relative_error(engine.run(images=image[None])["probabilities"], expected) < (
        5e-3 if device == "cuda" else 1e-5
    )
    assert "embedder.convolution/" in engine.steps().splitlines()[1]

    Image.fromarray(image).save(tmp_path / "a.png")
    printed = subprocess.check_output(
        [sys.executable, script, tmp_path / "a.png", "--model", tmp_path, "--device", device],
        text=True,
    )
    assert f"LABEL_{int(expected.argmax())} " in printed


@pytest.mark.parametrize("size", [(1, 1), (37, 90)], ids=str)
def test_the_upscaler_takes_any_height_and_width(tmp_path, device, size):
    torch.manual_seed(0)
    layers = torch.nn.ModuleDict(
        {
            "features": torch.nn.Conv2d(3, 16, 3, 1, 1),
            "mapping": torch.nn.Conv2d(16, 16, 3, 1, 1),
            "detail": torch.nn.ConvTranspose2d(16, 3, 4, 2, 1),
        }
    ).requires_grad_(False)
    image = torch.rand(1, 3, *size)
    files = [tmp_path / f"{name}.safetensors" for name in ("weights", "in", "out")]
    save_file(layers.state_dict(), files[0])
    save_file({"image": image}, files[1])
    hidden = {} if device == "cuda" else {"CUDA_VISIBLE_DEVICES": ""}
    subprocess.run([BUILD / "upscale", *files], check=True, env=os.environ | hidden)
    x = layers.features(image).relu()
    expected = layers.detail((layers.mapping(x) + x).relu()) + torch.nn.functional.interpolate(
        image, scale_factor=2, mode="bilinear"
    )
    assert relative_error(load_file(files[2])["image_x2"], expected) < (
        2e-3 if device == "cuda" else 1e-5
    )
