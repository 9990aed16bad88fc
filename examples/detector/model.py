"""A small detector in the manner of Deformable DETR, whose deformable attention is a Triton kernel.

Nothing here knows of opweld.
"""

import torch
import triton
import triton.language as tl
from torch import nn


@triton.autotune([triton.Config({}, num_warps=warps) for warps in (1, 2, 4)], key=[])
@triton.jit
def sample_levels(
    values, levels, places, weights, out, pixels, queries,
    HEADS: tl.constexpr, SIZE: tl.constexpr, LEVELS: tl.constexpr, POINTS: tl.constexpr,
):  # fmt: skip
    """A program takes one query, and sums bilinear samples for all its heads."""
    query = tl.program_id(0)
    head = tl.arange(0, HEADS)[:, None, None]
    channel = head * SIZE + tl.arange(0, SIZE)[None, None, :]
    total = tl.zeros((HEADS, POINTS, SIZE), tl.float32)
    for level in tl.static_range(LEVELS):
        side = tl.load(levels + 2 * level)
        first = query // queries * pixels + tl.load(levels + 2 * level + 1)
        point = ((query * HEADS + head) * LEVELS + level) * POINTS + tl.arange(0, POINTS)[
            None, :, None
        ]
        x = tl.load(places + 2 * point) * side - 0.5
        y = tl.load(places + 2 * point + 1) * side - 0.5
        weight = tl.load(weights + point)
        for corner in tl.static_range(4):
            column, row = tl.floor(x) + corner % 2, tl.floor(y) + corner // 2
            share = weight * (1 - tl.abs(x - column)) * (1 - tl.abs(y - row))
            inside = (column >= 0) & (column < side) & (row >= 0) & (row < side)
            pixel = first + row.to(tl.int32) * side + column.to(tl.int32)
            total += share * tl.load(values + pixel * HEADS * SIZE + channel, inside, other=0)
    tl.store(out + query * HEADS * SIZE + channel, tl.sum(total, 1, keep_dims=True))


@torch.library.triton_op("detector::deformable_attention", mutates_args=())
def deformable_attention(
    values: torch.Tensor, levels: torch.Tensor, places: torch.Tensor, weights: torch.Tensor
) -> torch.Tensor:
    """`levels` has the side and the first pixel of each. All four are contiguous."""
    batch, pixels, width = values.shape
    _, queries, heads, count, points, _ = places.shape
    out = values.new_empty(batch, queries, width)
    torch.library.wrap_triton(sample_levels)[(batch * queries,)](
        values, levels, places, weights, out, pixels, queries, heads, width // heads, count, points
    )
    return out


class DecoderLayer(nn.Module):
    def __init__(self, width, heads=8, levels=3, points=4):
        super().__init__()
        self.samples = heads, levels, points
        self.attention = nn.MultiheadAttention(width, heads, batch_first=True)
        self.values, self.mix = nn.Linear(width, width), nn.Linear(width, width)
        self.offsets = nn.Linear(width, heads * levels * points * 2)
        self.weights = nn.Linear(width, heads * levels * points)
        self.feed_forward = nn.Sequential(
            nn.Linear(width, 2 * width), nn.ReLU(), nn.Linear(2 * width, width)
        )
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in range(3))

    def forward(self, x, anchors, pixels, levels):
        x = self.norms[0](x + self.attention(x, x, x, need_weights=False)[0])
        places = anchors[:, None, None, None] + 0.1 * self.offsets(x).unflatten(
            -1, (*self.samples, 2)
        )
        weights = self.weights(x).unflatten(-1, (self.samples[0], -1)).softmax(-1)
        sampled = deformable_attention(self.values(pixels), levels, places, weights)
        x = self.norms[1](x + self.mix(sampled))
        return self.norms[2](x + self.feed_forward(x))


def stage(inputs, outputs, size=3, stride=2):
    convolution = nn.Conv2d(inputs, outputs, size, stride, (size - stride + 1) // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU())


class Detector(nn.Module):
    """For images of 256 by 256."""

    def __init__(self, width=128, queries=100, classes=80):
        super().__init__()
        self.stem = stage(3, 32, 4, 4)
        self.stages = nn.ModuleList(stage(inputs, 64) for inputs in (32, 64, 64))
        self.project = nn.Linear(64, width)
        self.register_buffer("levels", torch.tensor([[32, 0], [16, 1024], [8, 1280]]).int())
        self.queries = nn.Parameter(torch.randn(queries, width))
        self.anchors = nn.Parameter(torch.rand(queries, 2))
        self.layers = nn.ModuleList(DecoderLayer(width) for _ in range(3))
        self.classify, self.locate = nn.Linear(width, classes), nn.Linear(width, 4)

    def forward(self, images):
        features, levels = self.stem(images), []
        for each in self.stages:
            features = each(features)
            levels.append(features.flatten(2).transpose(1, 2))
        pixels = self.project(torch.cat(levels, 1))
        x = self.queries.expand(images.shape[0], -1, -1)
        for layer in self.layers:
            x = layer(x, self.anchors, pixels, self.levels)
        return {"logits": self.classify(x), "boxes": self.locate(x).sigmoid()}
