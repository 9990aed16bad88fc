"""Seeded random graphs, each built in step with its results in PyTorch's float64.

A graph's inputs have two dynamic extents, and every value has a result for each of a few cases.
Values are kept near 1, and nothing jumps on a computed float, so one tolerance suits all graphs.
"""

import math
import random
from dataclasses import dataclass

import numpy as np
import torch
from torch.nn import functional

import opweld
from opweld import ops

WIDTHS = [1, 2, 3, 5, 8, 16, 24, 33, 64, 96]
LONG_WIDTHS = [257, 1000, 4096, 20000, 70001]
MOST_ELEMENTS = 600_000
# The largest fp8 times a power of two, so that scaling by it rounds nothing.
GEMM_RANGE = 7


@dataclass
class Term:
    value: opweld.Value
    results: list

    @property
    def rank(self):
        return self.results[0].ndim

    def fixed(self, axis):
        """The extent if it is a constant, and else None."""
        extent = str(self.value.shape[axis])
        return int(extent) if extent.isdigit() else None

    def is_below(self, limit):
        return all(each.abs().lt(limit).all() for each in self.results)

    def is_filled(self, *axes):
        return all(each.shape[axis] > 0 for each in self.results for axis in axes)


class UnsuitableError(Exception):
    """A step cannot take the value that it drew."""


def need(holds):
    if not holds:
        raise UnsuitableError


def in_fp8(x):
    return (x * (448 / GEMM_RANGE)).to(torch.float8_e4m3fn).double() * (GEMM_RANGE / 448)


@opweld.pointwise
def squared_relu(x):
    return opweld.minimum(opweld.maximum(x, 0), 2) ** 2 * 0.5


@opweld.rowwise
def centred(x):
    return (x - opweld.row_mean(x)) * (1 + opweld.row_position() / opweld.row_length()) * 0.5


UNARY = [
    (ops.relu, torch.relu),
    (ops.gelu, functional.gelu),
    (ops.gelu_tanh, lambda x: functional.gelu(x, approximate="tanh")),
    (ops.silu, functional.silu),
    (ops.tanh, torch.tanh),
    (ops.sigmoid, torch.sigmoid),
    (ops.abs, torch.abs),
    (ops.negate, torch.neg),
    (ops.copy, torch.clone),
    (squared_relu, lambda x: x.clamp(0, 2) ** 2 * 0.5),
    (lambda x: x * ops.sigmoid(x * 1.5), lambda x: x * torch.sigmoid(x * 1.5)),
]
BINARY = [
    (lambda a, b: a + b, torch.add),
    (lambda a, b: (a - b) * 0.5, lambda a, b: (a - b) * 0.5),
    (lambda a, b: a * ops.tanh(b), lambda a, b: a * torch.tanh(b)),
    (lambda a, b: a / (b * b + 1), lambda a, b: a / (b * b + 1)),
    (ops.maximum, torch.maximum),
]


