"""Operators whose ahead-of-time bodies use what opweld adds to `tensorrt.plugin`."""

import numpy as np
import numpy.typing as npt
import triton
import triton.language as tl

import opweld.plugin as trtp
from opweld.plugin import TensorDesc


@triton.jit
def affine_kernel(x, y, count, length, scale, BLOCK: tl.constexpr, NEGATE: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    values = tl.load(x + i, i < count, other=0) * scale
    tl.store(y + i, -values if NEGATE else values, i < length)


@trtp.register("kit::extend")
def extend(
    x: TensorDesc, more: int, gain: float = 1, negate: bool = False, block: int = 256
) -> TensorDesc:
    """x times gain / (more + 1), and then 2 * more zeros."""
    return trtp.from_shape_expr([x.shape_expr[0] + 2 * more], x.dtype)


@trtp.aot_impl("kit::extend")
def extend_kernels(x, more, gain, negate, block, outputs):
    [count], [length] = x.shape_expr, outputs[0].shape_expr
    return trtp.launch_triton(
        affine_kernel,
        lambda meta: (trtp.cdiv(length, meta["BLOCK"]),),
        x,
        outputs[0],
        count,
        length,
        gain / (more + 1),
        BLOCK=block,
        NEGATE=negate,
    )


trtp.freeze_for("kit::extend", x="f32[?]")


@triton.autotune(
    [
        triton.Config({"M": 128, "N": 128}, num_stages=3),
        triton.Config({"M": 256, "N": 256}, num_warps=8, num_stages=8),
    ],
    key=[],
)
@triton.jit
def product_kernel(a, b, c, m, n, k, M: tl.constexpr, N: tl.constexpr):
    """On Hopper, its descriptors take scratch memory, and its stages over 48 KB of shared
    memory."""
    left = tl.make_tensor_descriptor(a, [m, k], [k, 1], [M, 64])
    right = tl.make_tensor_descriptor(b, [k, n], [n, 1], [64, N])
    result = tl.make_tensor_descriptor(c, [m, n], [n, 1], [M, N])
    row, column = tl.program_id(0) * M, tl.program_id(1) * N
    sums = tl.zeros((M, N), tl.float32)
    for step in range(0, k, 64):
        sums = tl.dot(left.load([row, step]), right.load([step, column]), sums)
    result.store([row, column], sums.to(tl.float16))


@trtp.register("kit::product")
def product(a: TensorDesc, b: TensorDesc) -> TensorDesc:
    trtp.require(a.shape_expr[1] == b.shape_expr[0], "b does not fit a")
    trtp.require(a.shape_expr[1] % 8 + b.shape_expr[1] % 8 == 0, "rows must be multiples of 8")
    return trtp.from_shape_expr([a.shape_expr[0], b.shape_expr[1]], trtp.float16)


@trtp.aot_impl("kit::product")
def product_kernels(a, b, outputs):
    (m, k), n = a.shape_expr, b.shape_expr[1]
    return trtp.launch_triton(
        product_kernel,
        lambda meta: (trtp.cdiv(m, meta["M"]), trtp.cdiv(n, meta["N"])),
        a,
        b,
        outputs[0],
        m,
        n,
        k,
    )


trtp.freeze_for("kit::product", a="f16[?,?]", b="f16[?,?]")


@triton.jit
def sum_kernel(x, total, count):
    i = tl.program_id(0) * 128 + tl.arange(0, 128)
    tl.atomic_add(total, tl.sum(tl.load(x + i, i < count, other=0)))


ABOVE = """
__global__ void above(const float* x, const float* total, long count, int* found, int* size) {
  for (long i = 0; i < count; ++i) {
    if (x[i] > *total / count) found[(*size)++] = i;
  }
}"""


@trtp.register("kit::above_mean")
def above_mean(x: TensorDesc, unused: npt.NDArray[np.float32] = (1, 2)) -> tuple[TensorDesc, ...]:
    size = trtp.size_tensor(x.shape_expr[0] // 2, x.shape_expr[0])
    return trtp.from_shape_expr([size.expr()], trtp.int32), size


@trtp.workspace("kit::above_mean")
def above_mean_workspace(x, outputs):
    return trtp.from_shape_expr([1], trtp.float32)


@trtp.aot_impl("kit::above_mean")
def above_mean_kernels(x, outputs, workspace):
    [count] = x.shape_expr
    return [
        trtp.zero(workspace),
        trtp.zero(outputs[1]),
        trtp.launch_triton(sum_kernel, (trtp.cdiv(count, 128),), x, workspace, count),
        trtp.launch("above", ABOVE, trtp.KernelLaunchParams(), [x, workspace, count, *outputs]),
    ]


@trtp.cpu_impl("kit::above_mean")
def above_mean_on_cpu(x, outputs, workspace):
    np.asarray(workspace)[0] = np.asarray(x).mean()
    found = np.flatnonzero(np.asarray(x) > np.asarray(workspace))
    np.asarray(outputs[0])[: len(found)] = found
    np.asarray(outputs[1])[...] = len(found)


trtp.freeze_for("kit::above_mean", x="f32[20]")
trtp.freeze_for("kit::above_mean", x="f32[24:30]")
