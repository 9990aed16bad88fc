"""Single layers, each for opweld and for PyTorch. Each stands for its kind."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.nn import functional

import opweld
from opweld import ops

Shape = tuple[int, ...]
Function = Callable[..., Any]


@dataclass(frozen=True)
class Layer:
    """Both functions take the inputs, and then the weights."""

    name: str
    ours: Function
    theirs: Function
    inputs: list[Shape]
    #: A shape stands for random numbers.
    weights: list[Shape | torch.Tensor] = field(default_factory=list)
    dtype: str = "f16"
    #: What the peer does once, outside its compiled graph.
    prepare: Callable[[], None] = lambda: None


def reduction(kind: str, shape: Shape, axes: list[int]) -> Layer:
    theirs = getattr(torch, {"max": "amax"}.get(kind, kind))
    return Layer(
        f"{kind} of {list(shape)} over {axes}",
        lambda x: ops[f"reduce_{kind}"](x, axes=axes),
        lambda x: theirs(x, axes),
        [shape],
    )


def along(name: str, shape: Shape, axis: int) -> Layer:
    return Layer(
        f"{name} of {list(shape)} along {axis}",
        lambda x: ops[name](x, axis=axis),
        lambda x: getattr(x, name)(axis),
        [shape],
    )


def written_norm(shape: Shape) -> Layer:
    def ours(x: Any, weight: Any, bias: Any) -> Any:
        centred = x - ops.reduce_mean(x, axes=[-1], keep_axes=True)
        variance = ops.reduce_mean(centred * centred, axes=[-1], keep_axes=True)
        return centred / ops.sqrt(variance + 1e-5) * weight + bias

    def theirs(x: Any, weight: Any, bias: Any) -> Any:
        centred = x - x.mean(-1, True)
        return centred / ((centred * centred).mean(-1, True) + 1e-5).sqrt() * weight + bias

    return Layer(f"written-out layer norm {list(shape)}", ours, theirs, [shape], [shape[-1:]] * 2)


@opweld.rowwise
def own_rms_norm(x: opweld.Scalar, weight: opweld.Scalar) -> opweld.Scalar:
    return x * opweld.rsqrt(opweld.row_mean(x * x) + 1e-5) * weight


def rms_norm(name: str, ours: Function, shape: Shape) -> Layer:
    return Layer(
        f"{name} {list(shape)}",
        ours,
        lambda x, weight: functional.rms_norm(x, shape[-1:], weight, 1e-5),
        [shape],
        [shape[-1:]],
    )


def rotary(shape: Shape) -> Layer:
    half = shape[-1] // 2
    return Layer(
        f"rotary {list(shape)}",
        lambda x, c, s: x * c + ops.concat(-x[..., half:], x[..., :half], axis=-1) * s,
        lambda x, c, s: x * c + torch.cat([-x[..., half:], x[..., :half]], -1) * s,
        [shape, shape[-2:], shape[-2:]],
    )


def mobile_block(batch: int) -> Layer:
    def block(conv: Function, silu: Function) -> Function:
        return lambda x, up, own, down: (
            conv(silu(conv(silu(conv(x, up)), own, padding=1, groups=384)), down) + x
        )

    return Layer(
        f"1x1, SiLU, depthwise 3x3, SiLU, 1x1 on [{batch}, 64, 56, 56]",
        block(ops.conv2d, ops.silu),
        block(functional.conv2d, functional.silu),
        [(batch, 64, 56, 56)],
        [(384, 64, 1, 1), (384, 1, 3, 3), (64, 384, 1, 1)],
    )


def grouped_block(shape: Shape, groups: int) -> Layer:
    def block(conv: Function, relu: Function) -> Function:
        return lambda x, first, own, last: (
            conv(relu(conv(relu(conv(x, first)), own, padding=1, groups=groups)), last) + x
        )

    width = shape[1]
    return Layer(
        f"1x1, ReLU, 3x3 in {groups} groups, ReLU, 1x1 on {list(shape)}",
        block(ops.conv2d, ops.relu),
        block(functional.conv2d, functional.relu),
        [shape],
        [(width, width, 1, 1), (width, width // groups, 3, 3), (width, width, 1, 1)],
    )


@opweld.pointwise
def squared_relu(x: opweld.Scalar) -> opweld.Scalar:
    return opweld.maximum(x, 0) ** 2


def feed_forward(name: str, ours: Function, theirs: Function) -> Layer:
    def block(linear: Function, activate: Function) -> Function:
        return lambda x, up, up_bias, down, bias: linear(
            activate(linear(x, up, up_bias)), down, bias
        )

    return Layer(
        f"feed-forward on 8192 rows, {name}",
        block(ops.linear, ours),
        block(functional.linear, theirs),
        [(8192, 768)],
        [(3072, 768), (3072,), (768, 3072), (768,)],
    )


def swiglu(rows: int) -> Layer:
    def block(norm: Function, linear: Function, silu: Function) -> Function:
        def run(x: Any, weight: Any, gate: Any, up: Any, down: Any) -> Any:
            x = norm(x, weight)
            return linear(silu(linear(x, gate)) * linear(x, up), down)

        return run

    return Layer(
        f"RMS norm and SwiGLU on {rows} rows",
        block(ops.rms_norm, ops.linear, ops.silu),
        block(
            lambda x, weight: functional.rms_norm(x, (1024,), weight, 1e-5),
            functional.linear,
            functional.silu,
        ),
        [(rows, 1024)],
        [(1024,), (3072, 1024), (3072, 1024), (1024, 3072)],
    )


IMAGES = (32, 64, 112, 112)
LAYERS = [
    reduction("mean", (16384, 4096), [0, 1]),
    reduction("sum", (16384, 4096), [0]),
    reduction("sum", (4_000_000, 16), [0]),
    reduction("sum", (4_000_000, 16), [1]),
    reduction("max", (16, 4_000_001), [1]),
    reduction("mean", (16384, 4097), [1]),
    reduction("mean", (64, 256, 56, 56), [2, 3]),
    reduction("sum", (64, 256, 56, 56), [0, 2, 3]),
    along("softmax", (4096, 32000), 1),
    along("softmax", (32, 16, 4, 8400), 1),
    along("softmax", (256, 151_936), 1),
    along("softmax", (200_000, 197), 1),
    along("softmax", (4096, 8192), 0),
    along("argmax", (1024, 50257), 1),
    along("argmax", (16, 21, 512, 512), 1),
    along("cumsum", (1 << 26,), 0),
    along("cumsum", (16384, 4096), 1),
    along("cumsum", (16384, 4096), 0),
    written_norm((32768, 1024)),
    written_norm((32768, 1001)),
    rms_norm("built-in RMS norm", ops.rms_norm, (8192, 4096)),
    rms_norm("a user's RMS norm", own_rms_norm, (32768, 1024)),
    rotary((32, 16, 512, 64)),
    Layer(
        "concat between formulas",
        lambda a, b: ops.tanh(ops.concat(a * 2, ops.relu(b), axis=1)),
        lambda a, b: torch.cat([a * 2, b.relu()], 1).tanh(),
        [(16384, 1024), (16384, 3072)],
    ),
    Layer(
        "pad of images",
        lambda x: ops.pad(x, pads=[1] * 4),
        lambda x: functional.pad(x, [1] * 4),
        [IMAGES],
    ),
    Layer(
        "max pool of images",
        lambda x: ops.max_pool2d(x, window=3, stride=2, padding=1),
        lambda x: functional.max_pool2d(x, 3, 2, 1),
        [IMAGES],
    ),
    Layer(
        "bilinear resize of images",
        lambda x: ops.resize(x, [224, 224], mode="bilinear"),
        lambda x: functional.interpolate(x, (224, 224), mode="bilinear"),
        [(8, 64, 112, 112)],
    ),
    Layer(
        "nearest resize of images",
        lambda x: ops.resize(x, [224, 224]),
        lambda x: functional.interpolate(x, (224, 224)),
        [(8, 64, 112, 112)],
    ),
    Layer(
        "group norm and SiLU of images",
        lambda x, weight, bias: ops.silu(ops.group_norm(x, weight, bias, groups=32)),
        lambda x, weight, bias: functional.silu(functional.group_norm(x, 32, weight, bias)),
        [IMAGES],
        [(64,), (64,)],
    ),
    mobile_block(1),
    mobile_block(32),
    Layer(
        "group norm, SiLU, 3x3 and residual on [2, 320, 64, 64]",
        lambda x, weight, bias, filters: (
            ops.conv2d(ops.silu(ops.group_norm(x, weight, bias, groups=32)), filters, padding=1) + x
        ),
        lambda x, weight, bias, filters: (
            functional.conv2d(
                functional.silu(functional.group_norm(x, 32, weight, bias)), filters, padding=1
            )
            + x
        ),
        [(2, 320, 64, 64)],
        [(320,), (320,), (320, 320, 3, 3)],
    ),
    grouped_block((32, 128, 56, 56), 32),
    grouped_block((32, 576, 14, 14), 24),
    grouped_block((1, 1024, 7, 7), 32),
    feed_forward("built-in ReLU", ops.relu, torch.relu),
    feed_forward("a user's squared ReLU", squared_relu, lambda x: x.relu() ** 2),
    swiglu(128),
    swiglu(8192),
    *(
        Layer(
            f"f32 linear {m}x{k} to {n}", ops.linear, functional.linear, [(m, k)], [(n, k)], "f32"
        )
        for m, k, n in [(128, 768, 2304), (2048, 768, 3072), (2048, 3072, 768), (8192, 4096, 4096)]
    ),
    Layer(
        "f32 3x3 on [32, 128, 28, 28]",
        lambda x, filters: ops.conv2d(x, filters, padding=1),
        lambda x, filters: functional.conv2d(x, filters, padding=1),
        [(32, 128, 28, 28)],
        [(128, 128, 3, 3)],
        "f32",
    ),
]