class RandomGraph:
    def __init__(self, seed, has_fp8=False):
        self.has_fp8 = has_fp8
        self.random = random.Random(seed)
        self.generator = torch.Generator().manual_seed(seed)
        self.cases = [{}, {}, {}]
        self.expected = {}
        self.terms = []
        self.steps = []

    def define(self, graph):
        self.graph = graph
        self.terms.append(self.first_input())
        steps = [getattr(self, name) for name in dir(self) if name.startswith("step_")]
        steps += [self.step_unary, self.step_binary] * 4 + [self.step_linear, self.step_reshape] * 2
        for _ in range(self.random.randint(2, 14)):
            for _ in range(20):
                step = self.random.choice(steps)
                x = self.terms[-1] if self.chance(0.8) else self.random.choice(self.terms)
                try:
                    self.terms.append(step(x))
                except UnsuitableError:
                    continue
                self.steps.append(step.__name__)
                break
        shown = [term for term in self.terms[1:-1] if self.chance(0.12)] + self.terms[-1:]
        for index, term in enumerate(shown):
            graph.output(f"y{index}", term.value)
            self.expected[f"y{index}"] = term.results

    def chance(self, probability):
        return self.random.random() < probability

    def noise(self, *shape):
        return torch.randn(shape, generator=self.generator).bfloat16().double()

    def constant(self, tensor):
        array = tensor.float() if tensor.is_floating_point() else tensor
        return Term(self.graph.constant(array.numpy()), [tensor] * len(self.cases))

    def weight(self, *shape, depth=1):
        return self.constant(self.noise(*shape) * 2.0 ** -round(math.log2(depth) / 2))

    def gemm_weight(self, *shape, depth):
        """For fp8, it holds only numbers that the engine's scale leaves as they are."""
        if not self.has_fp8:
            return self.weight(*shape, depth=depth)
        steps = in_fp8(self.noise(*shape).clamp(-3.5, 3.5))
        steps[0, 0] = 3.5
        return self.constant(steps * 2.0 ** -round(math.log2(depth) / 2))

    def gemm(self, ours, theirs, x, *weights):
        rounded = in_fp8 if self.has_fp8 else torch.clone
        return self.apply(ours, lambda x, *rest: theirs(rounded(x), *rest), x, *weights)

    def input(self, axes, results):
        name = f"x{len(self.cases[0])}"
        for case, result in zip(self.cases, results, strict=True):
            case[name] = (result.float() if result.is_floating_point() else result).numpy()
        return Term(self.graph.input(name, self.cases[0][name].dtype.name, axes), results)

    def first_input(self):
        rank = self.random.choice([1, 2, 2, 3, 3, 4, 4, 4])
        widths = [self.random.choice(WIDTHS[: 10 if rank < 4 else 8]) for _ in range(rank)]
        if rank < 4 and self.chance(0.25):
            widths[self.random.randrange(rank)] = self.random.choice(LONG_WIDTHS)
        while math.prod(widths) > MOST_ELEMENTS // 2:
            widths[widths.index(min(width for width in widths if width > 1))] = 1
        axes, shapes = list(widths), [list(widths) for _ in self.cases]
        for name, axis in zip("nm", self.random.sample(range(rank), rank), strict=False):
            if self.chance(0.45):
                least = self.random.choice([0, 1, 1])
                axes[axis] = (name, least, widths[axis], widths[axis] * self.random.choice([1, 9]))
                shapes[1][axis] = self.random.randint(1, widths[axis])
                shapes[2][axis] = least
        return self.input(axes, [self.noise(*shape) for shape in shapes])

    def apply(self, ours, theirs, *terms):
        results = [theirs(*(term.results[i] for term in terms)) for i in range(len(self.cases))]
        need(all(each.numel() <= MOST_ELEMENTS and each.ndim <= 6 for each in results))
        need(Term(None, results).is_below(200))
        return Term(ours(*(term.value for term in terms)), results)

    def axis(self, x):
        need(x.rank > 0)
        return self.random.randrange(x.rank)

    def like(self, x):
        """An earlier value of the same shape, or a new one that broadcasts to it."""
        same = [term for term in self.terms if str(term.value) == str(x.value)]
        if same and self.chance(0.6):
            return self.random.choice(same)
        axes = range(self.random.randint(0, x.rank), x.rank)
        if self.chance(0.5):
            return self.weight(*[(self.chance(0.7) and x.fixed(axis)) or 1 for axis in axes])
        declared, shapes = [], [[] for _ in self.cases]
        for axis in axes:
            extents = [each.shape[axis] for each in x.results]
            declared.append(x.value.shape[axis])
            if self.chance(0.3) or not (x.fixed(axis) or str(declared[-1]) in "nm"):
                # An extent of its own, which turns out to be 1 in one case.
                extents[1] = 1
                declared[-1] = (f"k{len(self.cases[0])}_{axis}", 0, extents[0], max(extents))
            for shape, extent in zip(shapes, extents, strict=True):
                shape.append(extent)
        return self.input(declared, [self.noise(*shape) for shape in shapes])

    def step_unary(self, x):
        return self.apply(*self.random.choice(UNARY), x)

    def step_binary(self, x):
        return self.apply(*self.random.choice(BINARY), *self.random.sample([x, self.like(x)], 2))

    def step_linear(self, x):
        need(x.rank > 0 and 0 < (x.fixed(-1) or 0) < 5000 and x.is_below(GEMM_RANGE))
        depth, width = x.fixed(-1), self.random.choice([*WIDTHS, 128, 192])
        if x.rank > 1 and self.chance(0.3):
            return self.gemm(
                ops.matmul, torch.matmul, x, self.gemm_weight(depth, width, depth=depth)
            )
        operands = [self.gemm_weight(width, depth, depth=depth), self.weight(width)]
        return self.gemm(ops.linear, functional.linear, x, *operands[: self.random.randint(1, 2)])

    def step_gated_unit(self, x):
        need(x.rank > 0 and 0 < (x.fixed(-1) or 0) < 5000 and x.is_below(GEMM_RANGE))
        depth, width = x.fixed(-1), self.random.choice([3, 4, 8, 16, 48, 64])

        def linear(width):
            weights = self.gemm_weight(width, depth, depth=depth), self.weight(width)
            return self.gemm(ops.linear, functional.linear, x, *weights)

        if self.chance(0.5):
            halves = [linear(width), linear(width)]
        else:
            both = linear(2 * width)
            parts = both.value.split(-1, [width, width])
            halves = [
                Term(parts[i], [each[..., i * width : (i + 1) * width] for each in both.results])
                for i in self.random.sample([0, 1], 2)
            ]
        return self.apply(
            lambda a, b: ops.silu(a) * ops.tanh(b),
            lambda a, b: functional.silu(a) * b.tanh(),
            *halves,
        )

    def step_matmul(self, x):
        need(x.rank >= 2 and x.is_filled(-1) and x.results[0].shape[-2] < 300)
        order = [*range(x.rank - 2), x.rank - 1, x.rank - 2]
        scale = 1 / x.results[0].shape[-1]
        return self.apply(
            lambda x: (ops.tanh(x) * scale) @ x.transpose(order),
            lambda x: x.tanh() * scale @ x.mT,
            x,
        )

    def step_convolution(self, x):
        need(x.rank == 4 and x.fixed(1) and x.is_filled(2, 3))
        channels, side = x.fixed(1), self.random.choice([1, 3, 3, 5])
        groups = self.random.choice([1, 1, channels, math.gcd(channels, 2)])
        outputs = channels if groups == channels > 1 else self.random.choice([2, 8, 16, 24])
        settings = {"stride": self.random.choice([1, 1, 2]), "padding": side // 2, "groups": groups}
        depth = channels // groups * side * side
        if self.chance(0.2):
            weight = self.weight(channels, outputs // groups, side, side, depth=depth)
            return self.apply(
                lambda x, w: ops.conv2d(x, w, transposed=True, **settings),
                lambda x, w: functional.conv_transpose2d(x, w, **settings),
                x,
                weight,
            )
        return self.apply(
            lambda *operands: ops.conv2d(*operands, **settings),
            lambda *operands: functional.conv2d(*operands, **settings),
            x,
            self.weight(outputs, channels // groups, side, side, depth=depth),
            self.weight(outputs),
        )

    def step_attention(self, x):
        need(x.rank == 4 and 0 < (x.fixed(3) or 0) <= 128 and x.is_filled(2))
        need(x.results[0].shape[2] < 300)
        causal = self.chance(0.5)

        def theirs(x):
            scores = x.tanh() @ x.tanh().mT / math.sqrt(x.shape[3])
            hidden = torch.ones(scores.shape[2:], dtype=torch.bool).triu(1) & causal
            return scores.masked_fill(hidden, -math.inf).softmax(-1) @ x

        return self.apply(
            lambda x: ops.attention(ops.tanh(x), ops.tanh(x), x, causal=causal), theirs, x
        )

    def step_layer_norm(self, x):
        need(x.rank > 0 and x.fixed(-1))
        centres, is_written_out = self.chance(0.5), self.chance(0.5)

        def ours(x, weight):
            if not is_written_out:
                return (ops.layer_norm if centres else ops.rms_norm)(x, weight, epsilon=0.5)
            x = x - ops.reduce_mean(x, axes=[-1], keep_axes=True) if centres else x
            return x / ops.sqrt(ops.reduce_mean(x**2, axes=[-1], keep_axes=True) + 0.5) * weight

        def theirs(x, weight):
            x = x - x.mean(-1, True) if centres else x
            return x / ((x * x).mean(-1, True) + 0.5).sqrt() * weight

        return self.apply(ours, theirs, x, self.weight(x.fixed(-1)))

    def step_channel_norm(self, x):
        need(x.rank >= 2 and x.fixed(1))
        channels = x.fixed(1)
        groups = math.gcd(channels, self.random.choice([1, 2, 8, channels]))
        weight, bias = self.weight(channels), self.weight(channels)

        def per_channel(tensor):
            return tensor.reshape(-1, *[1] * (x.rank - 2))

        def group_norm(x, weight, bias):
            grouped = x.reshape(len(x), groups, math.prod(x.shape[1:]) // groups)
            grouped = grouped - grouped.mean(-1, True)
            unit = grouped / ((grouped * grouped).mean(-1, True) + 0.5).sqrt()
            return unit.reshape(x.shape) * per_channel(weight) + per_channel(bias)

        def batch_norm(x, *numbers):
            weight, bias, mean, variance = map(per_channel, numbers)
            return (x - mean) / (variance + 0.5).sqrt() * weight + bias

        if self.chance(0.5):
            ours = lambda *operands: ops.group_norm(*operands, groups=groups, epsilon=0.5)  # noqa: E731
            return self.apply(ours, group_norm, x, weight, bias)
        moments = self.weight(channels), self.constant(self.noise(channels).abs())
        return self.apply(
            lambda *operands: ops.batch_norm(*operands, epsilon=0.5),
            batch_norm,
            x,
            weight,
            bias,
            *moments,
        )

    def step_reduction(self, x):
        axes = sorted({self.axis(x) for _ in range(self.random.randint(1, 3))})
        keeps = self.chance(0.6)
        ours, theirs = self.random.choice(
            [
                (ops.reduce_sum, torch.sum),
                (ops.reduce_mean, torch.mean),
                (ops.reduce_max, torch.amax),
                (ops.reduce_min, torch.amin),
            ]
        )
        need(theirs is torch.sum or x.is_filled(*axes))
        count = math.prod(x.results[0].shape[axis] for axis in axes)
        scale = 1 / max(count, 1) if theirs is torch.sum else 1
        need(scale > 1e-3)
        return self.apply(
            lambda x: ours(x, axes=axes, keep_axes=keeps) * scale,
            lambda x: theirs(x, axes, keeps) * scale,
            x,
        )

    def step_softmax(self, x):
        axis = self.axis(x)
        scale = min(max(x.results[0].shape[axis] // 2, 1), 64)
        return self.apply(
            lambda x: ops.softmax(ops.tanh(x), axis=axis) * scale,
            lambda x: x.tanh().softmax(axis) * scale,
            x,
        )

    def step_own_rows(self, x):
        need(x.rank > 0)

        def theirs(x):
            return (
                (x - x.mean(-1, True)) * (1 + torch.arange(x.shape[-1]) / max(x.shape[-1], 1)) * 0.5
            )

        return self.apply(centred, theirs, x)

    def step_cumsum(self, x):
        axis = self.axis(x)
        scale = 2.0 ** -max(x.results[0].shape[axis], 1).bit_length()
        need(x.results[0].abs().sum(axis).le(50_000).all())
        return self.apply(
            lambda x: ops.cumsum(x, axis=axis) * (scale * 2),
            lambda x: x.cumsum(axis) * scale * 2,
            x,
        )

    def step_argmax(self, _):
        x = self.terms[0]
        axis = self.axis(x)
        need(x.is_filled(axis))
        return self.apply(
            lambda x: ops.cast(ops.argmax(x, axis=axis) % 5, to="f32"),
            lambda x: (x.argmax(axis) % 5).double(),
            x,
        )

    def step_pool(self, x):
        need(x.rank == 4 and x.is_filled(1, 2, 3))
        stride, counts = self.random.randint(1, 2), self.chance(0.5)
        settings = {"window": 3, "stride": stride, "padding": 1}
        if self.chance(0.5):
            return self.apply(
                lambda x: ops.max_pool2d(x, **settings),
                lambda x: functional.max_pool2d(x, 3, stride, 1),
                x,
            )
        need(all(min(each.shape[2:]) > 0 for each in x.results))
        return self.apply(
            lambda x: ops.avg_pool2d(x, count_padding=counts, **settings),
            lambda x: functional.avg_pool2d(x, 3, stride, 1, count_include_pad=counts),
            x,
        )

    def step_resize(self, x):
        need(x.rank == 4 and x.is_filled(1, 2, 3))
        mode = self.random.choice(["nearest", "bilinear"])
        corners = {"align_corners": self.chance(0.5)} if mode == "bilinear" else {}
        width = self.random.choice([1, 2, 8, 16])
        return self.apply(
            lambda x: ops.resize(x, [x.shape[2] * 2, width], mode=mode, **corners),
            lambda x: functional.interpolate(x, (x.shape[2] * 2, width), mode=mode, **corners),
            x,
        )

    def step_pad(self, x):
        need(x.rank > 0)
        mode = self.random.choice(["constant", "reflect", "replicate"])
        before, after = self.random.choice([0, 1, 2, 8]), self.random.choice([0, 1, 8])
        axis = self.axis(x)
        need(mode == "constant" or all(each.shape[axis] > max(before, after) for each in x.results))

        def theirs(x):
            widths = [(before, after) if each == axis else (0, 0) for each in range(x.ndim)]
            settings = {"constant_values": 0.5} if mode == "constant" else {}
            return torch.from_numpy(
                np.pad(x.numpy(), widths, mode.replace("replicate", "edge"), **settings)
            )

        pads = [0, 0] * (x.rank - 1 - axis) + [before, after]
        return self.apply(lambda x: ops.pad(x, pads=pads, mode=mode, value=0.5), theirs, x)

    def step_gather(self, x):
        axis = self.axis(x)
        need(x.is_filled(axis))
        shape = [self.random.choice([1, 2, 8]) for _ in range(self.random.randint(0, 2))]
        picks = [
            torch.randint(each.shape[axis], shape, generator=self.generator) for each in x.results
        ]
        return self.apply(
            lambda x, picks: ops.gather(x, picks, axis=axis),
            lambda x, picks: torch.as_tensor(np.take(x.numpy(), picks.numpy(), axis)),
            x,
            self.input(shape, picks),
        )

    def step_concat(self, x):
        axis = self.axis(x)
        same = [term for term in self.terms if str(term.value) == str(x.value)] + [
            self.step_unary(x)
        ]
        parts = self.random.choices(same, k=self.random.choice([1, 2, 2, 3, 10]))
        return self.apply(
            lambda *parts: ops.concat(*parts, axis=axis),
            lambda *parts: torch.cat(parts, axis),
            *parts,
        )

    def step_rotation(self, x):
        need(x.rank > 0 and (x.fixed(-1) or 0) > 1)
        half = x.fixed(-1) // 2
        return self.apply(
            lambda x: x * 0.5 + ops.concat(-x[..., half:], x[..., :half], axis=-1) * 0.75,
            lambda x: x * 0.5 + torch.cat([-x[..., half:], x[..., :half]], -1) * 0.75,
            x,
        )

    def step_transpose(self, x):
        order = self.random.sample(range(x.rank), x.rank)
        return self.apply(lambda x: x.transpose(order), lambda x: x.permute(order), x)

    def step_slice(self, x):
        axis = self.axis(x)
        if self.chance(0.3):
            return self.apply(lambda x: ops.flip(x, axis=axis), lambda x: x.flip(axis), x)
        start = self.random.choice([0, 1, 8, None])
        step = self.random.choice([1, 1, 2])
        need(all(each.shape[axis] >= (start or 0) for each in x.results))

        def first(x):
            return x.shape[axis] // 2 if start is None else start

        return self.apply(
            lambda x: x.slice(axis, first(x), x.shape[axis], step),
            lambda x: x[(slice(None),) * axis + (slice(first(x), None, step),)],
            x,
        )

    def step_reshape(self, x):
        axis = self.axis(x)
        factor = math.gcd(x.fixed(axis) or 1, self.random.choice([1, 2, 3, 8]))
        merges = axis + 1 < x.rank and self.chance(0.5)

        def shape_for(shape):
            middle = [shape[axis] * shape[axis + 1]] if merges else [shape[axis] // factor, factor]
            return [*shape[:axis], *middle, *shape[axis + 1 + merges :]]

        def ours(x):
            if self.chance(0.5):
                return x.reshape(shape_for(x.shape))
            # The same shape, computed with operators as an export would.
            extents = [ops.shape_of(x)[i : i + 1] for i in range(len(x.shape))]
            parts = [
                self.graph.constant(np.array([part])) if isinstance(part, int) else part
                for part in shape_for(extents)
            ]
            return ops.reshape(x, ops.concat(*parts, axis=0))

        return self.apply(ours, lambda x: x.reshape(shape_for(x.shape)), x)

    def step_broadcast(self, x):
        count = self.random.choice([0, 1, 3])
        return self.apply(
            lambda x: ops.broadcast(x, [count, *x.shape]), lambda x: x.expand(count, *x.shape), x
        )

    def step_extent_as_number(self, x):
        axis = self.axis(x)
        return self.apply(
            lambda x: x + ops.cast(ops.shape_of(x)[axis] % 3, to="f32"),
            lambda x: x + x.shape[axis] % 3,
            x,
        )


TOLERANCES = {"fp32": 3e-5, "fp16": 1e-2, "bf16": 8e-2, "int8": 0.15, "fp8": 0.3}


def check(seed, device, precision):
    """Returns whether the graph could be built in that precision."""
    graph = RandomGraph(seed, precision == "fp8")
    settings = {"device": device, "precision": precision}
    if precision in ("int8", "fp8"):
        settings["ranges"] = {"opweld::linear": GEMM_RANGE}
    try:
        engine = opweld.open_engine(graph.define, **settings)
    except opweld.Error as error:
        if "ranges" in settings and ("no layer matches" in str(error) or "8 bits" in str(error)):
            return False
        raise
    for index, case in enumerate(graph.cases):
        for name, found in engine.run(**case).items():
            expected = graph.expected[name][index].numpy()
            where = f"seed {seed}, case {index}, {name}: {graph.steps}\n{engine}"
            assert found.shape == expected.shape, where
            if expected.size > 0:
                scale = max(np.abs(expected).max(), 1)
                assert np.abs(found - expected).max() <= TOLERANCES[precision] * scale, where
    return True
