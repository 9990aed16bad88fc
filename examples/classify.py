"""Classifies images with a ViT or a ResNet. The engine takes u8 pixels, and normalises them."""

import argparse
import json

import numpy as np
from PIL import Image, ImageOps

import opweld


@opweld.pointwise
def normalized(
    pixel: opweld.Scalar, mean: opweld.Scalar, deviation: opweld.Scalar
) -> opweld.Scalar:
    return (pixel.to("f32") / 255 - mean) / deviation


def open_classifier(model: opweld.Model, device: str) -> opweld.Engine:
    settings = json.loads((model.folder / "preprocessor_config.json").read_text())
    mean, deviation = (np.array(settings[key], "float32") for key in ("image_mean", "image_std"))

    def classify(graph: opweld.Graph) -> None:
        images = graph.input("images", "u8", [("batch", 1, 1, 64), 224, 224, 3])
        pixels = normalized(images, graph.constant(mean), graph.constant(deviation))
        results = model.define(graph, {"pixel_values": pixels.transpose([0, 3, 1, 2])})
        graph.output("probabilities", opweld.ops.softmax(results["logits"]))

    precision = "fp32" if opweld.find_device(device) == "cpu" else "fp16"
    return opweld.open_engine(classify, weights=model.weights, device=device, precision=precision)


def main(arguments: argparse.Namespace) -> None:
    model = opweld.Model(arguments.model)
    labels = json.loads((model.folder / "config.json").read_text())["id2label"]
    engine = open_classifier(model, arguments.device)
    for path in arguments.images:
        image = ImageOps.fit(Image.open(path).convert("RGB"), (224, 224))
        [probabilities] = engine.run(images=np.array(image)[None])["probabilities"]
        print(f"{path}: {labels[str(probabilities.argmax())]} ({probabilities.max():.3f})")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("images", nargs="+")
    parser.add_argument("--model", default="microsoft/resnet-50", help="a folder or hub id")
    parser.add_argument("--device", default="auto")
    try:
        main(parser.parse_args())
    except (opweld.Error, OSError) as error:
        raise SystemExit(f"opweld: {error}") from None
