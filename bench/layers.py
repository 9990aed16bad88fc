"""The rows of single layers. They are checked against PyTorch in fp32."""

import functools
import math
from typing import Any

import peers
import torch
from attention_cases import ATTENTIONS
from layer_cases import LAYERS, Layer, Shape
from random_layers import random_layer
from turns import Result, Run, checked_error, medians, replay_of

import opweld

TYPES = {"f16": torch.float16, "bf16": torch.bfloat16, "f32": torch.float32}


class Plain(torch.nn.Module):
    def __init__(self, layer: Layer, weights: list[torch.Tensor]) -> None:
        super().__init__()
        self.function = layer.theirs
        for index, weight in enumerate(weights):
            self.register_parameter(f"weight{index}", torch.nn.Parameter(weight, False))

    def forward(self, *inputs: torch.Tensor) -> Any:
        return self.function(*inputs, *self.parameters())


def weight_for(given: Shape | torch.Tensor) -> torch.Tensor:
    if isinstance(given, torch.Tensor):
        return given
    return torch.randn(given, device="cuda") / math.prod(given[1:]) ** 0.5


def listed_layer(index: int) -> Layer:
    return (ATTENTIONS + LAYERS)[index]


class Single:
    def __init__(self, find: Any, number: int, has_peer: bool) -> None:
        torch.manual_seed(0)
        self.layer = layer = find(number)
        layer.prepare()
        dtype = TYPES[layer.dtype]
        self.weights = [weight_for(given).to("cuda", dtype) for given in layer.weights]
        opweld.open_engine(self.define, device="cuda")
        self.peer = peers.Compiled(Plain(layer, self.weights), self.inputs()) if has_peer else None

    def inputs(self) -> list[torch.Tensor]:
        dtype = TYPES[self.layer.dtype]
        return [torch.randn(shape, device="cuda", dtype=dtype) for shape in self.layer.inputs]

    def define(self, graph: opweld.Graph) -> None:
        inputs = [
            graph.input(f"x{i}", self.layer.dtype, shape)
            for i, shape in enumerate(self.layer.inputs)
        ]
        graph.output("y", self.layer.ours(*inputs, *map(graph.constant, self.weights)))

    def measure(self) -> Result:
        engine = opweld.open_engine(self.define, device="cuda")
        inputs = self.inputs()
        runs: dict[str, Run] = {}
        runs["opweld"], result = replay_of(engine, {f"x{i}": x for i, x in enumerate(inputs)})
        expected = self.layer.theirs(*(x.float() for x in inputs + self.weights)).float()
        errors = {"opweld": checked_error(result, expected, 1e-2)}
        if self.peer:
            runs["torch.compile"], _ = self.peer.captured(inputs)
        return {"us": medians(runs), "errors": errors}


def rows(has_peer: bool) -> dict[str, Any]:
    return {
        f"layer {layer.name}": functools.partial(Single, listed_layer, index, has_peer)
        for index, layer in enumerate(ATTENTIONS + LAYERS)
    }


def random_rows(seeds: range, has_peer: bool) -> dict[str, Any]:
    return {
        f"random {random_layer(seed).name}": functools.partial(Single, random_layer, seed, has_peer)
        for seed in seeds
    }
