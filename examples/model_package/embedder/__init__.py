"""A model whose operator comes with it."""

from pathlib import Path

import opweld

ops = opweld.load_pack(Path(__file__).with_name("libembedder_ops.so"))


def open_engine(
    name: str = "sentence-transformers/all-MiniLM-L6-v2", device: str = "auto"
) -> opweld.Engine:
    model = opweld.Model(name)

    def embed(graph: opweld.Graph) -> None:
        graph.output("tokens", ops.soft_clip(model.define(graph)["last_hidden_state"], limit=2.0))

    precision = "fp32" if opweld.find_device(device) == "cpu" else "fp16"
    return opweld.open_engine(embed, weights=model.weights, device=device, precision=precision)
