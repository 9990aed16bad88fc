"""Attentions beside SDPA and, where a formula changes their scores, beside FlexAttention."""

import math
from typing import Any

import torch
from layer_cases import Function, Layer, Shape
from torch.nn import functional
from torch.nn.attention.flex_attention import create_block_mask, flex_attention

import opweld
from opweld import ops


def name_of(shape: Shape, *traits: str) -> str:
    return ", ".join(filter(None, [f"attention {'x'.join(map(str, shape))}", *traits]))


def plain(shape: Shape, causal: bool = False, shared_heads: int = 0, dtype: str = "f16") -> Layer:
    memory = (shape[0], shared_heads or shape[1], *shape[2:])
    traits = ["causal" * causal, f"{shared_heads} key heads" * (shared_heads > 0)]
    return Layer(
        name_of(shape, *traits, dtype * (dtype != "f16")),
        lambda q, k, v: ops.attention(q, k, v, causal=causal),
        lambda q, k, v: functional.scaled_dot_product_attention(
            q, k, v, is_causal=causal, enable_gqa=shared_heads > 0
        ),
        [shape, memory, memory],
        dtype=dtype,
    )


def biased(shape: Shape) -> Layer:
    return Layer(
        name_of(shape, "a bias for each head"),
        lambda q, k, v, bias: ops.attention(q, k, v, bias=bias),
        functional.scaled_dot_product_attention,
        [shape, shape, shape, (1, shape[1], shape[2], shape[2])],
    )


def scored(
    name: str,
    shape: Shape,
    ours: Function,
    score: Function | None = None,
    mask: Function | None = None,
    weights: tuple[Shape | torch.Tensor, ...] = (),
) -> Layer:
    """`ours` and `score` take the score, the query's and the key's position, and the weights."""
    count = shape[2]
    options: dict[str, Any] = {}

    def prepare() -> None:
        if mask:
            options["block_mask"] = create_block_mask(
                lambda batch, head, query, key: mask(query, key), None, None, count, count
            )

    def written_out(q: Any, k: Any, v: Any, *weights: Any) -> Any:
        key = ops.arange(q.graph.shape([0, count]))
        products = q @ k.transpose([0, 1, 3, 2]) * shape[3] ** -0.5
        return ops.softmax(ours(products, key.reshape([count, 1]), key, *weights)) @ v

    def flex(q: Any, k: Any, v: Any, *weights: Any) -> Any:
        def modify(product: Any, batch: Any, head: Any, query: Any, key: Any) -> Any:
            return score(product, query, key, *(x[head] for x in weights)) if score else product

        return flex_attention(q, k, v, modify, **options)

    return Layer(
        name_of(shape, name), written_out, flex, [shape] * 3, list(weights), prepare=prepare
    )


@opweld.pointwise
def soft_cap(score: opweld.Scalar) -> opweld.Scalar:
    return 30 * opweld.tanh(score / 30)


def formulas(shape: Shape) -> list[Layer]:
    def window(query: Any, key: Any) -> Any:
        return (key <= query) & (query - key < 512)

    return [
        scored("soft cap", shape, lambda s, *_: soft_cap(s), lambda s, *_: 30 * (s / 30).tanh()),
        scored(
            "ALiBi",
            shape,
            lambda s, i, j, slopes: s - slopes.reshape([-1, 1, 1]) * ops.abs(i - j),
            lambda s, i, j, slope: s - slope * (i - j).abs(),
            weights=(2 ** (-8 * torch.arange(1, shape[1] + 1) / shape[1]),),
        ),
        scored("window", shape, lambda s, i, j: ops.where(window(i, j), s, -math.inf), mask=window),
        scored(
            "relative bias",
            shape,
            lambda s, i, j, table: s + ops.gather(table, ops.clamp(j - i, -128, 128) + 128, axis=1),
            lambda s, i, j, table: s + table[torch.clamp(j - i, -128, 128) + 128],
            weights=((shape[1], 257),),
        ),
    ]


ATTENTIONS = [
    plain((1, 12, 128, 64)),
    plain((64, 12, 128, 64)),
    plain((64, 12, 197, 64)),
    plain((32, 12, 512, 64)),
    plain((1, 12, 1500, 64)),
    plain((8, 12, 1500, 64)),
    plain((4, 12, 8192, 64)),
    plain((32, 12, 512, 32)),
    plain((2, 8, 4096, 40)),
    plain((8, 16, 1024, 80)),
    plain((8, 16, 1024, 128)),
    plain((4, 16, 4096, 128), dtype="bf16"),
    plain((4, 8, 2048, 256)),
    plain((1, 1, 4096, 512)),
    plain((32, 12, 512, 26)),
    plain((2048, 3, 49, 32)),
    plain((16, 12, 1024, 64), causal=True),
    plain((2, 16, 8192, 128), causal=True),
    plain((8, 16, 1024, 128), causal=True, shared_heads=8),
    biased((16, 12, 512, 64)),
    plain((16, 12, 128, 64), dtype="f32"),
    plain((4, 12, 1500, 64), dtype="f32"),
    *formulas((4, 16, 2048, 64)),
    *formulas((2, 16, 4096, 128)),
]
