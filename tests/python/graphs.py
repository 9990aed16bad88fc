"""Graphs for the tests to export. Each takes x, from 1 to 9 rows of 6."""

import numpy as np
from support import DEMO_PACK, HOSTED_PACK

import opweld
from opweld import ops

demo = opweld.load_pack(DEMO_PACK)
hosted = opweld.load_pack(HOSTED_PACK)


def noise(*shape):
    return np.random.default_rng(sum(shape)).normal(size=shape).astype("float32")


def rows(graph):
    return graph.input("x", "f32", [("n", 1, 4, 9), 6])


def views(graph):
    x = rows(graph)
    n = x.shape[0]
    graph.output("a", ops.flip(x.reshape([-1, 2, 3]).transpose([2, 0, -2]), axis=1))
    graph.output("b", x.slice(0, (n - 9) // 4 + 2, n).slice(1, 1, 6, 2))
    graph.output("c", ops.broadcast(x, graph.shape([n % 3 + opweld.cdiv(7, n), n, 6])))
    graph.output("d", ops.shape_of(x))
    graph.output("e", x)


def layers(graph):
    x = rows(graph)
    weight, bias = graph.constant(noise(6, 6)), graph.constant(noise(6))
    for activation in ("none", "relu", "gelu", "gelu_tanh"):
        graph.output(activation, ops.linear(x, weight, bias=bias, activation=activation))
    graph.output("norm", ops.layer_norm(x, bias, residual=ops.silu(x) / ops.exp(x), epsilon=0.1))
    graph.output("columns", ops.gather(x, graph.constant(np.array([[5, 0]])), axis=1))
    heads = x.reshape([-1, 1, 3, 2])
    mask = ops.cast(x.slice(1, 0, 3), to="i32")
    graph.output("masked", ops.attention(heads, heads, heads, mask=mask))
    graph.output("plain", ops.attention(heads, heads, ops.sqrt(ops.sigmoid(heads))))


def images(graph):
    x = ops.broadcast(rows(graph), graph.shape([2, 4, graph["x"].shape[0], 6])) * graph.constant(
        noise(2, 4, 1, 1)
    )
    weight, four = graph.constant(noise(4, 2, 3, 3)), graph.constant(abs(noise(4)))
    graph.output(
        "convolved", ops.conv2d(x, weight, four, x, padding=[1], groups=2, activation="relu")
    )
    graph.output(
        "spread", ops.conv2d(x, weight, transposed=True, stride=[2], output_padding=[1, 0])
    )
    graph.output("largest", ops.max_pool2d(x, window=[3], stride=[2], padding=[1]))
    graph.output("mean", ops.avg_pool2d(x, window=[2, 3], padding=[1], count_padding=False))
    for mode, corners in [("nearest", False), ("bilinear", False), ("bilinear", True)]:
        graph.output(
            f"{mode} {corners}",
            ops.resize(x, [x.shape[2] * 2, 4], mode=mode, align_corners=corners),
        )
    for mode in ("constant", "reflect", "replicate"):
        graph.output(mode, ops.pad(x, pads=[1, 2, 0, 0], mode=mode, value=3))
    graph.output("groups", ops.group_norm(x, four, four, groups=2))
    graph.output("batch", ops.batch_norm(x, four, four, four, four))


def along_axes(graph):
    x = rows(graph)
    six = graph.constant(noise(6))
    graph.output("product", ops.matmul(x.reshape([-1, 2, 3]), graph.constant(noise(3, 5))))
    graph.output("rms", ops.rms_norm(x, six, six, x))
    graph.output("rotated", ops.hadamard(ops.concat(x, x * x, axis=1), size=4))
    graph.output("rotated_bytes", ops.hadamard(x, size=2, to="i8", output_scale=0.01))
    for name in ("softmax", "cumsum", "argmax"):
        graph.output(name, ops[name](x, axis=0))
    for name in ("reduce_sum", "reduce_mean", "reduce_max", "reduce_min"):
        graph.output(name, ops[name](x, axes=[0], keep_axes=name.endswith("n")))
    graph.output("swapped", ops.concat(*x.split(1, [2, -1])[::-1], axis=1))
    heads = x.reshape([1, 1, -1, 6])
    bias = ops.reduce_sum(x, axes=[1])
    graph.output("causal", ops.attention(heads, heads, heads, bias=bias, causal=True, scale=0.5))


def quantized(graph):
    scale, scales = graph.constant(np.array(0.03, "f4")), graph.constant(abs(noise(6)) / 50)
    x, weight = ops.quantize(rows(graph), scale), ops.quantize(graph.constant(noise(6, 6)), scale)
    graph.output("product", ops.quantized_linear(x, weight, scale=scales))
    graph.output("restored", ops.dequantize(ops.quantize(graph["x"], scales), scales))


@opweld.pointwise
def mixture(a, b):
    whole = (a * 9).to("i32")
    rounded = a.to("f16") * 3 + whole // (b * 2).to("i32") + whole % 4 + a % b + a // b
    return opweld.where((a > b) & ~(whole == 2) | (a != a), rounded, abs(a) ** 1.5)


def formula(graph):
    x = rows(graph)
    graph.output("y", mixture(x, graph.constant(noise(6))))


@opweld.rowwise
def row_statistics(x):
    spread = opweld.row_max(x) - opweld.row_min(x)
    ramp = opweld.row_position() / opweld.row_length()
    return (x - opweld.row_mean(x)) / spread + ramp, opweld.row_sum(x > 0)


def row_formula(graph):
    scaled, positives = row_statistics(rows(graph))
    graph.output("scaled", scaled)
    graph.output("positives", positives)


def example_pack(graph):
    x = rows(graph)
    image = x.reshape([1, 3, -1, 2])
    graph.output("added", demo.add_scalar(x, value=0.1))
    graph.output("padded", demo.circ_pad(x, pads=[1, 2, 0, 1]))
    graph.output("in_place", demo.inplace_add(demo.inplace_add(x, value=2), value=4) + x)
    mask = ops.cast(x.slice(1, 0, 3), to="i64")
    graph.output("pooled", demo.masked_mean_pool(x.reshape([-1, 3, 2]), mask, normalize=False))
    unit, length = demo.normalize_channels(image)
    graph.output("unit", unit)
    graph.output("length", length)
    graph.output("gated", demo.swiglu(x, graph.constant(noise(6))))
    graph.output("normed", demo.scaled_rms_norm(x, graph.constant(noise(6))))
    graph.output("slope", demo.scaled_rms_norm_grad(x, graph.constant(noise(6)), x)[0])


def sizes(graph):
    indices, count = demo.non_zero(ops.relu(rows(graph)))
    graph.output("indices", indices.reshape([-1]))
    graph.output("count", count)


def hard_nodes(graph):
    x = rows(graph)
    settings = {"k": 2**40 + 3, "scale": 1 / 3, "table": [], "tag": b"a\0"}
    graph.output("unique", hosted.Unique(x, more=graph.constant(noise(1)), **settings))
    graph.output("tiled", hosted.tile(x, graph.shape([x.shape[0] + 1])))


STANDARD = [views, layers, images, along_axes, quantized, formula, row_formula]
CUSTOM = [example_pack, sizes, hard_nodes]
