"""Ranks sentences against a query: MiniLM, with the custom operator demo::masked_mean_pool."""

import argparse
import statistics
import time
from pathlib import Path

import numpy as np

import opweld

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
PACK = Path(__file__).parents[1] / "build/examples/ops/libdemo_ops.so"
QUERY = "How do I make my neural network run faster?"
SENTENCES = [
    "Fusing kernels cuts the time that a model takes on a GPU.",
    "Lower precision speeds up inference in deep learning.",
    "The recipe needs two eggs and a cup of flour.",
    "She trained for months to run a faster marathon.",
    "The train to Lyon leaves at half past nine.",
]


def open_embedder(model: opweld.Model, pack: opweld.Pack, device: str) -> opweld.Engine:
    def embed(graph: opweld.Graph) -> None:
        hidden = model.define(graph)["last_hidden_state"]
        graph.output("embedding", pack.masked_mean_pool(hidden, graph["attention_mask"]))

    precision = "fp32" if opweld.find_device(device) == "cpu" else "fp16"
    return opweld.open_engine(embed, weights=model.weights, device=device, precision=precision)


def main(arguments: argparse.Namespace) -> None:
    model = opweld.Model(arguments.model)
    start = time.perf_counter()
    engine = open_embedder(model, opweld.load_pack(arguments.pack), arguments.device)
    seconds = time.perf_counter() - start

    texts = [arguments.query, *(arguments.sentences or SENTENCES)]
    most = engine.inputs[0].max[0]
    batches = [model.tokenize(texts[first : first + most]) for first in range(0, len(texts), most)]

    embeddings = np.concatenate([engine.run(**batch)["embedding"] for batch in batches])
    times = []
    for _ in range(20):
        start = time.perf_counter()
        engine.run(**batches[0])
        times.append(time.perf_counter() - start)

    rows, tokens = batches[0]["input_ids"].shape
    print(f"device   {engine.device} ({engine.device_name}), {engine.precision}")
    print(f"engine   {'built' if engine.was_built else 'opened from the cache'} in {seconds:.2f} s")
    print(f"latency  {statistics.median(times) * 1e3:.2f} ms for {rows} x {tokens} tokens")
    print(f"query    {texts[0]}")
    for score, text in sorted(zip(embeddings[1:] @ embeddings[0], texts[1:], strict=True))[::-1]:
        print(f"{score:6.3f}   {text}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("query", nargs="?", default=QUERY)
    parser.add_argument("sentences", nargs="*")
    parser.add_argument("--model", default=MODEL, help="a BERT folder or hub id")
    parser.add_argument("--pack", default=PACK)
    parser.add_argument("--device", default="auto")
    try:
        main(parser.parse_args())
    except opweld.Error as error:
        raise SystemExit(f"opweld: {error}") from None
