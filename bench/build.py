"""Times building and opening engines, and takes the peak of host memory.

Each figure is from a new process of the command. Weights are random, and the caches start empty.
"""

import argparse
import json
import os
import statistics
import subprocess
import tempfile
from pathlib import Path

import numpy as np

import opweld

COMMAND = Path(__file__).parents[1] / "build/opweld"


def save_bert(folder: Path, layers: int, width: int, vocabulary: int, seed: int = 0) -> int:
    """Returns the bytes of its weights."""
    shapes = {
        "embeddings.word_embeddings.weight": (vocabulary, width),
        "embeddings.position_embeddings.weight": (512, width),
        "embeddings.token_type_embeddings.weight": (2, width),
    }
    parts = {"embeddings.LayerNorm": (width,)}
    for layer in range(layers):
        names = ["self.query", "self.key", "self.value", "output.dense"]
        sizes = {f"attention.{name}": (width, width) for name in names}
        sizes |= {"attention.output.LayerNorm": (width,), "output.LayerNorm": (width,)}
        sizes |= {"intermediate.dense": (4 * width, width), "output.dense": (width, 4 * width)}
        parts |= {f"encoder.layer.{layer}.{name}": shape for name, shape in sizes.items()}
    for name, shape in parts.items():
        shapes |= {f"{name}.weight": shape, f"{name}.bias": shape[:1]}
    random = np.random.default_rng(seed)
    weights = {name: random.random(shape, np.float32) for name, shape in shapes.items()}
    folder.mkdir()
    opweld.write_safetensors(folder / "model.safetensors", weights)
    config = {"model_type": "bert", "num_hidden_layers": layers, "vocab_size": vocabulary}
    config |= {"hidden_size": width, "intermediate_size": 4 * width}
    config["num_attention_heads"] = width // 32 if width < 64 else width // 64
    (folder / "config.json").write_text(json.dumps(config))
    return sum(array.nbytes for array in weights.values())


def build(model: Path, device: str, cache: str, *options: str | Path) -> tuple[float, float]:
    """The seconds that opening took, and the process's peak of resident MB."""
    precision = "fp32" if device == "cpu" else "fp16"
    result = subprocess.run(
        [COMMAND, "build", model, "--device", device, "--precision", precision, "--json", *options],
        # NVRTC keeps what it has compiled in the driver's cache, which must be as empty.
        env=os.environ | {"OPWELD_CACHE_DIR": cache, "CUDA_CACHE_PATH": f"{cache}/cuda"},
        capture_output=True,
        check=True,
    )
    report = json.loads(result.stdout)
    return report["open_seconds"], report["peak_host_bytes"] / 1e6


def refit(device: str) -> tuple[float, float]:
    """The same for BERT-base's engine file with other weights: the median, and the peak."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for seed in (0, 1):
            save_bert(folder / str(seed), 12, 768, 30522, seed)
        build(folder / "0", device, name, "-o", folder / "a.engine")
        options: list[str | Path] = ["--weights", folder / "1", "-o", folder / "b.engine"]
        empty = str(folder / "empty")
        runs = [build(folder / "a.engine", device, empty, *options) for _ in range(5)]
    return statistics.median(seconds for seconds, _ in runs), max(peak for _, peak in runs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--only-refit", action="store_true")
    arguments = parser.parse_args()
    device = arguments.device
    print("BERT-base with other weights: {:.3f} s, peak {:.0f} MB".format(*refit(device)))
    if arguments.only_refit:
        return
    models = {
        "smallest": (1, 32, 100),
        "BERT-base": (12, 768, 30522),
        "100 small layers": (100, 32, 100),
        "1000 small layers": (1000, 32, 100),
        "4 layers, 256 wide": (4, 256, 30522),
        "4 layers, 1216 wide": (4, 1216, 30522),
    }
    print(f"{'model':22}{'weights MB':>11}{'build s':>9}{'peak MB':>9}{'warm s':>8}{'peak MB':>9}")
    for name, sizes in models.items():
        with tempfile.TemporaryDirectory() as folder:
            model = Path(folder) / "model"
            megabytes = save_bert(model, *sizes) / 1e6
            cold = build(model, device, folder)
            seconds, peaks = zip(*(build(model, device, folder) for _ in range(3)), strict=True)
        print(
            f"{name:22}{megabytes:11.0f}{cold[0]:9.2f}{cold[1]:9.0f}"
            f"{statistics.median(seconds):8.3f}{max(peaks):9.0f}"
        )


if __name__ == "__main__":
    main()
