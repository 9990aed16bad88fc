"""Layers of random kinds and shapes, to find the slow paths that no list has."""

import math
from random import Random

from attention_cases import plain
from layer_cases import Layer, along, reduction, written_norm
from torch.nn import functional

from opweld import ops


def extent(random: Random, least: int, most: int, units: tuple[int, ...] = (1, 8, 64)) -> int:
    """Even on a logarithmic scale, and a multiple of one of the units."""
    unit = random.choice(units)
    drawn = math.exp(random.uniform(math.log(least), math.log(most)))
    return max(round(drawn / unit), 1) * unit


def linear(random: Random) -> Layer:
    rows = extent(random, 1, 16384, (1,))
    depth, width = extent(random, 64, 4096), extent(random, 64, 4096)
    return Layer(
        f"linear and GELU, {rows}x{depth} to {width}",
        lambda *arguments: ops.gelu(ops.linear(*arguments)),
        lambda *arguments: functional.gelu(functional.linear(*arguments)),
        [(rows, depth)],
        [(width, depth), (width,)],
    )


def convolution(random: Random) -> Layer:
    axes, size, stride = (
        random.choice([1, 2, 2]),
        random.choice([1, 3, 3, 5]),
        random.choice([1, 2]),
    )
    inputs = extent(random, 16, 512, (8, 32))
    groups = random.choice([1, 1, 1, 4, inputs])
    outputs = inputs if groups > 4 else extent(random, 16, 512, (8, 32))
    side = extent(random, 7, 2048 // math.isqrt(inputs), (1,))
    shape = (extent(random, 1, 32, (1,)), inputs, *([side * side] if axes == 1 else [side] * 2))
    name = f"conv{axes}d"
    options = {"stride": stride, "padding": size // 2, "groups": groups}
    return Layer(
        f"{name} of {size} and SiLU, {list(shape)} to {outputs}, stride {stride}, {groups} groups",
        lambda *arguments: ops.silu(ops[name](*arguments, **options)),
        lambda *arguments: functional.silu(getattr(functional, name)(*arguments, **options)),
        [shape],
        [(outputs, inputs // groups, *[size] * axes), (outputs,)],
    )


def attention(random: Random) -> Layer:
    count, heads = extent(random, 16, 4096, (1, 64)), extent(random, 2, 32, (2,))
    batch = extent(random, 1, 16384 // count, (1,))
    return plain((batch, heads, count, extent(random, 32, 256, (8, 32))), random.random() < 0.3)


def over_an_axis(random: Random) -> Layer:
    inner = [extent(random, 4, 2048) for _ in range(2)]
    shape = (extent(random, 1, (1 << 26) // math.prod(inner), (1,)), *inner)
    axis = random.randrange(3)
    return random.choice(
        [
            reduction(random.choice(["sum", "max"]), shape, [axis]),
            along(random.choice(["softmax", "cumsum"]), shape, axis),
            written_norm(shape),
        ]
    )


def random_layer(seed: int) -> Layer:
    random = Random(seed)
    return [linear, convolution, attention, over_an_axis][seed % 4](random)
